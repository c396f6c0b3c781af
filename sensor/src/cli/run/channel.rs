//! What the launcher and the sensor say to each other, over a Unix socket.

use std::{
    ffi::OsString,
    io::{self, BufRead, BufReader, ErrorKind, IoSlice, IoSliceMut, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, UnixCredentials, sockopt},
};
use sensor_host::hints::Hints;
use sensor_model::{config::Sources, verdict::Severity};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    cli::{options::OutputKind, overrides::Overrides},
    engine::seeds::Seeds,
};

/// Each also counts in lower case.
pub const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
const MESSAGE_LIMIT: u64 = 64 << 20;
/// Standard error and the four output files.
const DESCRIPTOR_LIMIT: usize = 6;

/// The launcher's first message. Standard error and the files of `outputs` come before it.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub sources: Sources,
    pub agent: String,
    pub user: String,
    pub uid: u32,
    pub homes: Vec<String>,
    pub cwd: OsString,
    pub state_folder: OsString,
    pub outputs: Vec<(OutputKind, String)>,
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

pub struct Channel(BufReader<UnixStream>);

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// Who is at the other end, on the kernel's word.
    pub fn peer(&self) -> io::Result<UnixCredentials> {
        Ok(socket::getsockopt(self.0.get_ref(), sockopt::PeerCredentials)?)
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.get_mut().write_all(&sensor_model::json::to_line(message))
    }

    /// None where the other end has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut line = Vec::new();
        (&mut self.0).take(MESSAGE_LIMIT).read_until(b'\n', &mut line).ok()?;
        serde_json::from_slice(&line).ok()
    }

    /// Whether `receive` would return at once.
    pub fn is_ready(&self) -> bool {
        self.is_ready_within(PollTimeout::ZERO)
    }

    pub fn is_ready_within(&self, limit: PollTimeout) -> bool {
        let mut source = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        !self.0.buffer().is_empty() || poll(&mut source, limit).is_ok_and(|ready| ready > 0)
    }

    pub fn send_descriptors(&self, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let numbers: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&numbers)];
        socket::sendmsg::<()>(
            self.as_fd().as_raw_fd(),
            &[IoSlice::new(b"\n")],
            &rights,
            MsgFlags::empty(),
            None,
        )?;
        Ok(())
    }

    /// Must come before any `receive`, which would read past them.
    #[expect(unsafe_code, reason = "received descriptors arrive as plain numbers")]
    pub fn receive_descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; DESCRIPTOR_LIMIT]));
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let message = socket::recvmsg::<()>(
            self.as_fd().as_raw_fd(),
            &mut buffers,
            Some(&mut space),
            MsgFlags::MSG_CMSG_CLOEXEC,
        )?;
        match message.cmsgs()?.next() {
            Some(ControlMessageOwned::ScmRights(numbers)) => {
                // SAFETY: the kernel has just made these descriptors, and nothing else owns them.
                Ok(numbers
                    .into_iter()
                    .map(|number| unsafe { OwnedFd::from_raw_fd(number) })
                    .collect())
            }
            _ => Err(ErrorKind::UnexpectedEof.into()),
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}
