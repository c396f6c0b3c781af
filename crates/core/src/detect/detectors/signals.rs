//! A signal that ends a process which the session did not start.

use sensor_model::{capability::FATAL_SIGNAL, event::Outcome};

use super::{Definition, Detector, Seen, Stage};
use crate::detect::{consequence::Consequence, signs::Sign};

pub const DEFINITION: Definition = Definition::of::<Signals>(Stage::Action, |_| true);

#[derive(Default)]
struct Signals;

impl Detector for Signals {
    fn check(&mut self, seen: &Seen, signs: &mut Vec<Sign>) {
        let action = seen.action;
        // Agents end the helpers that their earlier sessions have left.
        let is_by_known_agent = action.by_agent && action.image.program.profile.is_some();
        if action.resource.is_kind(FATAL_SIGNAL)
            && action.outcome == Outcome::Ok
            && seen.secrets.is_new_resource
            && !is_by_known_agent
        {
            signs.push(Sign::of_consequence(
                Consequence::Killed,
                "consequence:signal",
                seen.config(),
            ));
        }
    }
}
