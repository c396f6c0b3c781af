//! Judging a call before it happens.
//!
//! It passes the same gates as any action, on a copy of all that they change. A call that is let
//! through is judged again when the probes report it, and only then does it count.

use std::{mem, net::SocketAddr};

use sensor_model::{
    action::{Action, Step},
    baseline::Fact,
    capability::{Capability, RESOLVER, Sensitivity},
    event::Operation,
    turn::{TurnId, is_housekeeping},
    verdict::Signal,
};

use super::{
    Judge,
    finding::{Cause, Finding, is_same},
    routes::Familiarity,
    turn::Turn,
};

const IN_FLIGHT_LIMIT: usize = 64;
/// No turn has this number.
const NO_TURN: TurnId = 0;

/// Why a held action would alert.
pub struct Objection {
    pub(super) finding: Finding,
    pub action: Action,
}

impl Objection {
    /// The peer to which the held read would give something to send.
    pub fn peer(&self) -> Option<SocketAddr> {
        let send = &self.finding.action;
        send.resource
            .address
            .filter(|_| self.finding.cause.is_flow() && !is_same(send, &self.action))
    }
}

#[derive(Default)]
pub struct Preview {
    /// Empty where the call may go on.
    pub objections: Vec<Objection>,
    /// The processes of which any datagram would alert after the call.
    pub without_datagrams: Vec<u32>,
}

impl Judge {
    /// `may_send_unchecked_dns` is that of `HeldCall`. Each of `datagrams` stands for all that its process could send.
    pub fn preview(
        &mut self,
        actions: Vec<Action>,
        previous: Option<&Step>,
        may_send_unchecked_dns: bool,
        datagrams: &[Action],
    ) -> Preview {
        let in_flight = mem::take(&mut self.in_flight);
        let copy = self.flow.copy_for(in_flight.iter().chain(&self.refused_reads).chain(&actions));
        let flow = mem::replace(&mut self.flow, copy);
        let services = (self.agent_services.clone(), self.first_service.clone());
        let risks = (self.memory.clone(), self.exposures.clone(), self.status.clone());
        let matrices = self.matrices;

        // Of a read and a send that race, the later is judged with the earlier in place.
        in_flight.iter().for_each(|action| drop(self.try_action(action, None, false)));
        // After a refused read, that turn's sends are refused too.
        let is_sending = |turn| {
            let mut own = actions.iter().filter(|action| action.turn == turn);
            own.any(|send| matches!(send.capability, Capability::Send | Capability::Listen))
        };
        let refused_reads: Vec<Action> =
            self.refused_reads.iter().filter(|read| is_sending(read.turn)).cloned().collect();
        refused_reads.iter().for_each(|read| drop(self.try_action(read, None, false)));
        let mut objections = Vec::new();
        for action in &actions {
            let findings = self.try_action(action, previous, may_send_unchecked_dns).into_iter();
            objections
                .extend(findings.map(|finding| Objection { finding, action: action.clone() }));
        }
        objections.retain(|objection| !self.permits.use_for(&objection.finding));
        let would_alert = |datagram: &&Action| {
            objections.is_empty() && {
                let mut turn = self.copy_turn(datagram);
                let findings = self.judge_send_to_unknown_host(datagram, None, &mut turn);
                findings.iter().any(|finding| !self.permits.use_for(finding))
            }
        };
        let without_datagrams = datagrams.iter().filter(would_alert).map(|send| send.pid).collect();

        (self.flow, self.matrices, self.in_flight) = (flow, matrices, in_flight);
        (self.agent_services, self.first_service) = services;
        (self.memory, self.exposures, self.status) = risks;
        self.detectors.end_preview();
        if objections.is_empty() {
            self.in_flight.extend(actions.into_iter().filter(can_race));
            self.in_flight.drain(..self.in_flight.len().saturating_sub(IN_FLIGHT_LIMIT));
        }
        Preview { objections, without_datagrams }
    }

    fn copy_turn(&self, action: &Action) -> Turn {
        self.turns.get(&action.turn).map(|turn| Turn::clone(turn)).unwrap_or_default()
    }

    /// Only a secret whose reading is new counts.
    fn judge_send_to_unknown_host(
        &mut self,
        send: &Action,
        previous: Option<&Step>,
        turn: &mut Turn,
    ) -> Vec<Finding> {
        let mut crossings = self.flow.crossings_at(send);
        crossings.retain(|crossing| {
            let label = &crossing.held.label;
            label.is_strong() && !self.context.is_expected_read(label, send.time)
        });
        self.judge_crossings(crossings, send, previous, turn)
    }

    fn try_action(
        &mut self,
        action: &Action,
        previous: Option<&Step>,
        may_send_unchecked_dns: bool,
    ) -> Vec<Finding> {
        let mut turn = self.copy_turn(action);
        turn.questions.clear();
        turn.count(action, previous, &mut self.matrices);
        let mut findings = self.pass_gates(action, previous, &mut turn);
        // The question leaves now, so it cannot wait to be judged by the connect that follows it.
        for question in mem::take(&mut turn.questions) {
            findings.extend(self.judge_question(question, &mut turn));
        }
        let to_resolver = match action.effect.reads && findings.is_empty() {
            true => self.flow.unused_resolver_socket(action.turn).cloned(),
            false => action.resource.is_kind(RESOLVER).then(|| action.clone()),
        };
        // These can ask by a plain `write`, which is never held.
        let asks_unheld = |send: &Action| {
            let program = &send.image.program;
            !send.by_agent && (may_send_unchecked_dns || program.is_shell() || program.improvised)
        };
        if let Some(send) = to_resolver.filter(asks_unheld) {
            findings.extend(self.judge_send_to_unknown_host(&send, previous, &mut turn));
        }
        if findings.is_empty() {
            findings.extend(self.try_handed_over_read(action));
        }
        findings
    }

    /// What a server has started for the session is beyond its seccomp filter. No send of it can be
    /// held, so it must not get a new secret at all.
    fn try_handed_over_read(&self, read: &Action) -> Option<Finding> {
        let context = &self.context;
        if !read.effect.reads
            || !read.image.ancestry().any(|image| image.is_handed_over)
            || context.trusted_run
            || context.lists.allows(read)
        {
            return None;
        }
        let labels = self.flow.labels.live(read.effect.file?, read.time, &context.config.labels);
        let is_copy = labels.iter().any(|label| {
            label.is_strong() && !label.is_inferred && !context.is_expected_read(label, read.time)
        });
        let is_secret =
            (read.capability, read.sensitivity) == (Capability::Auth, Sensitivity::Strong);
        let is_new = match is_secret {
            true => context.familiarity(read) == Familiarity::New,
            false => is_copy && !context.baseline.knows(&Fact::resource_of(read)),
        };
        let weight = *context.config.weights.consequence;
        let signal =
            Signal { name: "guard:handed_over".into(), value: 1.0, threshold: 0.0, weight };
        is_new.then(|| Finding {
            cause: Cause::NewResource,
            action: read.clone(),
            signals: vec![signal],
            risk: self.assess(weight, read.time),
            refused: None,
        })
    }

    /// The held exec of this process will begin a turn. Another process may take that turn's number
    /// first, and must not be judged with this one's reads.
    pub fn note_turn_not_begun(&mut self, pid: u32) {
        let own = self.in_flight.iter_mut().filter(|held| held.pid == pid);
        own.filter(|held| !is_housekeeping(held.turn)).for_each(|held| held.turn = NO_TURN);
    }

    /// The probes have reported this action, which may have been held.
    pub fn note_arrival(&mut self, action: &Action) {
        self.in_flight
            .retain(|held| held.pid != action.pid || held.resource.name != action.resource.name);
    }

    /// The process has ended, or runs another program.
    pub fn forget_calls_of(&mut self, pid: u32) {
        self.in_flight.retain(|held| held.pid != pid);
    }

    /// Whether a send that nobody judges could carry something sensitive, or break a deny rule.
    pub fn sends_need_verdict(&self) -> bool {
        let exposed = self.exposures.iter().map(|exposure| &exposure.read);
        let mut reads = self.in_flight.iter().filter(|held| held.effect.reads).chain(exposed);
        reads.any(|read| !is_housekeeping(read.turn)) || self.flow.holds_any() || self.denies_any()
    }
}

/// Whether it is a read, a way out, or a stage of a pipeline.
fn can_race(action: &Action) -> bool {
    match action.capability {
        Capability::Send | Capability::Ipc => action.operation != Operation::Lookup,
        Capability::Listen => true,
        _ => action.effect.reads || (action.starts_program() && action.image.is_fed),
    }
}
