//! Starting a session's workspace helper, and holding its agent until the checkpoint exists.

use std::{
    ffi::OsStr,
    fs, io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::MetadataExt, process::CommandExt},
    },
    process::{Child, Command, Stdio},
    sync::mpsc::{Sender, channel},
    thread,
    time::Duration,
};

use caps::{CapSet, Capability};
use nix::{
    poll::PollTimeout,
    sys::ptrace::{self, Options},
    unistd::Pid,
};
use sensor_host::{channel::Channel, console, rights};
use sensor_model::{assignment::Assignment, event::Start, text};

/// The hidden subcommand that calls `sensor_workspace::helper::serve`.
const SUBCOMMAND: &str = "internal-workspace";
/// With these the helper enters the checkpoints' folder, and takes the session's user. It keeps the
/// last only where that is root.
const CAPABILITIES: [Capability; 3] =
    [Capability::CAP_SETUID, Capability::CAP_SETGID, Capability::CAP_DAC_READ_SEARCH];
const HELD_LIMIT: usize = 1024;

/// Keeps a process and its descendants from running, until it and all its clones are dropped.
///
/// It uses ptrace, since a shell would take a stopped agent for a suspended job, and since the kernel
/// lets go by itself if the sensor dies.
#[derive(Clone)]
pub struct Hold {
    _release: Sender<()>,
}

impl Hold {
    /// A process that something else traces cannot be held, and runs on.
    pub fn begin(pid: u32, limit: Duration) -> Option<Self> {
        let (release, released) = channel();
        let hold = move || {
            pause_tree(pid);
            // The thread's end lets them go.
            let _ = released.recv_timeout(limit);
        };
        thread::Builder::new().name("hold".into()).spawn(hold).ok()?;
        Some(Self { _release: release })
    }
}

fn pause_tree(root: u32) {
    let (mut processes, mut held) = (vec![root.to_string()], 0);
    while let Some(process) = processes.pop().filter(|_| held < HELD_LIMIT) {
        for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten()
        {
            let Some(id) = thread.file_name().to_str().and_then(|id| id.parse().ok()) else {
                continue;
            };
            let id = Pid::from_raw(id);
            held += 1;
            // It may have ended.
            let _ = ptrace::seize(id, Options::empty()).and_then(|()| ptrace::interrupt(id));
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            processes.extend(children.split_whitespace().map(String::from));
        }
    }
}

/// A helper that has yet to be given its assignment.
pub struct Helper {
    child: Child,
    setup: Channel,
}

impl Helper {
    /// It inherits the rights that this thread has now, and its seccomp filter.
    pub fn spawn(start: &Start) -> io::Result<Self> {
        for capability in
            CAPABILITIES.into_iter().filter(|capability| rights::has_capability(*capability))
        {
            // Root's program gets them anyway. Otherwise the helper says what it lacks.
            let _ = caps::raise(None, CapSet::Inheritable, capability)
                .and_then(|()| caps::raise(None, CapSet::Ambient, capability));
        }
        let (setup, stdin) = Channel::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("agent-sensor").arg(SUBCOMMAND).env_clear();
        // Git's own settings say which files are ignored.
        command.envs(start.homes.last().map(|home| ("HOME", home)));
        let child = command.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        caps::clear(None, CapSet::Inheritable).map_err(io::Error::other)?;
        Ok(Self { child: child?, setup })
    }

    /// `channel` leads to the main process.
    pub fn assign(&self, assignment: &Assignment, channel: OwnedFd) -> io::Result<()> {
        self.setup.send(assignment, &[channel.as_fd()])
    }

    /// Returns whether the checkpoint was taken, or given up, within the limit.
    pub fn await_checkpoint(&self, limit: Duration) -> bool {
        self.setup.is_ready_within(limit.try_into().unwrap_or(PollTimeout::MAX))
    }

    /// Waits for it to end.
    pub fn reap(mut self) {
        // The main process says so where it has ended too early.
        let _ = self.child.wait();
    }
}

/// The device and the inode of the workspace, as that process sees it.
pub fn identity_in(pid: u32, start: &Start) -> Option<(u64, u64)> {
    let seen = text::to_bytes(&format!("/proc/{pid}/root{}", start.workspace()?));
    match fs::metadata(OsStr::from_bytes(&seen)) {
        Ok(status) => Some((status.dev(), status.ino())),
        // It has ended. A container's workspace must not be taken for the host's.
        Err(_) => start.container.as_ref().map(|_| (0, 0)),
    }
}

pub fn say_late(start: &Start) {
    console::say(format_args!(
        "the checkpoint of session {} is taking long, so its agent goes on beside it. Raise `hold` under [checkpoints]",
        text::short_id(&start.session_id)
    ));
}
