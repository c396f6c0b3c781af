//! Calls that wait for a verdict.

use std::{
    iter, mem,
    net::{Ipv4Addr, SocketAddr},
};

use sensor_model::{
    action::Action,
    capability::Capability,
    event::{Endpoint, HeldCall, Operation, Outcome, ProcessEvent, Socket},
    recent::Recent,
    time::{Span, Time},
};

use super::{Session, fold::Occurrence};
use crate::{
    detect::{Objection, Preview, Refused},
    lineage::Process,
};

const UNREPORTED_LIMIT: usize = 256;
const REPORT_WAIT: Span = Span::seconds(2);
const PROCESS_LIMIT: usize = 32;
/// Stands for any stranger's address. It is set aside for examples, and nothing is sent there.
const ANY_STRANGER: (Ipv4Addr, u16) = (Ipv4Addr::new(192, 0, 2, 0), 9);

pub struct HeldCalls {
    /// This and the next two fields are about the last held call.
    preview: Preview,
    ends_process: bool,
    connects_to: Option<SocketAddr>,
    refusal: Option<Refusal>,
    /// When each process was last refused a connect to each address, or any other call, that the
    /// probes have yet to report.
    unreported_refusals: Recent<(u32, Option<SocketAddr>), Time>,
}

/// What the agent is to be told, and where.
pub struct Refusal {
    pub incident: String,
    pub summary: String,
    pub can_be_accepted: bool,
    pub should_freeze: bool,
    /// The inodes of the streams by which the command's output reaches the agent.
    pub outputs: Vec<u64>,
    /// The connections to these are shut down.
    pub peers: Vec<SocketAddr>,
    /// Those that may have such a stream or connection.
    pub processes: Vec<u32>,
    /// Those that a server has started for it. Their sends cannot be held, so they are to be ended.
    pub handed_over: Vec<u32>,
}

impl HeldCalls {
    pub fn new() -> Self {
        let unreported_refusals = Recent::new(UNREPORTED_LIMIT);
        Self {
            preview: Preview::default(),
            ends_process: false,
            connects_to: None,
            refusal: None,
            unreported_refusals,
        }
    }

    /// Whether this is the probes' report of a refusal, which has been recorded already.
    pub fn is_recorded_refusal(
        &mut self,
        pid: u32,
        process_event: &ProcessEvent,
        now: Time,
    ) -> bool {
        // A connect that is held in the kernel seems to begin, and then times out.
        let address = connects_to(process_event);
        (process_event.is_denied() || address.is_some())
            && self
                .unreported_refusals
                .remove(&(pid, address))
                .is_some_and(|then| now.since(then) < REPORT_WAIT)
    }
}

fn connects_to(process_event: &ProcessEvent) -> Option<SocketAddr> {
    match process_event {
        ProcessEvent::Socket(Socket {
            operation: Operation::Connect,
            endpoint: Endpoint::Inet(address),
            ..
        }) => Some(*address),
        _ => None,
    }
}

impl Session {
    /// Whether the last held call is to be refused.
    pub fn must_refuse_call(&self) -> bool {
        !self.held.preview.objections.is_empty()
    }

    /// The processes that may send no datagram once that call has gone on.
    pub fn take_processes_without_datagrams(&mut self) -> Vec<u32> {
        mem::take(&mut self.held.preview.without_datagrams)
    }

    /// Whether that call would start a tool call. An agent copes with a command that has died, and
    /// may not with one that cannot be started.
    pub fn refusal_ends_process(&self) -> bool {
        self.held.ends_process
    }

    /// The refusal that the last `What::Refused` has recorded.
    pub fn take_refusal(&mut self) -> Option<Refusal> {
        self.held.refusal.take()
    }

    pub(super) fn preview_call(
        &mut self,
        HeldCall { actor, process_events, may_send_unchecked_dns, decides_datagrams }: &HeldCall,
        now: Time,
    ) {
        (self.held.preview, self.held.ends_process) = (Preview::default(), false);
        self.held.connects_to = process_events.iter().find_map(connects_to);
        self.lineage.observe(*actor, now);
        self.change_turns(now);
        // Until the session's first exec, the process is the sensor's own.
        let before = self.lineage.get(actor.pid).filter(|process| process.credentials.is_some());
        let Some(before) = before.cloned() else { return };
        // The events that follow an exec are those of its program.
        let (mut actions, mut after) = (Vec::new(), None);
        for process_event in process_events {
            if let ProcessEvent::Exec(exec) = process_event {
                self.held.ends_process = before.is_agent()
                    && !before.image.program.is_shell()
                    && before.image.pid != actor.pid;
                after =
                    self.lineage.preview_exec(actor.pid, exec, self.classifier.program(exec), now);
            }
            let process = after.as_ref().unwrap_or(&before);
            let mut found =
                self.classifier.classify_held(process_event, process, &self.lineage, now);
            // The agent's own read of a secret, or of a copy, is judged by whether it is a tool call.
            let reads = found
                .iter_mut()
                .filter(|action| matches!(action.capability, Capability::Auth | Capability::Read));
            reads.filter(|_| after.is_none()).for_each(|read| self.settle_turn(read));
            actions.append(&mut found);
        }
        let datagrams =
            if *decides_datagrams { self.possible_datagrams(actor.pid, now) } else { Vec::new() };
        self.held.preview = self.judge.preview(
            actions,
            before.previous.as_ref(),
            *may_send_unchecked_dns,
            &datagrams,
        );
        if after.is_some_and(|after| !self.lineage.is_open(after.turn)) {
            self.judge.note_turn_not_begun(actor.pid);
        }
    }

    /// One for each process of the command that this one is part of.
    fn possible_datagrams(&mut self, pid: u32, now: Time) -> Vec<Action> {
        let process_event = ProcessEvent::Socket(Socket {
            operation: Operation::Datagram,
            endpoint: Endpoint::Inet(ANY_STRANGER.into()),
            outcome: Outcome::Ok,
            unresolved: false,
            handed: None,
        });
        let pids = self.processes_of_turn(pid);
        let processes = pids.iter().filter_map(|pid| self.lineage.get(*pid));
        let classify = |process: &Process| {
            self.classifier.classify_held(&process_event, process, &self.lineage, now)
        };
        processes.filter(|process| process.is_in_command()).flat_map(classify).collect()
    }

    pub(super) fn note_refusal(&mut self, now: Time) {
        let objections = mem::take(&mut self.held.preview.objections);
        let Some(first) = objections.first().map(|objection| objection.action.clone()) else {
            return;
        };
        self.held.unreported_refusals.insert((first.pid, self.held.connects_to), now);
        let (outputs, peers) =
            (outputs_of(&first), objections.iter().filter_map(Objection::peer).collect());
        let processes = self.processes_of_turn(first.pid);
        let is_handed_over = |pid: &u32| {
            let process = self.lineage.get(*pid);
            process
                .is_some_and(|process| process.image.ancestry().any(|image| image.is_handed_over))
        };
        let handed_over = processes
            .iter()
            .copied()
            .filter(|pid| is_handed_over(&first.pid) && is_handed_over(pid))
            .collect();
        self.lineage.note_refused_turn(first.turn, now);
        let refused = Action { outcome: Outcome::Refused, is_held: false, ..first };
        if let Occurrence::First(action) = self.fold.add(refused) {
            self.counts.actions += 1;
            self.waiting_bytes += action.bytes();
        }
        let Some(Refused { alerts, incident, summary, can_be_accepted, should_freeze }) =
            self.judge.report_refusal(objections, now)
        else {
            return;
        };
        self.raise(alerts);
        self.change_turns(now);
        self.held.refusal = Some(Refusal {
            incident,
            summary,
            can_be_accepted,
            should_freeze,
            outputs,
            peers,
            processes,
            handed_over,
        });
    }

    fn processes_of_turn(&self, pid: u32) -> Vec<u32> {
        let Some(refused) = self.lineage.get(pid) else { return Vec::new() };
        let line = iter::successors(Some(refused), |child| self.lineage.get(child.actor.ppid));
        let line = line.take(PROCESS_LIMIT).filter(|process| process.turn == refused.turn);
        let mut pids: Vec<u32> = line.map(|process| process.actor.pid).collect();
        let in_turn = self.lineage.processes().filter(|process| process.turn == refused.turn);
        let others = in_turn.map(|process| process.actor.pid).filter(|pid| !pids.contains(pid));
        let others: Vec<u32> = others.take(PROCESS_LIMIT).collect();
        pids.extend(others);
        pids
    }
}

/// Outside a tool call, standard output may carry a protocol, and the agent's own is its screen.
fn outputs_of(Action { image, by_agent, .. }: &Action) -> Vec<u64> {
    let streams = match image.ancestry().find(|image| image.begins_call) {
        Some(call) => [call.streams[2], call.streams[1]],
        None if *by_agent && !image.program.is_shell() => [None; 2],
        None => [image.streams[2], None],
    };
    let local = streams.into_iter().flatten().filter(|stream| stream.peer.is_none());
    local.filter(|stream| !stream.is_discarded()).map(|stream| stream.file.inode).collect()
}
