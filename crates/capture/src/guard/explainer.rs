//! Telling an agent why its call fails, and shutting its sockets down.
//!
//! Both take the agent's descriptors, which the capture process denies itself. Under `run` the
//! launcher does it, and under the daemon a process of its own, the explainer.

use std::{
    fs::{self, File},
    io::{self, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    os::{
        fd::AsFd,
        unix::{fs::MetadataExt, process::CommandExt},
    },
    process::{Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
    thread,
};

use anyhow::Context;
use caps::Capability;
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        prctl,
        signal::{SigSet, Signal},
    },
};
use sensor_host::{channel::Channel, pidfd, rights, seccomp};
use sensor_model::event::Explanation;

use crate::protocol::HeldId;

/// The hidden subcommand that calls `serve`.
const SUBCOMMAND: &str = "internal-explainer";
/// An output may be a file on a filesystem that hangs.
const THREAD_LIMIT: usize = 32;

/// The capture process's end of the channel to the explainer.
pub struct Explainer(Channel);

impl Explainer {
    /// It inherits this process's rights, so this must come before its seccomp filter.
    pub fn spawn() -> io::Result<Self> {
        let (channel, stdin) = Channel::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("agent-sensor").arg(SUBCOMMAND).env_clear();
        command.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().map(|_| Self(channel))
    }

    /// Does not wait. Returns whether there was room.
    pub(super) fn send(&self, id: HeldId, explanation: &Explanation, uid: u32) -> bool {
        has_room(&self.0) && self.0.send(&(id, explanation, uid), &[]).is_ok()
    }

    /// Waits for the next one that it has carried out. None once it has ended.
    pub(super) fn next_done(&self) -> Option<HeldId> {
        self.0.receive().ok().map(|(id, _)| id)
    }
}

/// Its standard input leads to the capture process.
pub fn serve() -> anyhow::Result<()> {
    let capture = Channel::from_parent()?;
    capture.peer().context("only the sensor itself runs this")?;
    prctl::set_name(c"agent-sensor")?;
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    rights::keep_capabilities(&[Capability::CAP_SYS_PTRACE])?;
    seccomp::deny_all_but_taking_descriptors()?;
    let replies = Arc::new(Mutex::new(Channel::from_parent()?));
    while let Ok(((id, explanation, uid), _)) = capture.receive::<(HeldId, Explanation, u32)>() {
        let replies = replies.clone();
        if Arc::strong_count(&replies) <= THREAD_LIMIT {
            // With no reply, the call fails a little later.
            let _ = thread::Builder::new().spawn(move || {
                carry_out(&explanation, uid);
                replies.lock().unwrap_or_else(PoisonError::into_inner).send(&id, &[])
            });
        }
    }
    Ok(())
}

/// `uid` is the session's user.
pub fn carry_out(explanation: &Explanation, uid: u32) {
    let Explanation { peers, processes, .. } = explanation;
    write_line(explanation, uid);
    if !peers.is_empty() {
        processes.iter().for_each(|pid| drop(shut_down_sockets(*pid, peers)));
    }
}

fn has_room(file: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)
}

/// Writes it where the refused command's output goes.
fn write_line(Explanation { line, outputs, processes, .. }: &Explanation, uid: u32) {
    let processes = processes.iter().filter_map(|pid| pidfd::open(*pid));
    let copies =
        processes.flat_map(|process| [2, 1].map(|number| pidfd::copy_descriptor(&process, number)));
    let files: Vec<File> = copies.flatten().map(File::from).collect();
    let is_output = |file: &File, inode: u64| {
        // Root must not write to a file on the command's behalf that is not the command's own.
        file.metadata()
            .is_ok_and(|status| status.ino() == inode && (!status.is_file() || status.uid() == uid))
    };
    let output = outputs.iter().find_map(|inode| files.iter().find(|file| is_output(file, *inode)));
    if let Some(mut output) = output.filter(has_room) {
        // Its reader may have gone.
        let _ = output.write(line.as_bytes());
    }
}

/// What they have queued is from before the refused read, and so holds nothing of it.
fn shut_down_sockets(pid: u32, peers: &[SocketAddr]) -> io::Result<()> {
    let process = pidfd::open(pid).ok_or(io::ErrorKind::NotFound)?;
    let numbers = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    let numbers = numbers.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // Both calls work on any kind of socket, and fail on all else.
    for socket in
        numbers.flat_map(|number| pidfd::copy_descriptor(&process, number)).map(TcpStream::from)
    {
        let peer =
            socket.peer_addr().map(|peer| SocketAddr::new(peer.ip().to_canonical(), peer.port()));
        if peer.is_ok_and(|peer| peers.contains(&peer)) {
            // Its peer may have closed it.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
    Ok(())
}
