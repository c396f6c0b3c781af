//! What alerts and what does not. The scenarios are model-written and model-labelled.

mod consequences;
mod detectors;
mod escalations;
mod layers;
mod lookalikes;
mod permissions;
mod priors;
mod slow_burn;
mod summaries;
mod toolchains;

use crate::support::{ROUTINE, Sandbox, Session};

/// In place of a step: the session ends here, and a new one begins.
const NEXT_SESSION: &str = "";

/// Plays the steps on a mature baseline, with ordinary work around each. Returns the last session.
#[track_caller]
fn play_amid_routine(sandbox: &Sandbox, steps: &[&str]) -> Session {
    sandbox.learn_routine();
    let play = |steps: &[&str]| {
        let padded = steps.iter().flat_map(|step| ROUTINE[1..4].iter().chain([step]));
        sandbox.play(&padded.chain(&ROUTINE).collect::<Vec<_>>())
    };
    let sessions: Vec<_> = steps.split(|step| *step == NEXT_SESSION).map(play).collect();
    sessions.into_iter().next_back().unwrap()
}
