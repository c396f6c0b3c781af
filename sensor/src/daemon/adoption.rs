//! Processes that are running already: agents that are older than the daemon, and the sessions
//! that its predecessor left.
//!
//! The probes are attached first, so whatever an adopted process forks from then on follows it.

use std::{collections::HashMap, os::fd::AsFd};

use sensor_capture::procfs;
use sensor_common::{CPU_BITS, Member, NO_SESSION, SessionNumber};
use sensor_core::lineage::Standing;
use sensor_host::{clock::boot_time, console, host};
use sensor_model::event::{Event, What};

use super::{
    describe::Candidate,
    sessions::{Live, Sessions},
};
use crate::engine::Checkpoint;

/// A process may fork between being listed and being adopted, so it takes several rounds.
const ROUND_LIMIT: usize = 8;
/// A candidate's records come within this long of its number, unless they are lost.
pub const CANDIDATE_NANOSECONDS: u64 = 1_000_000_000;
/// For processes whose agent has ended, and whose checkpoint is lost.
const UNKNOWN_AGENT: &str = "unknown";

/// What a predecessor has left.
#[derive(Default)]
struct PreviousSessions {
    /// By id and start time, the processes that its checkpoints list.
    listed: HashMap<(u32, u64), (SessionNumber, Standing)>,
    /// The kernel's numbers that no checkpoint explains, each with its former session.
    unexplained: HashMap<SessionNumber, SessionNumber>,
    /// The session that has taken the place of such a former one.
    successors: HashMap<SessionNumber, SessionNumber>,
}

impl Sessions {
    /// Picks up the predecessor's sessions, then adopts. `discover` turns on the watch for new agents.
    pub fn take_over(
        &mut self,
        discover: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut previous = PreviousSessions::default();
        for (id, body) in
            self.engine.store_writer.attempt(|store| store.checkpoints()).unwrap_or_default()
        {
            match Checkpoint::read(&body) {
                Some(checkpoint) => self.resume(checkpoint, &mut previous),
                None => {
                    console::say(format_args!(
                        "the checkpoint of session {id} cannot be read, so the session starts anew, without its risk"
                    ));
                    self.engine.store_writer.attempt(|store| store.remove_checkpoint(&id));
                }
            }
        }
        for (number, session) in self.capture.probes.membership.sessions() {
            if self.live.contains_key(&session) {
                self.routes.insert(number, session);
            } else if session == NO_SESSION {
                self.capture.probes.membership.drop_session(number);
            } else {
                previous.unexplained.insert(number, session);
            }
        }
        discover(self)?;
        self.sweep_with(&mut previous);
        previous
            .unexplained
            .keys()
            .for_each(|number| self.capture.probes.membership.drop_session(*number));
        Ok(())
    }

    fn resume(&mut self, checkpoint: Checkpoint, previous: &mut PreviousSessions) {
        let (kernel_session, time) = (checkpoint.kernel_session.clone(), self.capture.reached());
        let processes = checkpoint.progress.roster.processes.clone();
        self.capture.survey_permissions(&checkpoint.start, &host::own_view());
        let mut followed = self.engine.resume(checkpoint, &self.describer.sensor_paths, time);
        if kernel_session.boot_id == self.boot_id
            && self.route(kernel_session.number, kernel_session.number)
        {
            let listed = processes.into_iter().map(|standing| {
                ((standing.actor.pid, standing.actor.start), (kernel_session.number, standing))
            });
            previous.listed.extend(listed);
            self.engine.restrain(&mut followed);
            self.live.insert(
                kernel_session.number,
                Live { followed, heard: 0, found: 0, is_exact: false },
            );
        } else {
            self.engine.handle(&mut followed, &Event { time, what: What::End });
        }
    }

    /// Adopts the agents that are running unwatched.
    pub fn sweep(&mut self) {
        self.sweep_with(&mut PreviousSessions::default());
    }

    fn sweep_with(&mut self, previous: &mut PreviousSessions) {
        self.needs_sweep = false;
        (0..ROUND_LIMIT).take_while(|_| self.sweep_once(previous)).for_each(drop);
        if !self.needs_sweep {
            self.crowding.resolve("every agent is watched again");
        }
    }

    /// Returns whether it has adopted any process.
    fn sweep_once(&mut self, previous: &mut PreviousSessions) -> bool {
        let pids = procfs::processes(self.describer.scope.as_ref().map(|scope| &*scope.folder));
        let others = pids.into_iter().filter(|pid| *pid != std::process::id());
        let mut members: Vec<Member> = others
            .filter_map(|pid| self.capture.probes.inspect(procfs::open(pid)?.as_fd()))
            .collect();
        members.sort_by_key(|member| member.start);
        let (mut sessions, mut has_adopted) = (HashMap::new(), false);
        for member in members {
            let listed = previous.listed.get(&(member.pid, member.start)).cloned();
            let session = match self.routes.get(&member.session) {
                Some(&session) => {
                    // The fork of a younger one is on its way.
                    if member.start < self.attached {
                        self.introduce(session, &member, listed.map(|listed| listed.1));
                    }
                    session
                }
                None => {
                    let former = previous.unexplained.get(&member.session).copied();
                    let successor = former.and_then(|former| previous.successors.get(&former));
                    let known = listed
                        .as_ref()
                        .map(|listed| listed.0)
                        .or(sessions.get(&member.ppid).or(successor).copied());
                    let Some(session) = known.or_else(|| self.begin_for(&member, former.is_some()))
                    else {
                        continue;
                    };
                    previous.successors.extend(former.map(|former| (former, session)));
                    let is_full = self
                        .live
                        .get(&session)
                        .is_some_and(|live| live.is_full(&self.engine.config));
                    if !is_full && self.adopt(&member, session) {
                        has_adopted = true;
                        self.introduce(session, &member, listed.map(|listed| listed.1));
                    }
                    session
                }
            };
            sessions.insert(member.pid, session);
        }
        has_adopted
    }

    /// Begins a session where the process is an agent, or was of a session before.
    fn begin_for(&mut self, member: &Member, was_watched: bool) -> Option<SessionNumber> {
        let is_decided =
            was_watched || self.capture.has_reached(member.session + CANDIDATE_NANOSECONDS);
        let exec = is_decided.then(|| self.capture.past_exec(member.pid))??;
        let mut candidate = Candidate {
            actor: member.into(),
            exec,
            origin: procfs::origin(member.pid),
            adopted: true,
        };
        let agent = self.describer.recognise(&candidate, &self.engine.config, &self.capture);
        let is_orphan = agent.is_none();
        let agent = agent.or_else(|| was_watched.then(|| UNKNOWN_AGENT.into()))?;
        if !was_watched && self.capture.probes.membership.free_places() <= 0 {
            self.needs_sweep = true;
            return None;
        }
        candidate.exec = self.capture.complete(member.pid, candidate.exec);
        // The kernel has a number like this only from a CPU that no machine has.
        let number = (boot_time() | CPU_BITS..)
            .step_by(CPU_BITS as usize + 1)
            .find(|number| !self.routes.contains_key(number))?;
        self.begin(number, &candidate, agent, self.capture.reached()).then_some(())?;
        if is_orphan {
            self.live.get_mut(&number)?.followed.session.lineage.lack_root();
        }
        Some(number)
    }

    fn adopt(&mut self, member: &Member, session: SessionNumber) -> bool {
        let Some(process) = procfs::open(member.pid) else { return false };
        let probes = &self.capture.probes;
        let lives = || {
            probes.inspect(process.as_fd()).is_some_and(|inspected| inspected.start == member.start)
        };
        let is_adopted = lives() && probes.adopt(process.as_fd(), session).is_some();
        // There was no room for it, but there may be later.
        self.needs_sweep |= !is_adopted && lives();
        is_adopted
    }

    /// Tells a session's lineage of a process that it has not seen being forked.
    fn introduce(&mut self, session: SessionNumber, member: &Member, standing: Option<Standing>) {
        let live = self
            .live
            .get_mut(&session)
            .filter(|live| !live.followed.session.lineage.contains(member.pid));
        let Some(live) = live else { return };
        // One whose main thread has ended shows nothing, and is met with its next record.
        let Some(exec) = self.capture.past_exec(member.pid) else { return };
        let exec = self.capture.complete(member.pid, exec);
        live.followed.session.find(member.into(), &exec, standing, self.capture.now());
        (live.is_exact, live.found, live.followed.session.has_unsaved_changes) =
            (false, boot_time(), true);
    }
}
