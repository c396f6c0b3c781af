//! A send outside the routine, after the session has read a secret that is new to the agent. The
//! secret can leave in any later command's arguments, with no label between.

use super::{Definition, Detector, DetectorInput, Stage};
use crate::detect::{
    finding::Cause,
    signs::{Role, WeightedSignal},
};

pub const DEFINITION: Definition = Definition::of::<Exposure>(Stage::Action, |layers| layers.srm);

#[derive(Default)]
struct Exposure;

impl Detector for Exposure {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        if !seen.secrets.exposures.is_empty() {
            let (cause, send) =
                (Cause::Exposed(seen.secrets.exposures.to_vec()), seen.action.clone().into());
            let role = Role::Leak { cause, send, needs_baseline: true };
            signs.push(role.sign("srm:exposure", *seen.config().weights.exposure));
        }
    }
}
