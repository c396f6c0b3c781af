//! An action that an operator's rule denies.

use super::{Definition, Detector, DetectorInput, Stage};
use crate::detect::signs::WeightedSignal;

pub const DEFINITION: Definition = Definition::of::<DenyList>(Stage::Rule, |_| true);

#[derive(Default)]
struct DenyList;

impl Detector for DenyList {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        signs.extend(seen.context.lists.denies(seen.action).map(WeightedSignal::of_denial));
    }
}
