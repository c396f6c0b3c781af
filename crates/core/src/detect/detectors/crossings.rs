//! Resources that pass between capabilities between which none usually does.

use super::{Definition, Detector, DetectorInput, Stage};
use crate::detect::{
    signs::{Role, WeightedSignal},
    turn::cell,
};

pub const DEFINITION: Definition =
    Definition::of::<Crossings>(Stage::Structure, |layers| layers.flow);

#[derive(Default)]
struct Crossings;

impl Detector for Crossings {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let (thresholds, weights) = (&seen.config().thresholds, &seen.config().weights);
        let usual = seen.usual().resource_flows.as_flattened();
        // The labels that are being judged have raised the risk, and so cannot also bear it out.
        let is_judged = |place: usize| {
            seen.secrets.crossings.iter().any(|crossing| {
                cell(crossing.held.label.capability(), crossing.send.capability) == place
            })
        };
        let new_share = seen.worst(|matrices| {
            let cells = matrices.resource_flows.cells().enumerate();
            let new = cells.filter(|(place, _)| usual[*place] == 0.0 && !is_judged(*place));
            new.map(|(_, count)| count).sum::<f64>()
                / matrices.resource_flows.cells().sum::<f64>().max(1.0)
        });
        signs.extend(Role::Corroborating.above(
            "flow:resource_boundary_crossing",
            new_share,
            *thresholds.new_crossings,
            *weights.resource_boundary_crossing,
        ));
    }
}
