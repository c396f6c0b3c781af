//! Calls that wait for a verdict.

use std::{iter, mem, net::SocketAddr};

use sensor_model::{
    action::Action,
    capability::Capability,
    event::{Deed, HeldCall, Outcome},
    recent::Recent,
    time::{Span, Time},
};

use super::{Session, fold::Occurrence};
use crate::detect::{Objection, Refused};

const ECHO_LIMIT: usize = 256;
const ECHO_WAIT: Span = Span::seconds(2);
const PROCESS_LIMIT: usize = 32;

pub struct HeldCalls {
    /// Those of the last one.
    objections: Vec<Objection>,
    ends_process: bool,
    refusal: Option<Refusal>,
    /// When each process was last refused a call that the probes have yet to report as denied.
    echoes: Recent<u32, Time>,
}

/// What the agent is to be told, and where.
pub struct Refusal {
    pub incident: String,
    pub summary: String,
    pub can_be_accepted: bool,
    pub should_freeze: bool,
    /// The inodes of the tool call's outputs.
    pub outputs: Vec<u64>,
    /// Where the command is connected to already, and would have sent what it was refused.
    pub peers: Vec<SocketAddr>,
    /// The refused process, those above it within its turn, and then the turn's others.
    pub processes: Vec<u32>,
    /// Those that a server has started for it. Their sends cannot be held, so they are to be ended.
    pub handed_over: Vec<u32>,
}

impl HeldCalls {
    pub fn new() -> Self {
        let echoes = Recent::new(ECHO_LIMIT);
        Self { objections: Vec::new(), ends_process: false, refusal: None, echoes }
    }

    /// Whether this is the probes' report of a refusal, which has been recorded already.
    pub fn is_echo(&mut self, pid: u32, deed: &Deed, now: Time) -> bool {
        deed.is_denied() && self.echoes.remove(&pid).is_some_and(|then| now.since(then) < ECHO_WAIT)
    }
}

impl Session {
    /// Whether the last held call is to be refused.
    pub fn must_refuse_call(&self) -> bool {
        !self.held.objections.is_empty()
    }

    /// Whether that call would start a tool call. An agent copes with a command that has died, and
    /// may not with one that cannot be started.
    pub fn refusal_ends_process(&self) -> bool {
        self.held.ends_process
    }

    /// That of the last `What::Refused`.
    pub fn take_refusal(&mut self) -> Option<Refusal> {
        self.held.refusal.take()
    }

    pub(super) fn consider(
        &mut self,
        HeldCall { actor, deeds, is_go_program }: &HeldCall,
        now: Time,
    ) {
        (self.held.objections, self.held.ends_process) = (Vec::new(), false);
        self.lineage.observe(*actor, now);
        self.change_turns(now);
        // Until the session's first exec, the process is the sensor's own.
        let before = self.lineage.get(actor.pid).filter(|process| process.credentials.is_some());
        let Some(before) = before.cloned() else { return };
        let mut actions = Vec::new();
        for deed in deeds {
            let after = match deed {
                Deed::Exec(exec) => {
                    self.held.ends_process = before.is_agent()
                        && !before.image.program.is_shell()
                        && before.image.pid != actor.pid;
                    self.lineage.preview_exec(actor.pid, exec, self.classifier.program(exec))
                }
                _ => None,
            };
            let process = after.as_ref().unwrap_or(&before);
            let mut found = self.classifier.classify_held(deed, process, &self.lineage, now);
            // The agent's own read of a secret is judged by whether it is a tool call.
            let reads = found.iter_mut().filter(|action| action.capability == Capability::Auth);
            reads.filter(|_| after.is_none()).for_each(|read| self.settle_turn(read));
            actions.append(&mut found);
        }
        self.held.objections =
            self.judge.preview(actions, before.previous.as_ref(), *is_go_program);
    }

    pub(super) fn note_refusal(&mut self, now: Time) {
        let objections = mem::take(&mut self.held.objections);
        let Some(first) = objections.first().map(|objection| objection.action.clone()) else {
            return;
        };
        self.held.echoes.insert(first.pid, now);
        let (outputs, peers) =
            (outputs_of(&first), objections.iter().filter_map(Objection::peer).collect());
        let processes = self.processes_around(first.pid);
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

    fn processes_around(&self, pid: u32) -> Vec<u32> {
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
