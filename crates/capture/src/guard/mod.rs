//! Holding sensitive calls until they have been judged. `docs/guard.md` has the design.
//!
//! Under `run`, a seccomp filter holds the calls that could do harm, and fanotify the opens of secrets.
//! The daemon cannot give an agent a filter. There fanotify also holds the opens of start-up files and
//! the execs of some programs, and probes hold the sends.
//!
//! A worker thread takes each call, lets an ordinary one go on at once, and asks the judge about the
//! rest. A process of its own, the standby, answers what these threads do not.

mod caller;
mod commands;
mod daemon;
mod decisions;
pub mod explainer;
mod files;
mod filter;
pub mod fuzzing;
mod initial_marks;
mod listener;
mod marks;
mod opens;
mod pool;
mod programs;
mod reverts;
mod session;
mod signals;
mod slots;
mod sockets;
pub mod standby;
mod verdicts;

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Context;
use foldhash::HashMap;
use nix::errno::Errno;
use sensor_common::{LAUNCHED, Member, NO_SESSION, SessionNumber, call::Call};
use sensor_host::{console::one_line, pidfd};
use sensor_model::event::{FileId, ProcessEvent, Start};

pub use self::{
    daemon::DaemonParts, filter::install_filter, listener::Groups, session::GuardedSession,
};
use self::{listener::SeccompListener, slots::Slots, verdicts::Verdicts};
use crate::{
    Capture, inspector::Inspector, protocol::HeldId, queries::Queries,
    sensitive_files::SensitiveFiles, syscalls,
};

/// Decides what becomes of a call that gets no verdict in time. The least harmful comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CallKind {
    /// A shell or a filter starts. Most commands do that.
    Routine,
    /// It changes a file, signals an outsider or starts a program that has rules.
    Change,
    Send,
    /// It opens a secret.
    Secret,
    /// It signals or traces the sensor.
    Sensor,
}

/// A call that the judge must see.
struct SensitiveCall {
    kind: CallKind,
    process_events: Vec<ProcessEvent>,
}

impl SensitiveCall {
    fn about(process_event: ProcessEvent, kind: CallKind) -> Self {
        Self { kind, process_events: vec![process_event] }
    }
}

pub struct Guard {
    queries: Queries,
    /// The rows by which the probes read each call's arguments.
    table: Vec<Call>,
    /// None where the kernel refuses fanotify.
    groups: Option<Arc<Groups>>,
    sensitive: Arc<SensitiveFiles>,
    slots: Arc<Slots>,
    sessions: Mutex<HashMap<SessionNumber, Arc<GuardedSession>>>,
    /// None under `run`.
    daemon: Option<DaemonParts>,
    pub verdicts: Verdicts,
}

impl Guard {
    pub(crate) fn new(
        capture: &Capture,
        groups: Option<Groups>,
        daemon: Option<DaemonParts>,
    ) -> anyhow::Result<Arc<Self>> {
        let sends = daemon.as_ref().and_then(|daemon| daemon.sends.clone());
        Ok(Arc::new(Self {
            queries: capture.probes.queries(),
            table: syscalls::table(),
            groups: groups.map(Arc::new),
            sensitive: capture.probes.share_sensitive_files()?.into(),
            slots: Slots::create()?.into(),
            sessions: Mutex::default(),
            daemon,
            verdicts: Verdicts::new(capture.drain.held_call_sender(), sends),
        }))
    }

    /// `listener` is that of the filter which the command of a `run` is about to start under.
    pub fn begin(self: &Arc<Self>, listener: Option<OwnedFd>) -> anyhow::Result<()> {
        let calls = listener.map(|listener| Arc::new(SeccompListener::new(listener)));
        standby::keep_running(self, calls.clone()).context("cannot start the standby process")?;
        let start_threads = || {
            let mut groups = self.groups.iter().flat_map(|groups| groups.all());
            groups.try_for_each(|group| pool::start(self, group.clone()))?;
            calls.map_or(Ok(()), |calls| pool::start(self, calls))?;
            self.release_explained_calls()
        };
        start_threads().context("cannot start a thread")?;
        // Only now is there anyone to answer.
        if let Some(session) = self.session(LAUNCHED) {
            session.apply_marks(&session.inspector.own_view());
        }
        Ok(())
    }

    fn sessions(&self) -> MutexGuard<'_, HashMap<SessionNumber, Arc<GuardedSession>>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn session(&self, number: SessionNumber) -> Option<Arc<GuardedSession>> {
        self.sessions().get(&number).cloned()
    }

    /// Holds that session's calls from now on, by the inspector's settings.
    pub(crate) fn add(
        &self,
        number: SessionNumber,
        start: Arc<Start>,
        inspector: Inspector,
    ) -> Arc<GuardedSession> {
        let fresh = GuardedSession::new(self, number, start, inspector);
        let session = Arc::new(match self.session(number) {
            Some(earlier) => fresh.with_state_from(&earlier),
            None => fresh,
        });
        // It may be older than the daemon, and hold a secret already. Its next verdict tells.
        session.sends.set_need_verdict(self.daemon.is_some());
        self.restrict_destinations(&session);
        self.sessions().insert(number, session.clone());
        session
    }

    pub(crate) fn remove(&self, number: SessionNumber) {
        let mut sessions = self.sessions();
        let Some(session) = sessions.remove(&number) else { return };
        session.sends.end();
        self.held_sends().inspect(|sends| sends.restrict(number, None));
        // Sessions share their marks.
        if sessions.is_empty() {
            self.groups.iter().flat_map(|groups| groups.all()).for_each(|group| group.unmark_all());
        }
    }

    /// None for an outsider, and for a process whose session is not guarded.
    fn member(&self, process: BorrowedFd) -> Option<(Member, Arc<GuardedSession>)> {
        let member = self.queries.inspect(process).filter(|member| member.session != NO_SESSION)?;
        let number = match &self.daemon {
            Some(daemon) => daemon.numbers.get(&member.session, 0).ok()?,
            // A candidate may be work that the session has handed over.
            None => LAUNCHED,
        };
        Some((member, self.session(number)?))
    }

    /// The same, for a process that must be of this session.
    fn member_of(&self, session: &GuardedSession, pid: u32) -> Option<Member> {
        let (member, found) = self.member(pidfd::open(pid)?.as_fd())?;
        (found.number == session.number).then_some(member)
    }

    /// Its opens are held from the next verdict on.
    pub fn note_sensitive(&self, file: FileId) {
        self.sessions().values().for_each(|session| session.marks.want(file));
    }

    /// See `Request::Allow`.
    pub fn allow(&self, id: HeldId, sends_need_verdict: bool, without_datagrams: Vec<u32>) {
        if let Some((session, time, datagram)) = self.verdicts.waiting_call(id) {
            // Before its files were marked, it could have opened a secret unnoticed.
            session.sends.note_verdict(sends_need_verdict || session.lacked_marks_at(time), time);
            datagram.inspect(|datagram| self.allow_next(&session, datagram, &without_datagrams));
            self.refuse_datagrams(&session, without_datagrams);
        }
        self.verdicts.allow(id);
    }
}

/// What it means that the kernel has refused fanotify, with the remedy.
pub fn without_fanotify(error: Errno, is_daemon: bool) -> String {
    let effect = match is_daemon {
        true => "the daemon refuses only the connects that a deny rule names",
        false => {
            "a secret can still be shown to the model, or leave by a socket that is already open"
        }
    };
    format!(
        "no open can be held ({error}), so {effect}. The sensor needs fanotify and CAP_SYS_ADMIN for that"
    )
}

pub fn without_send_probes(error: &anyhow::Error) -> String {
    format!(
        "the daemon can refuse no send: {}. Mend that, or start the agent with `agent-sensor run`",
        one_line(error)
    )
}
