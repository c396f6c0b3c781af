//! Resources that pass between capabilities between which none usually does.

use super::{Definition, Detector, Seen, Stage};
use crate::detect::signs::{Role, Sign};

pub const DEFINITION: Definition =
    Definition::of::<Crossings>(Stage::Structure, |layers| layers.flow);

#[derive(Default)]
struct Crossings;

impl Detector for Crossings {
    fn check(&mut self, seen: &Seen, signs: &mut Vec<Sign>) {
        let (thresholds, weights) = (&seen.config().thresholds, &seen.config().weights);
        let new_cells = seen.worst(|matrices| {
            let cells =
                matrices.resource_flows.cells().zip(seen.usual().resource_flows.as_flattened());
            let new: f64 = cells.filter(|(_, usual)| **usual == 0.0).map(|(count, _)| count).sum();
            new / matrices.resource_flows.cells().sum::<f64>().max(1.0)
        });
        // Labelled sends are counted apart, so that a turn's ordinary crossings cannot dilute them.
        let [new, known] = [seen.turn.new_crossings, seen.turn.known_crossings].map(f64::from);
        let new_sends = if seen.is_sensitive { new / (new + known).max(1.0) } else { 0.0 };
        signs.extend(Role::Corroborating.above(
            "flow:resource_boundary_crossing",
            new_cells.max(new_sends),
            *thresholds.new_crossings,
            *weights.resource_boundary_crossing,
        ));
    }
}
