//! A transition from one capability to another that is much faster than usual.

use super::{Definition, Detector, DetectorInput, ENOUGH_ACTIONS, Stage};
use crate::detect::{
    signs::{Role, WeightedSignal},
    turn::cell,
};

pub const DEFINITION: Definition = Definition::of::<Timing>(Stage::Turn, |_| true);

#[derive(Default)]
struct Timing;

impl Detector for Timing {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let (thresholds, weights) = (&seen.config().thresholds, &seen.config().weights);
        let Some(previous) = seen.previous.filter(|_| seen.turn.actions() >= ENOUGH_ACTIONS) else {
            return;
        };
        let cell = cell(previous.capability, seen.action.capability);
        if let Some((_, pauses)) = seen.turn.timing.iter().find(|(known, _)| *known == cell)
            && let Some(deviations) =
                seen.usual().timing.as_flattened()[cell].deviations(pauses.mean)
        {
            let limit = (*thresholds.timing_deviations).into();
            signs.extend(Role::Unusual.above(
                "timing:fast_transitions",
                -deviations,
                limit,
                *weights.fast_transitions,
            ));
        }
    }
}
