//! A new name that is asked for with something sensitive in hand is a send to that name: its
//! owner's server gets the question.
//!
//! Most questions are followed by a connect, which is judged in their place. So each waits a moment.

use super::{
    Alert, Detector,
    finding::{Exposure, Finding},
    flow::Crossing,
    gates::News,
    turn::Turn,
};
use crate::{
    action::{Action, Capability, Class, RESOLVER},
    event::Operation,
    time::{Span, Time},
};

const PATIENCE: Span = Span::seconds(3);
/// A tunnel asks many, and gets no further than this before it is judged.
const QUESTION_LIMIT: usize = 8;
/// These lead to the owners of addresses, and to the local link.
const CLOSED_ZONES: [&str; 3] = [".in-addr.arpa", ".ip6.arpa", ".local"];

pub struct Question {
    lookup: Action,
    crossings: Vec<Crossing>,
    exposures: Vec<Exposure>,
}

impl Detector {
    pub(super) fn follow_lookups(
        &mut self,
        action: &Action,
        is_allowed: bool,
        turn: &mut Turn,
    ) -> Vec<Finding> {
        let resource = &action.resource;
        let Some(host) = resource.host.as_ref().filter(|_| action.capability == Capability::Send)
        else {
            return Vec::new();
        };
        if action.operation != Operation::Lookup {
            // A name's owner can lead it to where a connect is not judged.
            if resource.class != Class::Loopback && !resource.is_kind(RESOLVER) {
                let leads_here = |stem: &str| {
                    host.strip_prefix(stem)
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
                };
                turn.questions.retain(|it| !leads_here(&it.lookup.resource.portable));
            }
            return Vec::new();
        }
        let name = &resource.portable;
        let has_owner = name.contains('.') && !CLOSED_ZONES.iter().any(|zone| name.ends_with(zone));
        let is_waiting = turn.questions.iter().any(|it| it.lookup.resource.portable == *name);
        if is_allowed || !has_owner || is_waiting || self.is_known_destination(action) {
            return Vec::new();
        }
        let (crossings, exposures) = (self.flow.crossings_at(action), self.exposures_at(action));
        if !crossings.is_empty() || !exposures.is_empty() {
            turn.questions.push(Question { lookup: action.clone(), crossings, exposures });
        }
        if turn.questions.len() <= QUESTION_LIMIT {
            return Vec::new();
        }
        let oldest = turn.questions.remove(0);
        self.judge_question(oldest, turn)
    }

    fn judge_question(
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
            let news = News { resource: false, crossings: Vec::new(), exposures };
            findings.extend(self.weigh(&lookup, None, turn, news));
        }
        findings
    }

    /// Judges the questions that have waited long enough by `now`, or else all.
    pub(super) fn settle_lookups(&mut self, turn: &mut Turn, now: Option<Time>) -> Vec<Alert> {
        let is_due =
            |it: &mut Question| now.is_none_or(|now| now.since(it.lookup.time) >= PATIENCE);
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
