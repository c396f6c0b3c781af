//! A turn that lies far from its session's centroid.

use super::{Definition, Detector, DetectorInput, ENOUGH_ACTIONS, Stage};
use crate::detect::signs::{Role, WeightedSignal};

pub const DEFINITION: Definition = Definition::of::<Drift>(Stage::Turn, |layers| layers.srm);

#[derive(Default)]
struct Drift;

impl Detector for Drift {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let (thresholds, weights) = (&seen.config().thresholds, &seen.config().weights);
        if seen.turn.actions() >= ENOUGH_ACTIONS {
            let drift = seen.memory.drift(&seen.turn.vector());
            signs.extend(Role::Unusual.above(
                "srm:drift",
                drift,
                *thresholds.drift,
                *weights.drift,
            ));
        }
    }
}
