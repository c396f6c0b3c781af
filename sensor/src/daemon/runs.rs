//! Keeping the daemon and a `run` from both alerting for one agent.
//!
//! Root's `run` on the daemon's state folder takes the agent over. Any other must not be able to
//! turn the daemon away, so there the daemon watches too, and the `run` leaves the receivers to it.

use std::os::fd::{AsFd, OwnedFd};

use sensor_capture::procfs;
use sensor_model::{config::Config, event::Actor, json};
use serde::{Deserialize, Serialize};

use super::sessions::Sessions;

const RUN_LIMIT: usize = 1024;
/// An agent lies no further beneath the launcher.
const DEPTH_LIMIT: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct Announcement {
    pub launcher_pid: u32,
    pub agent: String,
    pub takes_over: bool,
    pub receivers: Receivers,
}

/// Hashes, since an address can hold a login.
#[derive(Clone, Serialize, Deserialize)]
pub struct Receivers {
    nats: String,
    webhook: String,
}

/// Which of a run's receivers will get this agent's records from the daemon.
#[derive(Default, Serialize, Deserialize)]
pub struct Overlap {
    pub is_watched_twice: bool,
    pub nats: bool,
    pub webhook: bool,
}

/// A `run` that has taken its agent over.
pub struct Takeover {
    launcher: Actor,
    sensor: OwnedFd,
}

impl Receivers {
    pub fn of(config: &Config) -> Self {
        let hash = |bytes: Vec<u8>| blake3::hash(&bytes).to_hex().to_string();
        Self {
            nats: hash(json::to_bytes(&config.nats.url)),
            webhook: hash(json::to_bytes(&(&config.webhook.url, &config.webhook.url_file))),
        }
    }
}

impl Sessions {
    fn actor(&self, pid: u32) -> Option<Actor> {
        Some(Actor::from(&self.capture.probes.inspect(procfs::open(pid)?.as_fd())?))
    }

    /// `sensor` is a pidfd of the run's sensor, which has asked as root.
    pub fn register_run(&mut self, run: &Announcement, sensor: OwnedFd) -> Overlap {
        let cgroup = procfs::origin(run.launcher_pid).cgroup;
        if self.describer.scope.as_ref().is_some_and(|scope| !scope.holds(&cgroup)) {
            return Overlap::default();
        }
        let may_take_over = run.takes_over && self.takeovers.len() < RUN_LIMIT;
        if let Some(launcher) = self.actor(run.launcher_pid).filter(|_| may_take_over) {
            self.takeovers.push(Takeover { launcher, sensor });
            return Overlap::default();
        }
        let config = &self.engine.config;
        let (is_known, own) = (config.profile(&run.agent).is_some(), Receivers::of(config));
        Overlap {
            is_watched_twice: is_known,
            nats: is_known && own.nats == run.receivers.nats,
            webhook: is_known && own.webhook == run.receivers.webhook,
        }
    }

    pub fn is_watched_by_run(&self, agent: Actor) -> bool {
        let parent =
            |child: &Actor| self.actor(child.ppid).filter(|parent| parent.start <= child.start);
        let is_launcher = |actor: Actor| {
            self.takeovers
                .iter()
                .any(|run| (run.launcher.pid, run.launcher.start) == (actor.pid, actor.start))
        };
        !self.takeovers.is_empty()
            && std::iter::successors(parent(&agent), parent).take(DEPTH_LIMIT).any(is_launcher)
    }

    /// The agent of a run whose sensor has died is the daemon's again.
    pub fn forget_ended_runs(&mut self) {
        let (probes, before) = (&self.capture.probes, self.takeovers.len());
        self.takeovers.retain(|run| probes.inspect(run.sensor.as_fd()).is_some());
        self.needs_sweep |= self.takeovers.len() < before;
    }
}
