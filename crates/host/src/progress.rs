//! Showing how far long work has come, on standard error.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::console;

/// When a log gets its first line, and how often another.
const FIRST_LINE: Duration = Duration::from_secs(1);
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// A terminal gets one line that changes, and is gone at the end. A log gets a line now and then.
pub struct Progress {
    bar: ProgressBar,
    next_line: Duration,
}

impl Progress {
    pub fn new(what: impl Into<String>, total: u64) -> Self {
        let style = ProgressStyle::with_template("agent-sensor: {msg}, {percent}%");
        let bar =
            ProgressBar::new(total).with_message(what.into()).with_finish(ProgressFinish::AndClear);
        Self {
            bar: bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
            next_line: FIRST_LINE,
        }
    }

    pub fn advance(&mut self, amount: u64) {
        let bar = &self.bar;
        bar.inc(amount);
        if bar.is_hidden() && bar.elapsed() >= self.next_line {
            self.next_line = bar.elapsed() + LINE_INTERVAL;
            let percent = bar.position().saturating_mul(100) / bar.length().unwrap_or(0).max(1);
            console::say(format_args!("{}, {}%", bar.message(), percent.min(100)));
        }
    }

    /// Makes room on a terminal for the lines that `write` writes.
    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        self.bar.suspend(write)
    }
}
