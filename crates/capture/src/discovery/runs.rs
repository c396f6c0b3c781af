//! The agents that the daemon leaves to a `run`.

use std::os::fd::{AsFd, OwnedFd};

use sensor_host::pidfd;
use sensor_model::event::Actor;

use super::Discovery;
use crate::{procfs, queries::Queries};

const RUN_LIMIT: usize = 1024;
/// An agent lies no further beneath the launcher.
const DEPTH_LIMIT: usize = 16;

/// A `run` that has taken its agent over.
pub struct Takeover {
    launcher: Actor,
    /// A pidfd.
    sensor: OwnedFd,
}

fn actor(pid: u32, queries: &Queries) -> Option<Actor> {
    Some(Actor::from(&queries.inspect(pidfd::open(pid)?.as_fd())?))
}

impl Discovery {
    /// With a pidfd of its sensor, the run takes its agent over. Returns whether the daemon would
    /// watch an agent of that launcher's too.
    pub fn announce_run(
        &self,
        launcher_pid: u32,
        sensor: Option<OwnedFd>,
        queries: &Queries,
    ) -> bool {
        if self
            .scope
            .as_ref()
            .is_some_and(|scope| !scope.holds(&procfs::origin(launcher_pid).cgroup))
        {
            return false;
        }
        let takeovers = &mut self.lock().takeovers;
        let takeover =
            sensor.filter(|_| takeovers.len() < RUN_LIMIT).zip(actor(launcher_pid, queries));
        let is_watched = takeover.is_none();
        takeovers.extend(takeover.map(|(sensor, launcher)| Takeover { launcher, sensor }));
        is_watched
    }

    pub fn is_watched_by_run(&self, agent: Actor, queries: &Queries) -> bool {
        let takeovers = &self.lock().takeovers;
        let parent =
            |child: &Actor| actor(child.ppid, queries).filter(|parent| parent.start <= child.start);
        let is_launcher = |actor: Actor| {
            takeovers
                .iter()
                .any(|run| (run.launcher.pid, run.launcher.start) == (actor.pid, actor.start))
        };
        !takeovers.is_empty()
            && std::iter::successors(parent(&agent), parent).take(DEPTH_LIMIT).any(is_launcher)
    }

    /// Returns whether there were any. The agent of a run whose sensor has died is the daemon's again.
    pub fn forget_ended_runs(&self, queries: &Queries) -> bool {
        let takeovers = &mut self.lock().takeovers;
        takeovers.extract_if(.., |run| queries.inspect(run.sensor.as_fd()).is_none()).count() > 0
    }
}
