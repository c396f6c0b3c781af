//! What the sensor's two processes say to each other.
//!
//! The main process sends `Setup` while it still has its rights. All that it sends later is
//! untrusted: no `Request` can have a process watched or signalled that is not of a session.
//! The one exception is a host with no BPF filesystem, where only `PreviousSession` can say which
//! processes were watched before a restart.

use std::{
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use borsh::{BorshDeserialize, BorshSerialize};
use sensor_common::SessionNumber;
use sensor_host::{console::Level, files::Access, rights::Identity};
use sensor_model::{
    config::Sources,
    event::{Actor, Event, Exec, Explanation, FileId, Link, Start},
    heartbeat::Coverage,
    time::Time,
    verdict::Halt,
};

/// Names a held call.
pub type HeldId = u64;

/// A path, which need not be UTF-8.
#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub struct PathBytes(Vec<u8>);

impl<P: AsRef<Path>> From<&P> for PathBytes {
    fn from(path: &P) -> Self {
        Self(path.as_ref().as_os_str().as_bytes().to_vec())
    }
}

impl PathBytes {
    pub fn to_path(&self) -> PathBuf {
        OsStr::from_bytes(&self.0).into()
    }
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Setup {
    pub sources: Sources,
    /// The sensor's own files, besides its program and those that the settings name.
    pub own_files: Vec<String>,
    /// What the main process may have opened for it, besides the files that the settings name.
    pub option_files: Vec<(PathBytes, Access)>,
    pub task: Task,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub enum Task {
    /// Find agents, and watch them.
    Daemon { config_file: Option<PathBytes>, state_folder: PathBytes, scope: Option<PathBytes> },
    /// Watch the next child of the launcher. `start` has what the launcher knows.
    Run { start: Box<Start>, cwd: PathBytes, state_folder: PathBytes, caller: Identity },
}

/// A session that the daemon before has left.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct PreviousSession {
    pub number: SessionNumber,
    pub start: Start,
    pub processes: Vec<Actor>,
}

/// From the main process. Each one that has a reply names the reply's type.
#[derive(BorshSerialize, BorshDeserialize)]
pub enum Request {
    /// The daemon's first request: attach the probes.
    Start(Vec<PreviousSession>),
    /// Send `Synced` once all that has happened by now has been sent.
    Sync,
    /// Whether each file's opens must survive a flood.
    Prioritise(Vec<(FileId, bool)>),
    /// Those that `FileRequest::ReadSettings` has read last.
    ApplySettings,
    /// Under `run`: the session ends with its last process.
    CommandEnded,
    WakeLauncher(Wake),
    Stop,
    /// `Result<(), String>`. The listener of the command's seccomp filter comes with it.
    Guard,
    /// The judge is at work, though it may be behind.
    Alive,
    /// A held call may go on.
    Allow {
        id: HeldId,
        sends_need_verdict: bool,
        /// These processes of its session may send no datagram from now on.
        without_datagrams: Vec<u32>,
    },
    /// `bool`: whether that call still waited. It fails at its `Release`, or soon after without one.
    Refuse {
        id: HeldId,
        ends_process: bool,
    },
    Release(HeldId),
    /// Under the daemon, in place of `Release`: have that done for the refused call, and release it.
    Explain(HeldId, Explanation),
    /// Put a start-up or permission file back as it was before the session changed it.
    /// `What::Reverted` follows.
    Revert {
        session: SessionNumber,
        path: Arc<str>,
    },
    /// `Result<Option<Halt>, Failure>`: how the session is stopped now.
    Restrain {
        session: SessionNumber,
        halt: Option<Halt>,
        is_guarded: bool,
    },
    /// `Result<(), Failure>`. Only the session's own processes are killed.
    Kill {
        session: SessionNumber,
        pids: Vec<u32>,
    },
    /// `Result<(), Failure>`.
    Continue(SessionNumber),
    /// `Option<Caller>`, for the pidfd that comes with it.
    Inspect,
    /// `bool`: whether the daemon watches that run's agent too. A pidfd of its sensor comes with it.
    AnnounceRun {
        launcher_pid: u32,
        takes_over: bool,
    },
}

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub enum Wake {
    /// Have it look at its command.
    Look,
    /// It has stopped with its command.
    Continue,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Caller {
    pub pid: u32,
    pub is_watched: bool,
}

/// These have a channel of their own, since a disk may hang.
#[derive(BorshSerialize, BorshDeserialize)]
pub enum FileRequest {
    /// `Option<Result<(), Failure>>`, with the file. None where the settings do not name it.
    Open(PathBytes, Access),
    /// `Result<Sources, String>`.
    ReadSettings,
}

/// An `io::Error`.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Failure {
    code: Option<i32>,
    text: String,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { code: error.raw_os_error(), text: error.to_string() }
    }
}

impl From<Failure> for io::Error {
    fn from(Failure { code, text }: Failure) -> Self {
        code.map_or_else(|| Self::other(text), Self::from_raw_os_error)
    }
}

/// From the capture process. Those of one session come in the order of their times.
#[derive(BorshSerialize, BorshDeserialize)]
pub enum Message {
    Event(SessionNumber, Event),
    /// The event is a `What::Held`, which waits for `Allow` or `Refuse`.
    Held {
        session: SessionNumber,
        id: HeldId,
        event: Event,
    },
    Began {
        session: SessionNumber,
        start: Box<Start>,
        time: Time,
        /// Its agent has ended, and only what that started is left.
        lacks_agent: bool,
    },
    /// The channel to the session's workspace helper comes with it.
    Helper(SessionNumber),
    /// A process that was running already.
    Found {
        session: SessionNumber,
        actor: Actor,
        exec: Box<Exec>,
        time: Time,
    },
    /// All of the session's, after the rules have changed.
    Links(SessionNumber, Vec<Link>),
    /// Each second, after each session's own tick.
    Tick(Box<Status>),
    Synced(Box<Status>),
    /// The probes are attached. Nothing comes before this but the log.
    Attached {
        own_files: Vec<String>,
    },
    /// All that was running at the start has been found.
    Ready(Box<Status>),
    /// With what has failed, if anything.
    SettingsApplied(Box<Status>, Option<String>),
    /// The capture process has had a signal to end.
    Terminated,
    /// The last message. Requests are still served.
    Stopped(Box<Status>),
    Failed(String),
    Log(Level, String),
}

#[derive(Clone, Default, BorshSerialize, BorshDeserialize)]
pub struct Status {
    /// The time up to which all records have been handled.
    pub reached: Time,
    pub coverage: Coverage,
    pub lost_in_rings: u64,
    pub lost_in_queue: u64,
    pub queued_bytes: usize,
    pub refused_sessions: u64,
    pub tables: Vec<TableFill>,
    pub problems: Vec<String>,
}

/// How full one of the kernel's tables is.
#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub struct TableFill {
    pub name: String,
    pub used: usize,
    pub capacity: u32,
}
