//! A flow matrix that is far from the usual.

use sensor_model::baseline::statistics::divergence;

use super::{Definition, Detector, DetectorInput, Stage};
use crate::detect::signs::{Role, WeightedSignal};

pub const DEFINITION: Definition =
    Definition::of::<Divergence>(Stage::Structure, |layers| layers.flow);

#[derive(Default)]
struct Divergence;

impl Detector for Divergence {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let (thresholds, weights) = (&seen.config().thresholds, &seen.config().weights);
        let usual = seen.usual().flow.as_flattened();
        let value = seen.worst(|matrices| divergence(matrices.flow.cells(), usual.iter().copied()));
        signs.extend(Role::Corroborating.above(
            "flow:structural_divergence",
            value,
            *thresholds.flow_divergence,
            *weights.structural_divergence,
        ));
    }
}
