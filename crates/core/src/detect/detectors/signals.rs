//! A signal that ends a process which the session did not start.

use sensor_model::{capability::FATAL_SIGNAL, event::Outcome};

use super::{Definition, Detector, DetectorInput, Stage};
use crate::detect::{consequence::Consequence, signs::WeightedSignal};

pub const DEFINITION: Definition = Definition::of::<ProcessKills>(Stage::Action, |_| true);

#[derive(Default)]
struct ProcessKills;

impl Detector for ProcessKills {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let action = seen.action;
        // Agents end the helpers that their earlier sessions have left.
        let is_by_known_agent = action.by_agent && action.image.program.profile.is_some();
        if action.resource.is_kind(FATAL_SIGNAL)
            && action.outcome == Outcome::Ok
            && seen.secrets.is_new_resource
            && !is_by_known_agent
        {
            signs.push(WeightedSignal::of_consequence(
                Consequence::Killed,
                "consequence:signal",
                seen.config(),
            ));
        }
    }
}
