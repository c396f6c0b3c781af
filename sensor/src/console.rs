//! Messages for the person at the terminal. They go to standard error, which is all that a watched
//! command leaves us.

use std::io::{self, IsTerminal, Write};

use crate::text::Printable;

/// Writes one line, whatever the message holds.
pub fn say(message: impl std::fmt::Display) {
    write_block(&format!("agent-sensor: {}\n", Printable(&message.to_string())));
}

/// Writes lines that are already safe to show.
pub fn write_block(block: &str) {
    let mut stderr = io::stderr();
    // An agent may have put the terminal in raw mode, where a line feed alone does not return.
    let block = if stderr.is_terminal() { &block.replace('\n', "\r\n") } else { block };
    // A closed standard error must not stop the watching, and leaves nowhere to say so.
    let _ = stderr.write_all(block.as_bytes());
}

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Shows the probes' own warnings, the first few of them.
pub struct ProbeLog(std::sync::atomic::AtomicU32);

pub static PROBE_LOG: ProbeLog = ProbeLog(std::sync::atomic::AtomicU32::new(0));

impl log::Log for ProbeLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        const LIMIT: u32 = 3;
        use std::sync::atomic::Ordering::Relaxed;
        if self
            .0
            .fetch_update(Relaxed, Relaxed, |shown| (shown < LIMIT).then_some(shown + 1))
            .is_ok()
        {
            // The caller drains the rings, and must not wait for a terminal.
            let message = record.args().to_string();
            let _ = std::thread::Builder::new().spawn(|| say(message));
        }
    }

    fn flush(&self) {}
}
