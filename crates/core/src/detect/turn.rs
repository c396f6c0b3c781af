//! What one turn has done so far.

use std::{collections::BTreeSet, sync::Arc};

use sensor_model::{
    action::{Action, Step},
    baseline::{ClosedTurn, DEPTHS, FACT_LIMIT, Fact, Matrices, statistics::Moments},
    capability::{Capability, Class},
};

use super::lookups::Question;

pub const VECTOR_LENGTH: usize = Capability::COUNT + Class::COUNT + DEPTHS;
pub type Vector = [f64; VECTOR_LENGTH];

#[derive(Clone, Default)]
pub struct Turn {
    pub matrices: Matrices,
    pub mix: [u32; Capability::COUNT],
    classes: [u32; Class::COUNT],
    depths: [u32; DEPTHS],
    /// For each transition that occurred, by its cell in the flow matrix, its `log_pause`.
    pub timing: Vec<(usize, Moments)>,
    /// What it will teach, unless it is flagged.
    pub facts: BTreeSet<Fact>,
    /// The program of its last action that passed gate 1. The turn has been told to teach it.
    pub known_program: Option<Arc<str>>,
    /// That of its riskiest action.
    pub risk: f64,
    pub flagged: bool,
    pub questions: Vec<Question>,
}

/// The cell of the flow matrix for a transition.
pub fn cell(from: Capability, to: Capability) -> usize {
    from as usize * Capability::COUNT + to as usize
}

/// Pauses run from microseconds to hours, so they are compared as logarithms.
pub fn log_pause(previous: &Step, action: &Action) -> f64 {
    (action.time.since(previous.time).as_seconds() * 1e6).ln_1p()
}

impl Turn {
    /// Also counts it in the session's matrices.
    pub fn count(&mut self, action: &Action, previous: Option<&Step>, session: &mut Matrices) {
        for matrices in [session, &mut self.matrices] {
            matrices.push(previous.map(|step| step.capability), action.capability, action.depth);
            if let Some(previous) = previous.filter(|step| {
                step.resource == action.resource.name && step.capability != action.capability
            }) {
                matrices.cross(previous.capability, action.capability);
            }
        }
        let bump = |count: &mut u32| *count = count.saturating_add(1);
        bump(&mut self.mix[action.capability as usize]);
        bump(&mut self.classes[action.resource.class as usize]);
        bump(&mut self.depths[usize::from(action.depth).min(DEPTHS - 1)]);
        if let Some(previous) = previous {
            let cell = cell(previous.capability, action.capability);
            let index =
                self.timing.iter().position(|(known, _)| *known == cell).unwrap_or_else(|| {
                    self.timing.push((cell, Moments::default()));
                    self.timing.len() - 1
                });
            self.timing[index].1.add(log_pause(previous, action));
        }
    }

    pub fn teach(&mut self, fact: Fact) {
        if self.facts.len() < FACT_LIMIT / 8 {
            self.facts.insert(fact);
        }
    }

    pub fn actions(&self) -> u64 {
        self.mix.iter().copied().map(u64::from).sum()
    }

    /// The shares of capabilities, resource classes and depths. Two vectors are at most 1 apart.
    pub fn vector(&self) -> Vector {
        let scale = 1.0 / (self.actions().max(1) as f64 * 6f64.sqrt());
        let mut vector = [0.0; VECTOR_LENGTH];
        let counts = self.mix.iter().chain(&self.classes).chain(&self.depths);
        vector.iter_mut().zip(counts).for_each(|(share, count)| *share = f64::from(*count) * scale);
        vector
    }
}

impl From<Turn> for ClosedTurn {
    fn from(Turn { matrices, mix, timing, facts, risk, .. }: Turn) -> Self {
        Self { matrices, mix, timing, facts, risk }
    }
}
