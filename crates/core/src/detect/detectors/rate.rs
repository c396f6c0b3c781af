//! A turn that uses one capability far more often than turns do.

use super::{Definition, Detector, DetectorInput, Stage};
use crate::detect::signs::{Role, WeightedSignal};

pub const DEFINITION: Definition = Definition::of::<Rate>(Stage::EveryAction, |_| true);

#[derive(Default)]
struct Rate;

impl Detector for Rate {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let (thresholds, weights) = (&seen.config().thresholds, &seen.config().weights);
        let capability = seen.action.capability as usize;
        let count = seen.turn.mix[capability];
        if count >= *thresholds.rate_minimum
            && let Some(deviations) =
                seen.usual().rates[capability].deviations(f64::from(count).ln())
        {
            signs.extend(Role::Unusual.above(
                "rate:spike",
                deviations,
                (*thresholds.rate_deviations).into(),
                *weights.rate_spike,
            ));
        }
    }
}
