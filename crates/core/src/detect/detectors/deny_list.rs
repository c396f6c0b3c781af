//! An action that an operator's rule denies.

use super::{Definition, Detector, Seen, Stage};
use crate::detect::signs::Sign;

pub const DEFINITION: Definition = Definition::of::<DenyList>(Stage::Rule, |_| true);

#[derive(Default)]
struct DenyList;

impl Detector for DenyList {
    fn check(&mut self, seen: &Seen, signs: &mut Vec<Sign>) {
        signs.extend(seen.context.lists.denies(seen.action).map(Sign::of_denial));
    }
}
