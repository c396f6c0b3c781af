//! The launcher's part in refusing: starting the command under its filter, telling it why a call
//! fails, and shutting its sockets down.

use std::{
    fs::{self, File},
    io::{self, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    process::Child,
    sync::mpsc::channel,
    thread,
};

use anyhow::{Context, anyhow, bail};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::prctl,
};
use sensor_capture::guard::{install_filter, standby};
use sensor_host::{console, pidfd};
use sensor_model::config::{Config, Mode};

use super::channel::{Channel, FromLauncher, FromSensor};
use crate::event_loop::Reason;

pub struct Guarding {
    mode: Mode,
    fails_closed: bool,
    /// The command's user.
    uid: u32,
    listener: Option<OwnedFd>,
}

impl Guarding {
    pub fn new(config: &Config, agent: &str, uid: u32) -> Self {
        Self {
            mode: config.mode_of(agent),
            fails_closed: config.guard.fail_closed,
            uid,
            listener: None,
        }
    }

    /// Has `spawn` start the command, under the filter where the mode refuses.
    pub fn start(
        &mut self,
        sensor: &Channel,
        spawn: impl FnOnce() -> io::Result<Child> + Send,
    ) -> anyhow::Result<io::Result<Child>> {
        if !self.mode.refuses() {
            return Ok(spawn());
        }
        let ((sender, installed), (go, may_go)) = (channel(), channel::<()>());
        // A thread of its own takes the filter, which would otherwise hold the very message that
        // hands its listener over.
        let start = move || {
            sender.send(install_filter()).ok()?;
            may_go.recv().ok().map(|()| spawn())
        };
        thread::scope(|scope| {
            let starter = thread::Builder::new().spawn_scoped(scope, start)?;
            match installed.recv()? {
                Ok(listener) => self.hand_over(listener, sensor)?,
                Err(error) => self.go_without(&error)?,
            }
            { go }.send(())?;
            let started =
                starter.join().ok().flatten().context("the command's thread has failed")?;
            // Or the command could take the listener from here, and answer its own calls.
            prctl::set_dumpable(false)?;
            Ok(started)
        })
    }

    fn hand_over(&mut self, listener: OwnedFd, sensor: &Channel) -> anyhow::Result<()> {
        // Where the sensor has gone, the missing answer says so.
        let _ = sensor.send(&FromLauncher::Guard, &[listener.as_fd()]);
        self.listener = Some(listener);
        match sensor.receive() {
            Some(FromSensor::Guarding(result)) => result.map_err(|reason| anyhow!(reason)),
            _ => bail!(
                "the sensor ended before it was guarding. Look in the kernel's log for what stopped it"
            ),
        }
    }

    fn go_without(&self, error: &io::Error) -> anyhow::Result<()> {
        let cause = match error.kind() {
            io::ErrorKind::ResourceBusy => {
                "another program already holds this process's calls".into()
            }
            _ => format!("the kernel refuses a seccomp filter with a listener ({error})"),
        };
        if self.mode == Mode::Guard {
            bail!(
                "nothing can be refused here: {cause}. Start it outside any sandbox or guarded `run`, or use the mode `alert`"
            );
        }
        console::say(format_args!(
            "an alert stops the session, but nothing is refused first: {cause}"
        ));
        Ok(())
    }

    /// For when the sensor has gone, and the command runs on.
    pub fn stand_by(&mut self) {
        if let Some(listener) = self.listener.take() {
            let fails_closed = self.fails_closed;
            // Without this thread, the standby process is still there.
            let _ = thread::Builder::new()
                .spawn(move || standby::answer_if_standby_dies(listener, fails_closed));
        }
    }

    /// The launcher does this because it has its caller's rights over the command, and the sensor may
    /// take no descriptor.
    pub fn carry_out(&self, reason: &Reason) {
        self.tell(reason);
        if !reason.peers.is_empty() {
            reason.processes.iter().for_each(|pid| drop(shut_down_sockets(*pid, &reason.peers)));
        }
    }

    /// Writes the line where the refused command's output goes.
    fn tell(&self, Reason { line, outputs, processes, .. }: &Reason) {
        let processes = processes.iter().filter_map(|pid| pidfd::open(*pid));
        let copies = processes
            .flat_map(|process| [2, 1].map(|number| pidfd::copy_descriptor(&process, number)));
        let files: Vec<File> = copies.flatten().map(File::from).collect();
        let is_output = |file: &File, inode: u64| {
            // Root must not write to a file on the command's behalf that is not the command's own.
            file.metadata().is_ok_and(|status| {
                status.ino() == inode && (!status.is_file() || status.uid() == self.uid)
            })
        };
        let output =
            outputs.iter().find_map(|inode| files.iter().find(|file| is_output(file, *inode)));
        let has_room = |file: &&File| {
            poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)
        };
        if let Some(mut output) = output.filter(has_room) {
            // Its reader may have gone.
            let _ = output.write(line.as_bytes());
        }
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
