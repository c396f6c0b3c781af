//! The daemon's log: the journal where standard error leads there, and else standard error.
//! A thread of its own writes it, so that a stalled reader holds up nothing.

use std::{
    env, io,
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::channel,
    },
    thread,
    time::{Duration, Instant},
};

use sensor_host::{
    console::{self, Level, LogEntry},
    losses::Stage,
};

use super::systemd;

const WAITING_BYTES: usize = 32 << 20;
const CLOSING_WAIT: Duration = Duration::from_secs(5);

static BYTES: AtomicUsize = AtomicUsize::new(0);

/// Dropping it waits briefly for what is still to be written.
pub struct Log(());

pub fn waiting_bytes() -> usize {
    BYTES.load(Relaxed)
}

fn size(entry: &LogEntry) -> usize {
    size_of::<LogEntry>()
        + entry.text.len()
        + entry.fields.iter().map(|field| field.1.len()).sum::<usize>()
}

impl Log {
    pub fn start() -> io::Result<Self> {
        let ((sender, entries), is_journal) = (channel::<LogEntry>(), is_journal());
        let write = move |entry: &LogEntry| {
            if !(is_journal && systemd::send_to_journal(entry)) {
                // The journal takes such a prefix for the line's priority.
                let prefix =
                    if is_journal { format!("<{}>", entry.level as u8) } else { String::new() };
                console::write_block(
                    &entry.text.lines().map(|line| format!("{prefix}{line}\n")).collect::<String>(),
                );
            }
        };
        thread::Builder::new().name("log".into()).spawn(move || {
            let mut told = 0;
            for entry in entries {
                write(&entry);
                let missed = Stage::Log.lost() - told;
                told += missed;
                if missed > 0 {
                    let text = format!("agent-sensor: this log was read too slowly, and lacks {missed} entries; `agent-sensor alerts list` has the alerts");
                    write(&LogEntry { level: Level::Error, text, fields: Vec::new(), may_yield: false });
                }
                BYTES.fetch_sub(size(&entry), Relaxed);
            }
        })?;
        console::divert(move |entry| {
            if waiting_bytes() > WAITING_BYTES / if entry.may_yield { 8 } else { 1 } {
                Stage::Log.lose(1);
            } else {
                BYTES.fetch_add(size(&entry), Relaxed);
                // The thread runs for as long as there is a sender.
                let _ = sender.send(entry);
            }
        });
        Ok(Self(()))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let deadline = Instant::now() + CLOSING_WAIT;
        while waiting_bytes() > 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
    }
}

/// The variable is inherited, so it counts only where it names this very standard error.
fn is_journal() -> bool {
    let stream = nix::sys::stat::fstat(io::stderr())
        .map(|status| format!("{}:{}", status.st_dev, status.st_ino));
    stream.is_ok_and(|stream| env::var("JOURNAL_STREAM") == Ok(stream))
}
