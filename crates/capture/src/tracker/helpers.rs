//! Which of the daemon's sessions get a workspace helper.

use std::{
    io,
    os::{fd::AsFd, unix::net::UnixStream},
    thread,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use sensor_common::SessionNumber;
use sensor_host::{console, pidfd};
use sensor_model::{
    assignment::Assignment,
    event::{Actor, Start},
    text::short_id,
};

use super::Tracker;
use crate::{
    checkpoints::{self, Helper, Hold},
    procfs,
    protocol::Message,
};

#[derive(Default)]
pub struct Helpers {
    /// None where this process has started with checkpoints off, and has given up the rights for them.
    pub state_folder: Option<String>,
    /// The agents whose sessions are about to begin, each with when it was stopped.
    pub holds: HashMap<SessionNumber, (Hold, Instant)>,
}

impl Tracker {
    fn wants_helper(&self, agent: &str) -> bool {
        self.helpers.state_folder.is_some()
            && self.capture.inspector.config().checkpoints.agents.matches(agent)
    }

    fn hold_limit(&self) -> Duration {
        self.capture.inspector.config().checkpoints.hold.as_duration()
    }

    pub(super) fn hold(&mut self, number: SessionNumber, agent: &str, actor: Actor) {
        let is_there = || {
            let process = pidfd::open(actor.pid)?;
            let member = self.capture.probes.queries().inspect(process.as_fd())?;
            Some(member.start == actor.start)
        };
        if (self.wants_helper(agent) || self.wants_guard(agent)) && is_there() == Some(true) {
            let hold = Hold::begin(actor.pid, self.hold_limit());
            self.helpers.holds.extend(hold.map(|hold| (number, (hold, Instant::now()))));
        }
    }

    /// Whether its agent is still paused, and so can do nothing.
    pub(super) fn is_paused(&self, session: SessionNumber) -> bool {
        self.helpers
            .holds
            .get(&session)
            .is_some_and(|(_, since)| since.elapsed() < self.hold_limit())
    }

    /// For a resumed session. Its user comes from the main process, and so is checked against a live
    /// process.
    pub(super) fn resume_helper(&mut self, session: SessionNumber, pid: u32) {
        let user = procfs::credentials(pid).map(|credentials| credentials.uids[0]);
        let tracked = self.sessions.get_mut(&session);
        if let Some(tracked) =
            tracked.filter(|tracked| tracked.awaits_helper && tracked.start.uid == user)
        {
            tracked.awaits_helper = false;
            self.start_helper(session, pid);
        }
    }

    /// `pid` is one of the session's processes.
    pub(super) fn start_helper(&mut self, session: SessionNumber, pid: u32) {
        let hold = self.helpers.holds.get(&session).cloned();
        let start = self.sessions.get(&session).map(|tracked| &tracked.start);
        let Some(start) = start.filter(|start| self.wants_helper(&start.agent)) else { return };
        let assignment = Assignment {
            start: Start::clone(start),
            state_folder: self.helpers.state_folder.clone().unwrap_or_default(),
            identity: None,
            limits: (&self.capture.inspector.config().checkpoints).into(),
        };
        let (id, limit) = (short_id(&start.session_id), self.hold_limit());
        let fail = move |error: io::Error| {
            console::say(format_args!("cannot start the helper of session {id}: {error}"));
        };
        let started = UnixStream::pair().and_then(|(ours, theirs)| {
            let fail = fail.clone();
            // A thread of its own looks at the user's filesystem.
            let attend = move || attend(assignment, theirs, pid, hold, limit).unwrap_or_else(fail);
            thread::Builder::new().name("helper".into()).spawn(attend).map(|_| ours)
        });
        started.map_or_else(fail, |ours| self.messages.send_with(&Message::Helper(session), ours));
    }
}

/// Returns once the helper has ended.
fn attend(
    mut assignment: Assignment,
    channel: UnixStream,
    pid: u32,
    hold: Option<(Hold, Instant)>,
    limit: Duration,
) -> io::Result<()> {
    let helper = Helper::spawn(&assignment.start)?;
    assignment.identity = checkpoints::identity_in(pid, &assignment.start);
    let assigned = helper.assign(&assignment, channel.into());
    if let Some((_hold, since)) = hold
        && !helper.await_checkpoint(limit.saturating_sub(since.elapsed()))
    {
        checkpoints::say_late(&assignment.start);
    }
    helper.reap();
    assigned
}
