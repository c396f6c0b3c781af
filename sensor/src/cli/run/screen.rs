//! The sensor's messages under `run`. They wait while a full-screen program has the terminal.

use std::{
    fs::File,
    io::{self, IsTerminal},
    mem,
    os::fd::AsFd,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use sensor_host::console::{self, LogEntry};
use sensor_model::text::counted;

use super::terminal::is_taken_over;

const HELD_BYTES: usize = 256 << 10;
/// The launcher may be stopped, and must not be sent more than its socket holds.
const NOTICE_LIMIT: usize = 32;

#[derive(Default)]
struct Held {
    text: String,
    dropped: u64,
    /// The summaries of the alerts that are held, for the desktop.
    notices: Vec<String>,
    noticed: usize,
}

#[derive(Clone, Default)]
pub struct Screen(Arc<Mutex<Held>>);

impl Screen {
    /// From now on all messages pass through it.
    pub fn take_console() -> Self {
        let screen = Self::default();
        let sink = screen.clone();
        console::divert(move |entry| sink.write(entry));
        screen
    }

    fn lock(&self) -> MutexGuard<'_, Held> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self, entry: LogEntry) {
        let mut held = self.lock();
        if held.text.len() < HELD_BYTES {
            held.text.extend([&entry.text, "\n"]);
        } else {
            held.dropped += 1;
        }
        if !is_taken_over(io::stderr()) {
            drop(held);
            return self.show();
        }
        if let Some((_, summary)) = entry.fields.into_iter().find(|(name, _)| *name == "SUMMARY") {
            // The bell moves no cursor.
            console::write_block("\x07");
            if held.noticed < NOTICE_LIMIT {
                held.noticed += 1;
                held.notices.push(summary);
            }
        }
    }

    pub fn take_notices(&self) -> Vec<String> {
        mem::take(&mut self.lock().notices)
    }

    /// Writes what is held, whoever has the terminal.
    pub fn show(&self) {
        let mut held = self.lock();
        let (mut text, dropped) = (mem::take(&mut held.text), mem::take(&mut held.dropped));
        if dropped > 0 {
            text += &format!("agent-sensor: {} left out here\n", counted(dropped, "message"));
        }
        console::write_block(&text);
    }

    pub fn show_if_free(&self) {
        if !self.lock().text.is_empty() && !is_taken_over(io::stderr()) {
            self.show();
        }
    }

    /// Whoever reads standard error through a pipe waits for as long as the sensor holds it open.
    pub fn let_go_of_pipe(&self) -> io::Result<()> {
        let is_file = File::from(io::stderr().as_fd().try_clone_to_owned()?).metadata()?.is_file();
        if is_file || io::stderr().is_terminal() {
            return Ok(());
        }
        Ok(nix::unistd::dup2_stderr(File::options().write(true).open("/dev/null")?)?)
    }
}
