//! A new name that is asked for with something sensitive in hand is a send to that name: its
//! owner's server gets the question.
//!
//! Most questions are followed by a connect, which is judged in their place. So each waits a moment.

use std::sync::Arc;

use sensor_model::{
    action::Action,
    baseline::Fact,
    capability::{Capability, Class, RESOLVER, is_host_name},
    event::Operation,
    time::{Span, Time},
};

use super::{
    Alert, Judge,
    detectors::Secrets,
    finding::{Exposure, Finding, flow_facts},
    flow::Crossing,
    gates::Case,
    routes::Route,
    turn::Turn,
};

const PATIENCE: Span = Span::seconds(3);
/// A tunnel asks many, and gets no further than this before it is judged.
const QUESTION_LIMIT: usize = 8;
/// Nobody outside the host's own network can own a name in these.
const CLOSED_ZONES: [&str; 4] = [".local", ".localhost", ".internal", ".home.arpa"];

#[derive(Clone)]
pub struct Question {
    lookup: Action,
    crossings: Vec<Crossing>,
    exposures: Vec<Exposure>,
}

/// Whether a stranger's server could get a question for this name, with a message in it.
fn can_carry(name: &str) -> bool {
    let spells_address = |zone, parts, is_part: fn(&str) -> bool| {
        name.strip_suffix(zone).is_some_and(|rest: &str| {
            rest.split('.').count() <= parts && rest.split('.').all(is_part)
        })
    };
    name.contains('.')
        && !CLOSED_ZONES.iter().any(|zone| name.ends_with(zone))
        && !spells_address(".in-addr.arpa", 4, |part| part.parse::<u8>().is_ok())
        && !spells_address(".ip6.arpa", 32, |part| part.len() == 1)
}

impl Judge {
    /// Lets a connect take the place of the questions that led to it. `is_decided` where it has
    /// been alerted for or allowed.
    pub(super) fn answer_lookups(&self, action: &Action, is_decided: bool, turn: &mut Turn) {
        let resource = &action.resource;
        // A name's owner can lead it to where a connect is not judged.
        let is_judged = action.capability == Capability::Send
            && action.operation != Operation::Lookup
            && resource.class != Class::Loopback
            && !resource.is_kind(RESOLVER);
        let Some(host) = resource.host.as_ref().filter(|_| is_judged) else { return };
        let is_usual_name = resource.named_address().is_some_and(|destination| {
            self.context.baseline.knows(&Fact::Destination { destination })
        });
        let may_be_model =
            self.context.is_by_agent_itself(action) && self.context.is_known_destination(action);
        turn.questions.retain_mut(|question| {
            let rest = host.strip_prefix(&*question.lookup.resource.portable.text());
            let leads_here = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
            !leads_here
                || !(is_decided || is_usual_name || may_be_model)
                    && self.stays_open(question, action)
        });
    }

    /// A name's owner can also lead it to a known address. That settles the question only where
    /// the routine was learned with no names, so that this may be the usual one.
    fn stays_open(&self, question: &mut Question, connect: &Action) -> bool {
        let knows_names = self.knows_by_name(None);
        question.crossings.retain(|Crossing { held, route, .. }| {
            let secret = &held.label.secret;
            // The first is by address.
            let is_expected = flow_facts(&held.label, connect)
                .skip(1)
                .any(|fact| self.context.baseline.knows(&fact))
                || self.context.lists.allows_flow(secret, connect);
            !is_expected
                && match route {
                    Route::Evident => self.knows_by_name(Some((secret, connect.program()))),
                    Route::Possible | Route::Application => knows_names,
                }
        });
        question.exposures.retain(|exposure| {
            knows_names && !self.context.is_expected_flow(&exposure.label, connect)
        });
        !question.crossings.is_empty() || !question.exposures.is_empty()
    }

    /// Whether a name is trusted as a destination: of this secret and program, or else of anything.
    fn knows_by_name(&self, flow: Option<(&Arc<str>, &Arc<str>)>) -> bool {
        self.context.baseline.trusted().any(|fact| match fact {
            Fact::Flow { secret, program, destination } => {
                flow == Some((secret, program)) && is_host_name(destination)
            }
            Fact::Destination { destination } => flow.is_none() && is_host_name(destination),
            // The fleet's facts do not show which of them hold names.
            Fact::Hashed { .. } => true,
            _ => false,
        })
    }

    pub(super) fn note_lookup(
        &mut self,
        action: &Action,
        is_allowed: bool,
        turn: &mut Turn,
    ) -> Vec<Finding> {
        let name = || action.resource.portable.text();
        if action.operation != Operation::Lookup
            || is_allowed
            || !can_carry(&name())
            || turn
                .questions
                .iter()
                .any(|question| question.lookup.resource.portable.text() == name())
            || self.context.is_known_destination(action)
        {
            return Vec::new();
        }
        let (mut crossings, exposures) =
            (self.flow.crossings_at(action), self.exposures_at(action));
        // A flow to the resolver itself stands for any name.
        if let Some(send) = self.flow.send_to_resolver(action.turn) {
            crossings.retain(|crossing| !self.context.is_expected_flow(&crossing.held.label, send));
        }
        if !crossings.is_empty() || !exposures.is_empty() {
            turn.questions.push(Question { lookup: action.clone(), crossings, exposures });
        }
        if turn.questions.len() <= QUESTION_LIMIT {
            return Vec::new();
        }
        let oldest = turn.questions.remove(0);
        self.judge_question(oldest, turn)
    }

    pub(super) fn judge_question(
        &mut self,
        Question { lookup, crossings, exposures }: Question,
        turn: &mut Turn,
    ) -> Vec<Finding> {
        for crossing in &crossings {
            for matrices in [&mut self.matrices, &mut turn.matrices] {
                matrices.cross(crossing.held.label.capability(), Capability::Send);
            }
        }
        let mut findings = self.judge_crossings(crossings, &lookup, None, turn);
        if findings.is_empty() && !exposures.is_empty() {
            let secrets = Secrets { exposures: &exposures, ..Secrets::default() };
            findings.extend(self.weigh(Case { action: &lookup, previous: None, secrets }, turn));
        }
        findings
    }

    /// Judges the questions that have waited long enough by `now`, or else all.
    pub(super) fn settle_lookups(&mut self, turn: &mut Turn, now: Option<Time>) -> Vec<Alert> {
        let is_due = |question: &mut Question| {
            now.is_none_or(|now| now.since(question.lookup.time) >= PATIENCE)
        };
        let mut alerts = Vec::new();
        for question in turn.questions.extract_if(.., is_due).collect::<Vec<_>>() {
            let time = question.lookup.time;
            let findings = self.judge_question(question, turn);
            alerts.extend(self.report(findings, time, turn));
        }
        alerts
    }

    pub fn settle_overdue_lookups(&mut self, now: Time) -> Vec<Alert> {
        let mut asking: Vec<_> =
            self.turns.extract_if(|_, turn| !turn.questions.is_empty()).collect();
        asking.sort_unstable_by_key(|(id, _)| *id);
        let mut alerts = Vec::new();
        for (id, mut turn) in asking {
            alerts.extend(self.settle_lookups(&mut turn, Some(now)));
            self.turns.insert(id, turn);
        }
        alerts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_with_an_owner_and_room_for_a_message_can_carry_one() {
        for name in ["a.example", "secret.8.b.d.0.1.0.0.2.ip6.arpa", "secret.2.0.192.in-addr.arpa"]
        {
            assert!(can_carry(name), "{name}");
        }
        for name in ["db", "db.localhost", "9.2.0.192.in-addr.arpa", "8.b.d.0.1.0.0.2.ip6.arpa"] {
            assert!(!can_carry(name), "{name}");
        }
    }
}
