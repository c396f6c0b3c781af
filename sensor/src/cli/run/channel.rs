//! What the launcher and the sensor say to each other, over a Unix socket.

use std::{
    ffi::OsString,
    io,
    ops::Deref,
    os::fd::{BorrowedFd, OwnedFd},
};

use sensor_capture::protocol::HeldId;
use sensor_host::{channel, hints::Hints};
use sensor_model::event::Explanation;
use sensor_model::{config::Sources, json, verdict::Severity};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    cli::{options::OutputKind, overrides::Overrides},
    engine::seeds::Seeds,
};

/// Each also counts in lower case.
pub const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
/// The launcher's first message. Standard error and the files of `outputs` come with it.
#[derive(Default, Serialize, Deserialize)]
pub struct RunRequest {
    pub sources: Sources,
    pub agent: String,
    pub user: String,
    pub uid: u32,
    pub homes: Vec<String>,
    pub cwd: OsString,
    pub state_folder: OsString,
    pub outputs: Vec<(OutputKind, String)>,
    /// Those of the sensor's files that the caller has chosen.
    pub own_files: Vec<String>,
    pub overrides: Overrides,
    pub seeds: Seeds,
    pub learn: bool,
    pub colour: bool,
    pub fail_on: Option<Severity>,
    pub hints: Hints,
    /// The caller's variables that name proxies, which sudo does not pass on.
    pub proxies: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub enum FromLauncher {
    NotStarted,
    /// The listener of the command's seccomp filter comes with it.
    Guard,
    /// The answer to `Refused`.
    Told(HeldId),
    /// The command has stopped, and the terminal is free.
    Stopping,
    Exited,
}

#[derive(Serialize, Deserialize)]
pub enum FromSensor {
    Watching,
    Failed(String),
    /// The summary of an alert that cannot be printed yet.
    Notice(String),
    /// The answer to `Guard`.
    Guarding(Result<(), String>),
    Refused(HeldId, Explanation),
    /// The answer to `Stopping`.
    Shown,
    Finished(Verdict),
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    /// The worst alert that was not in shadow mode.
    pub worst: Option<Severity>,
    /// Whether all of the session has ended.
    pub is_final: bool,
    /// Whether the sensor goes on watching what is left.
    pub sensor_stays: bool,
}

/// Each message is JSON.
pub struct Channel(channel::Channel);

impl Channel {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self(channel::Channel::new(socket))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        self.0.send_bytes(&json::to_bytes(message), descriptors)
    }

    /// None where the other end has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        self.receive_with_descriptors().map(|(message, _)| message)
    }

    pub fn receive_with_descriptors<T: DeserializeOwned>(&self) -> Option<(T, Vec<OwnedFd>)> {
        let mut bytes = Vec::new();
        let descriptors = self.0.receive_bytes(&mut bytes).ok()?;
        Some((serde_json::from_slice(&bytes).ok()?, descriptors))
    }
}

impl Deref for Channel {
    type Target = channel::Channel;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
