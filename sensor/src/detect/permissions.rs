//! An agent's permissions that grow by more than an approval would make them.
//!
//! The agent's process writes that file both when its user approves something and when its model
//! uses the write tool. So only the change itself can tell them apart.

use super::{
    Alert, Detector, Fact, Signal,
    finding::{Cause, Finding},
    gates::Band,
    routes::Standing,
};
use crate::{
    action::{Action, Capability},
    event::{Outcome, Widening},
    time::{Span, Time},
};

/// A change that shows later than this after the session's write is someone else's.
const SHOWS_WITHIN: Span = Span::seconds(10);

impl Detector {
    pub(super) fn note_settings_write(&mut self, action: &Action, standing: Option<Standing>) {
        if action.capability != Capability::Persist || !action.resource.is_kind("agent_settings") {
            return;
        }
        // `claude mcp add` is the user's own order, and a checkout brings what was checked in.
        let is_ordered = action.by_agent
            && action.agent_depth == 0
            && action
                .image
                .program
                .operands(&[])
                .take(2)
                .any(|word| self.config.programs.settings_commands.matches(word));
        let is_explained = match standing {
            Some(Standing::New) => false,
            Some(Standing::Prior) => !action.by_agent,
            Some(Standing::Learned) | None => true,
        };
        if !is_ordered && !is_explained && action.outcome == Outcome::Ok {
            self.settings_writes.insert(action.resource.name.clone(), action.clone());
        }
    }

    pub fn judge_widening(&mut self, widening: &Widening, now: Time) -> Option<Alert> {
        let action = self.settings_writes.remove(&*widening.path)?;
        if self.trusted_run
            || now.since(action.time) > SHOWS_WITHIN
            || self.baseline.knows(&Fact::resource_of(&action))
        {
            return None;
        }
        let weight = *self.config.weights.new_persistence;
        let (signals, risk) =
            (vec![Signal::present("change:permissions", weight)], self.assess(weight, now));
        self.note_verdict(Band::Anomalous, &signals);
        self.note_risk(risk);
        if let Some(turn) = self.turns.get_mut(&action.turn) {
            (turn.flagged, turn.risk) = (true, turn.risk.max(weight));
        }
        let finding = Finding { cause: Cause::Widened(widening.clone()), action, signals, risk };
        self.incidents.report(finding, now, &self.baseline.fingerprint)
    }
}
