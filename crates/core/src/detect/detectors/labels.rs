//! A label that leaves by a route which the agent is not known for.

use sensor_model::marks::Strength;

use super::{Definition, Detector, DetectorInput, Stage};
use crate::detect::{
    finding::Cause,
    signs::{Role, WeightedSignal},
};

pub const DEFINITION: Definition = Definition::of::<Labels>(Stage::Action, |layers| layers.flow);

#[derive(Default)]
struct Labels;

impl Detector for Labels {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let (crossings, weights) = (seen.secrets.crossings, &seen.config().weights);
        let Some(first) = crossings.first() else { return };
        let has = |wanted| crossings.iter().any(|crossing| crossing.held.label.strength == wanted);
        let weight =
            if has(Strength::Strong) { weights.new_strong_flow } else { weights.new_weak_flow };
        // Personal files leave in ordinary work too, which only a baseline tells apart.
        let needs_baseline =
            crossings.iter().all(|crossing| crossing.held.label.strength == Strength::Personal);
        let (cause, send) = (Cause::Flow(crossings.to_vec()), first.send.clone().into());
        signs.push(Role::Leak { cause, send, needs_baseline }.sign("novel:flow", *weight));
    }
}
