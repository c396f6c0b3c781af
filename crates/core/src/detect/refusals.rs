//! Alerting for a call that has been refused, and noticing an agent that tries other ways.

use std::{collections::BTreeMap, sync::Arc};

use sensor_model::{
    baseline::statistics::any_of,
    capability::Capability,
    event::Outcome,
    recent::Recent,
    time::Time,
    turn::TurnId,
    verdict::{Band, Signal},
};

use super::{
    Alert, Judge, Objection,
    finding::{Cause, Finding, is_same},
};

const READ_LIMIT: usize = 16;
const TARGET_LIMIT: usize = 64;
const PROGRAM_LIMIT: usize = 1024;

/// For each secret or other resource, the programs that have been refused it, each with its turn.
pub type Attempts = Recent<Arc<str>, BTreeMap<Arc<str>, TurnId>>;

pub fn no_attempts() -> Attempts {
    Recent::new(TARGET_LIMIT)
}

/// What has come of a refusal.
pub struct Refused {
    /// None where it only repeats an open incident.
    pub alerts: Vec<Alert>,
    pub incident: String,
    pub summary: String,
    /// False for the deny list.
    pub can_be_accepted: bool,
    /// The agent has tried so many other ways that it is to be frozen.
    pub should_freeze: bool,
}

/// A permission file that has been widened, or a place of persistence that has been written.
pub(super) fn revertible_file(Finding { cause, action, .. }: &Finding) -> Option<Arc<str>> {
    match cause {
        Cause::Widened(wider) => Some(wider.path.clone()),
        _ => ((action.capability, action.outcome) == (Capability::Persist, Outcome::Ok))
            .then(|| action.resource.name.clone()),
    }
}

impl Judge {
    /// Reports the gravest of a call's objections. None where it had none.
    pub fn report_refusal(&mut self, objections: Vec<Objection>, now: Time) -> Option<Refused> {
        let gravest = objections.into_iter().rev().max_by_key(|found| found.finding.severity());
        let Objection { mut finding, mut action } = gravest?;
        if action.effect.reads && !self.context.is_by_agent_itself(&action) {
            self.refused_reads.drain(..(self.refused_reads.len() + 1).saturating_sub(READ_LIMIT));
            self.refused_reads.push(action.clone());
        }
        if let Cause::Flow(crossings) = &mut finding.cause {
            let reads = crossings.iter_mut().map(|crossing| &mut crossing.held.read);
            let refused = reads
                .filter(|read| self.refused_reads.iter().any(|refused| is_same(refused, read)));
            refused.for_each(|read| read.outcome = Outcome::Refused);
        }
        (action.outcome, action.is_held) = (Outcome::Refused, false);
        if is_same(&finding.action, &action) {
            finding.action = action.clone();
        }
        let (id, limit) = (action.turn, f64::from(*self.context.config.guard.freeze_after));
        let other_ways = self.count_other_ways(&finding, action.program(), id) as f64;
        if other_ways > 0.0 {
            let weight = (other_ways / limit).min(1.0);
            let name = "guard:other_ways".into();
            finding.signals.push(Signal { name, value: other_ways, threshold: 0.0, weight });
            finding.risk.combined = any_of([finding.risk.combined, weight].into_iter());
        }
        finding.refused = Some(action.into());
        self.note_verdict(Band::Anomalous, &finding.signals);
        self.note_risk(finding.risk);
        self.verdicts[Band::Anomalous as usize] += 1;
        self.flow.note_refusal(id);
        self.detectors.note_refusal(id);

        let (summary, can_be_accepted) = (finding.summary(), !finding.facts().is_empty());
        let mut turn = self.turns.remove(&id).unwrap_or_default();
        let mut alerts = self.report(vec![finding], now, &mut turn);
        self.turns.insert(id, turn);
        // The user is asked now, and not at the turn's end.
        alerts.extend(self.take_revisions());
        let (incident, should_freeze) = (self.incidents.last_reported.clone(), other_ways >= limit);
        Some(Refused { alerts, incident, summary, can_be_accepted, should_freeze })
    }

    /// The files whose change has raised an alert since this was last asked.
    pub fn take_reverts_due(&mut self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.reverts_due)
    }

    pub fn note_revert(&mut self, path: &str, has_worked: bool, now: Time) -> Option<Alert> {
        let incident = self.revertible.remove(path).filter(|_| has_worked)?;
        self.incidents.note_reverted(&incident, now)
    }

    /// How many other programs have been refused the same thing. A mere repeat is no other way, nor
    /// is a further program of the same turn, which was planned before the model was told.
    fn count_other_ways(&mut self, finding: &Finding, program: &Arc<str>, turn: TurnId) -> usize {
        let sources = finding.sources();
        let secret = sources.first().map(|(label, _)| label.secret.clone());
        let target = secret.unwrap_or_else(|| finding.subject());
        let mut programs = self.attempts.remove(&target).unwrap_or_default();
        if programs.len() < PROGRAM_LIMIT && !programs.values().any(|other| *other == turn) {
            programs.entry(program.clone()).or_insert(turn);
        }
        let others = programs.len() - 1;
        self.attempts.insert(target, programs);
        others
    }
}
