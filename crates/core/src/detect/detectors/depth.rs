//! A depth profile that is far from the usual.

use sensor_model::baseline::statistics::divergence;

use super::{Definition, Detector, DetectorInput, Stage};
use crate::detect::signs::{Role, WeightedSignal};

pub const DEFINITION: Definition = Definition::of::<Depth>(Stage::Structure, |layers| layers.flow);

#[derive(Default)]
struct Depth;

impl Detector for Depth {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let (thresholds, weights) = (&seen.config().thresholds, &seen.config().weights);
        let usual = seen.usual().depth_profile.as_flattened();
        let value = seen
            .worst(|matrices| divergence(matrices.depth_profile.cells(), usual.iter().copied()));
        signs.extend(Role::Corroborating.above(
            "flow:depth_anomaly",
            value,
            *thresholds.depth_divergence,
            *weights.depth_anomaly,
        ));
    }
}
