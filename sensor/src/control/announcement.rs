//! Keeping the daemon and a `run` from both alerting for one agent.
//!
//! Root's `run` on the daemon's state folder takes the agent over. Any other must not be able to
//! turn the daemon away, so there the daemon watches too, and the `run` leaves the receivers to it.

use sensor_model::{config::Config, json};
use serde::{Deserialize, Serialize};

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

impl Receivers {
    pub fn of(config: &Config) -> Self {
        let hash = |bytes: Vec<u8>| blake3::hash(&bytes).to_hex().to_string();
        Self {
            nats: hash(json::to_bytes(&config.nats.url)),
            webhook: hash(json::to_bytes(&(&config.webhook.url, &config.webhook.url_file))),
        }
    }
}

impl Announcement {
    /// `config` is the daemon's, and `is_in_reach` whether it sees what that launcher starts.
    pub fn overlap(&self, config: &Config, is_in_reach: bool) -> Overlap {
        let (is_watched_twice, own) =
            (is_in_reach && config.profile(&self.agent).is_some(), Receivers::of(config));
        Overlap {
            is_watched_twice,
            nats: is_watched_twice && own.nats == self.receivers.nats,
            webhook: is_watched_twice && own.webhook == self.receivers.webhook,
        }
    }
}
