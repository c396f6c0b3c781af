//! What the sensor of a `run` says to its terminal and to its launcher. A thread of its own does
//! that, since either may be stopped. Messages wait while a full-screen program has the terminal.

use std::{
    fs::File,
    io::{self, IsTerminal},
    mem,
    os::fd::AsFd,
    sync::{
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{Receiver, RecvTimeoutError, Sender, channel},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use sensor_host::console::{self, LogEntry};
use sensor_model::text::counted;

use super::{
    channel::{Channel, FromSensor},
    terminal::is_taken_over,
};

const HELD_BYTES: usize = 256 << 10;
/// The launcher may be stopped, and must not be sent more than its socket holds.
const NOTICE_LIMIT: usize = 32;
/// How often it looks whether the terminal is free again.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// The size of the messages that are not shown yet, and how many more found no room.
static BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

enum Step {
    Write(LogEntry),
    Tell(FromSensor),
    /// The launcher leaves with this, while the sensor stays.
    Dismiss(FromSensor),
    Finish(FromSensor),
}

pub struct Screen {
    steps: Sender<Step>,
    writer: Option<Writer>,
    thread: Option<JoinHandle<()>>,
}

struct Writer {
    steps: Receiver<Step>,
    launcher: Channel,
    held: String,
    notices: usize,
}

impl Screen {
    /// From now on all messages wait here, until `start_writing`.
    pub fn take_console(launcher: Channel) -> Self {
        let (steps, receiver) = channel();
        let sink = steps.clone();
        console::divert(move |entry| {
            if BYTES.load(Relaxed) < HELD_BYTES {
                BYTES.fetch_add(entry.text.len() + 1, Relaxed);
                // After the last step there is nobody to tell.
                let _ = sink.send(Step::Write(entry));
            } else {
                DROPPED.fetch_add(1, Relaxed);
            }
        });
        let writer = Writer { steps: receiver, launcher, held: String::new(), notices: 0 };
        Self { steps, writer: Some(writer), thread: None }
    }

    /// This starts a thread, and so must wait until the process has given up its rights.
    pub fn start_writing(&mut self) -> io::Result<()> {
        if let Some(writer) = self.writer.take() {
            self.thread =
                Some(thread::Builder::new().name("screen".into()).spawn(|| writer.run())?);
        }
        Ok(())
    }

    /// After what is held has been shown, where the terminal is free.
    pub fn tell(&self, message: FromSensor) {
        drop(self.steps.send(Step::Tell(message)));
    }

    /// Shows what is held, whoever has the terminal, and lets the launcher go.
    pub fn dismiss(&self, message: FromSensor) {
        drop(self.steps.send(Step::Dismiss(message)));
    }

    /// Returns once all has been said.
    pub fn finish(self, message: FromSensor) {
        drop(self.steps.send(Step::Finish(message)));
        self.writer.into_iter().for_each(Writer::run);
        // Panics abort, so there is no failure to hear of.
        self.thread.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Writer {
    /// The launcher may have gone at any time. The session is seen to its end without it.
    fn run(mut self) {
        loop {
            let step = match self.held.is_empty() {
                true => self.steps.recv().map_err(RecvTimeoutError::from),
                false => self.steps.recv_timeout(LOOK_INTERVAL),
            };
            match step {
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => self.show_if_free(),
                Ok(Step::Write(entry)) => self.write(entry),
                Ok(Step::Tell(message)) => {
                    self.show_if_free();
                    let _ = self.launcher.send(&message, &[]);
                }
                Ok(Step::Dismiss(message)) => {
                    self.show();
                    // Where that fails, a caller who reads the pipe waits for the session's end.
                    let _ = let_go_of_pipe();
                    let _ = self.launcher.send(&message, &[]);
                }
                Ok(Step::Finish(message)) => {
                    // A launcher that still waits has had its terminal back. Otherwise that may be
                    // another program's.
                    if self.launcher.is_ready() {
                        self.show_if_free();
                    } else {
                        self.show();
                    }
                    return drop(self.launcher.send(&message, &[]));
                }
            }
        }
    }

    fn write(&mut self, entry: LogEntry) {
        self.held.extend([&entry.text, "\n"]);
        if !is_taken_over(io::stderr()) {
            return self.show();
        }
        if let Some((_, summary)) = entry.fields.into_iter().find(|(name, _)| *name == "SUMMARY") {
            // The bell moves no cursor.
            console::write_block("\x07");
            if self.notices < NOTICE_LIMIT {
                self.notices += 1;
                let _ = self.launcher.send(&FromSensor::Notice(summary), &[]);
            }
        }
    }

    fn show(&mut self) {
        let (mut text, dropped) = (mem::take(&mut self.held), DROPPED.swap(0, Relaxed));
        BYTES.fetch_sub(text.len(), Relaxed);
        if dropped > 0 {
            text += &format!("agent-sensor: {} left out here\n", counted(dropped, "message"));
        }
        console::write_block(&text);
    }

    fn show_if_free(&mut self) {
        if !self.held.is_empty() && !is_taken_over(io::stderr()) {
            self.show();
        }
    }
}

/// Whoever reads standard error through a pipe waits for as long as the sensor holds it open.
fn let_go_of_pipe() -> io::Result<()> {
    let is_file = File::from(io::stderr().as_fd().try_clone_to_owned()?).metadata()?.is_file();
    if is_file || io::stderr().is_terminal() {
        return Ok(());
    }
    Ok(nix::unistd::dup2_stderr(File::options().write(true).open("/dev/null")?)?)
}
