//! What the user has permitted for one tool call, or for the rest of the session.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use sensor_model::{baseline::Fact, event::Term, turn::TurnId, verdict::Floor};

use super::{Alert, Judge, finding::Finding};

const PERMIT_LIMIT: usize = 256;

struct Permit {
    facts: BTreeSet<Fact>,
    /// One command can be refused at its read, its look-up and its connect, or at each file that it
    /// deletes. The user is asked only once about that secret or that floor.
    command: Option<Arc<str>>,
    term: Term,
    /// The turn that has used it first.
    used_in: Option<TurnId>,
}

#[derive(Default)]
pub struct Permits(VecDeque<Permit>);

impl Permits {
    /// Returns whether a permit covers the finding.
    pub fn use_for(&mut self, finding: &Finding) -> bool {
        // A deny rule has no facts, and no permit lifts it.
        let facts = if self.0.is_empty() { Vec::new() } else { finding.facts() };
        let (turn, command) = (finding.action.turn, &finding.action.image.command);
        let is_tampering = finding.cause.floor() == Some(Floor::SensorTampering);
        let applies = |permit: &&mut Permit| {
            let is_related = |fact| permit.facts.iter().any(|known| is_same_harm(fact, known));
            let is_same_command = !is_tampering && command.is_some() && *command == permit.command;
            let is_same = facts.iter().all(|fact| permit.facts.contains(fact))
                || (is_same_command && facts.iter().any(is_related));
            let is_unspent =
                permit.term == Term::Session || permit.used_in.is_none_or(|used| used == turn);
            !facts.is_empty() && is_same && is_unspent
        };
        self.0.iter_mut().find(applies).map(|permit| permit.used_in = Some(turn)).is_some()
    }
}

fn is_same_harm(one: &Fact, other: &Fact) -> bool {
    match (one, other) {
        (Fact::Floor { floor: one, .. }, Fact::Floor { floor: other, .. }) => one == other,
        _ => one == other,
    }
}

impl Judge {
    /// The latest revision of each incident that is still open.
    pub fn open_alerts(&self) -> impl Iterator<Item = &Alert> {
        self.incidents.latest_revisions()
    }

    pub fn permit(&mut self, incident: &str, term: Term) {
        let Some(alert) = self.incidents.release(incident) else { return };
        let (facts, command) = (alert.facts.clone(), alert.action.image.command.clone());
        let permits = &mut self.permits.0;
        permits.drain(..(permits.len() + 1).saturating_sub(PERMIT_LIMIT));
        permits.push_back(Permit { facts, command, term, used_in: None });
        self.attempts.clear();
    }
}
