//! The capture process, as the main process sees it.

use std::{
    collections::HashSet,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail};
use borsh::BorshDeserialize;
use sensor_common::SessionNumber;
use sensor_host::{
    channel::Channel,
    console::{self, LogEntry},
    files,
};
use sensor_model::{config::Sources, verdict::Halt};

use crate::protocol::{Caller, Failure, FileRequest, HeldId, Message, Request, Setup};

/// The hidden subcommand that calls `process::serve`.
const SUBCOMMAND: &str = "internal-capture";
/// Detaching hooks takes a while. A process with a thread in a hung filesystem never ends.
const ENDING_WAIT: Duration = Duration::from_secs(10);

/// Dropping it ends that process, and with it the watching.
pub struct CaptureProcess {
    child: Child,
    messages: Channel,
    pub requests: Requests,
    pub files: FileRequests,
}

impl CaptureProcess {
    /// It inherits this process's rights, and holds `lock` for as long as its probes are attached.
    /// From now on it opens the files that are closed to this process.
    pub fn start(setup: &Setup, lock: Option<BorrowedFd>) -> anyhow::Result<Self> {
        let start = || {
            let ((requests, stdin), (messages, their_messages), (files, their_files)) =
                (Channel::pair()?, Channel::pair()?, Channel::pair()?);
            // After an upgrade, the program's path leads to another release.
            let mut command = Command::new("/proc/self/exe");
            command.arg0("agent-sensor").arg(SUBCOMMAND);
            let child = command.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            drop(command);
            let theirs = [their_messages.as_fd(), their_files.as_fd()];
            requests.send(setup, &theirs.into_iter().chain(lock).collect::<Vec<_>>())?;
            let (requests, files) =
                (Requests(requests.into()), FileRequests(Arc::new(files.into())));
            io::Result::Ok(Self { child, messages, requests, files })
        };
        let process = start().context("cannot start the capture process")?;
        let asker = process.files.clone();
        files::set_delegate(Box::new(move |path, access| {
            let (answer, mut opened): (Option<Result<(), Failure>>, _) =
                asker.ask(&FileRequest::Open((&path).into(), access)).ok()?;
            answer?.map_or_else(
                |failure| Some(Err(failure.into())),
                |()| Some(Ok(opened.pop()?.into())),
            )
        }));
        Ok(process)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// For a `run`, which has no use for what that message says. It fails as the probes have.
    pub fn await_attached(&self) -> anyhow::Result<()> {
        let mut batch = MessageBatch::default();
        loop {
            self.receive(&mut batch)?;
            for message in &mut batch {
                match message? {
                    Message::Attached { .. } => return Ok(()),
                    Message::Failed(reason) => bail!(reason),
                    Message::Log(level, text) => console::log(LogEntry::plain(level, text)),
                    _ => {
                        bail!("the capture process has sent a message before its start. Report it")
                    }
                }
            }
        }
    }

    /// Waits for the next batch, and replaces `batch` with it.
    pub fn receive(&self, batch: &mut MessageBatch) -> anyhow::Result<()> {
        batch.read = 0;
        let received = self.messages.receive_bytes(&mut batch.bytes);
        received.map(|mut descriptors| batch.descriptor = descriptors.pop()).map_err(|_| {
            batch.bytes.clear();
            anyhow!("the capture process has died. Look in the kernel's log for what stopped it")
        })
    }
}

/// It is readable where `receive` would not wait.
impl AsFd for CaptureProcess {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.messages.as_fd()
    }
}

impl Drop for CaptureProcess {
    fn drop(&mut self) {
        self.requests.0.shut_down();
        self.messages.shut_down();
        let deadline = Instant::now() + ENDING_WAIT;
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Messages as they have arrived. Each is decoded only as it is handled.
#[derive(Default)]
pub struct MessageBatch {
    bytes: Vec<u8>,
    read: usize,
    /// A message that brings one is alone in its batch.
    pub descriptor: Option<OwnedFd>,
}

impl Iterator for MessageBatch {
    type Item = io::Result<Message>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut rest = self.bytes.get(self.read..).filter(|rest| !rest.is_empty())?;
        let message = Message::deserialize(&mut rest);
        self.read = self.bytes.len() - if message.is_ok() { rest.len() } else { 0 };
        Some(message)
    }
}

/// For one thread only. The thread that answers looks at no user's filesystem.
#[derive(Clone)]
pub struct Requests(Arc<Channel>);

impl Requests {
    /// For those that have no answer. The end of the messages shows that the process has gone.
    pub fn send(&self, request: &Request) {
        let _ = self.0.send(request, &[]);
    }

    fn ask<T: BorshDeserialize>(&self, request: &Request, pidfd: &[BorrowedFd]) -> io::Result<T> {
        let answer = self.0.send(request, pidfd).and_then(|()| self.0.receive());
        answer.map(|(answer, _)| answer).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn attempt<T: BorshDeserialize>(&self, request: &Request) -> io::Result<T> {
        Ok(self.ask::<Result<T, Failure>>(request, &[])??)
    }

    /// None where that process has ended, or cannot be seen.
    pub fn inspect(&self, pidfd: BorrowedFd) -> Option<Caller> {
        self.ask(&Request::Inspect, &[pidfd]).ok()?
    }

    /// Has the calls of this seccomp listener served.
    pub fn guard(&self, listener: BorrowedFd) -> Result<(), String> {
        self.ask(&Request::Guard, &[listener]).map_err(|_| "the capture process has gone")?
    }

    /// Returns whether the call still waited, and so is refused.
    pub fn refuse(&self, id: HeldId, ends_process: bool) -> bool {
        self.ask(&Request::Refuse { id, ends_process }, &[]).unwrap_or(false)
    }

    /// Returns whether the daemon watches that run's agent too.
    pub fn announce_run(&self, launcher_pid: u32, takes_over: bool, sensor: BorrowedFd) -> bool {
        self.ask(&Request::AnnounceRun { launcher_pid, takes_over }, &[sensor]).unwrap_or(false)
    }
}

/// Stops sessions, and lets them go on. It fails with `BrokenPipe` where the capture process has gone.
pub struct StopperClient {
    requests: Requests,
    guarded: HashSet<SessionNumber>,
    halted: HashSet<SessionNumber>,
}

impl StopperClient {
    pub fn new(requests: Requests) -> Self {
        Self { requests, guarded: HashSet::new(), halted: HashSet::new() }
    }

    /// Returns how it is stopped now: the probes may have turned a freeze into a kill. A guarded
    /// session has the sensor and BPF out of its reach.
    pub fn restrain(
        &mut self,
        session: SessionNumber,
        halt: Option<Halt>,
        is_guarded: bool,
    ) -> io::Result<Option<Halt>> {
        let was_restrained = self.guarded.remove(&session) | self.halted.remove(&session);
        self.guarded.extend(is_guarded.then_some(session));
        self.halted.extend(halt.map(|_| session));
        if !was_restrained && !is_guarded && halt.is_none() {
            return Ok(None);
        }
        self.requests.attempt(&Request::Restrain { session, halt, is_guarded })
    }

    pub fn kill(&self, session: SessionNumber, pids: Vec<u32>) -> io::Result<()> {
        self.requests.attempt(&Request::Kill { session, pids })
    }

    pub fn wake(&self, session: SessionNumber) -> io::Result<()> {
        self.requests.attempt(&Request::Continue(session))
    }

    pub fn is_idle(&self) -> bool {
        self.halted.is_empty()
    }
}

/// For any thread but the one that judges.
#[derive(Clone)]
pub struct FileRequests(Arc<Mutex<Channel>>);

impl FileRequests {
    fn ask<T: BorshDeserialize>(&self, request: &FileRequest) -> io::Result<(T, Vec<OwnedFd>)> {
        let channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(request, &[]).and_then(|()| channel.receive())
    }

    /// The capture process reads them itself, since it takes no settings from this one.
    pub fn read_settings(&self) -> anyhow::Result<Sources> {
        let (sources, _): (Result<Sources, String>, _) =
            self.ask(&FileRequest::ReadSettings).context("the capture process has gone")?;
        sources.map_err(anyhow::Error::msg)
    }
}
