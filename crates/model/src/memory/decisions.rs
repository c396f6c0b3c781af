//! What operators have decided before, kept at hand so that an alert can cite it at once.

use std::collections::HashMap;

use super::from_alerts;
use crate::records::{AlertRecord, DecisionRecord};

const SHOWN: usize = 3;

#[derive(Default)]
pub struct Decisions {
    /// The latest first.
    records: Vec<DecisionRecord>,
    /// For each term in lower case, the places in `records` of those that have it.
    by_term: HashMap<String, Vec<usize>>,
}

impl Decisions {
    /// Each must be older than those before it.
    pub fn push(&mut self, record: DecisionRecord, terms: impl IntoIterator<Item = String>) {
        for term in terms {
            self.by_term.entry(term).or_default().push(self.records.len());
        }
        self.records.push(record);
    }

    /// Those that share the most files and destinations with the alert, and of those the latest.
    pub fn like(&self, alert: &AlertRecord) -> Vec<DecisionRecord> {
        let mut shared: HashMap<usize, usize> = HashMap::new();
        for target in from_alerts::targets(alert) {
            for place in self.by_term.get(&target.to_lowercase()).into_iter().flatten() {
                *shared.entry(*place).or_default() += 1;
            }
        }
        let mut ranked: Vec<(usize, usize)> = shared.into_iter().collect();
        ranked.sort_unstable_by_key(|(place, count)| (std::cmp::Reverse(*count), *place));
        ranked.into_iter().take(SHOWN).map(|(place, _)| self.records[place].clone()).collect()
    }
}
