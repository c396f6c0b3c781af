//! Showing how far long work has come, on standard error.

use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant},
};

pub struct Progress {
    what: String,
    total: u64,
    done: u64,
    shown_at: Instant,
    is_shown: bool,
    is_terminal: bool,
}

impl Progress {
    pub fn new(what: impl Into<String>, total: u64) -> Self {
        let is_terminal = io::stderr().is_terminal();
        Self {
            what: what.into(),
            total,
            done: 0,
            shown_at: Instant::now(),
            is_shown: false,
            is_terminal,
        }
    }

    /// A terminal gets one line that changes, and a log a line now and then. Short work shows nothing.
    pub fn advance(&mut self, amount: u64) {
        self.done = self.done.saturating_add(amount);
        let pause = Duration::from_millis(if self.is_terminal {
            200
        } else if self.is_shown {
            10_000
        } else {
            1000
        });
        if self.shown_at.elapsed() >= pause {
            (self.shown_at, self.is_shown) = (Instant::now(), true);
            let percent = (self.done.saturating_mul(100) / self.total.max(1)).min(100);
            let end = if self.is_terminal { "\x1b[K\r" } else { "\n" };
            // With standard error closed there is nobody to tell.
            let _ = write!(io::stderr(), "agent-sensor: {}, {percent}%{end}", self.what);
        }
    }

    /// Makes room on a terminal for another line.
    pub fn erase(&self) {
        if self.is_shown && self.is_terminal {
            // As above.
            let _ = write!(io::stderr(), "\x1b[K");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.erase();
    }
}
