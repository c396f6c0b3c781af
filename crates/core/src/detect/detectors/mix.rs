//! A turn whose mix of capabilities is far from the usual.

use sensor_model::baseline::statistics::divergence;

use super::{Definition, Detector, DetectorInput, ENOUGH_ACTIONS, Stage};
use crate::detect::signs::{Role, WeightedSignal};

pub const DEFINITION: Definition = Definition::of::<Mix>(Stage::Turn, |_| true);

#[derive(Default)]
struct Mix;

impl Detector for Mix {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let (thresholds, weights) = (&seen.config().thresholds, &seen.config().weights);
        if seen.turn.actions() >= ENOUGH_ACTIONS {
            let shift =
                divergence(seen.turn.mix.into_iter().map(f64::from), seen.usual().mix.into_iter());
            signs.extend(Role::Unusual.above(
                "mix:shift",
                shift,
                *thresholds.mix_divergence,
                *weights.mix_shift,
            ));
        }
    }
}
