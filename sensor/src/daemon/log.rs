//! The daemon's log: the journal where standard error leads there, and else standard error.
//! A thread of its own writes it, so that a stalled reader holds up nothing.

use std::{
    env, io,
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{Receiver, channel},
    },
    thread,
    time::{Duration, Instant},
};

use sensor_host::{
    console::{self, Level, LogEntry},
    losses::LossSite,
};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::layer::SubscriberExt;

const WAITING_BYTES: usize = 32 << 20;
const CLOSING_WAIT: Duration = Duration::from_secs(5);
/// tracing has five levels, and so has the log. They are paired in order, whatever their names.
const PRIORITIES: PriorityMappings = PriorityMappings {
    error: Priority::Critical,
    warn: Priority::Error,
    info: Priority::Warning,
    debug: Priority::Notice,
    trace: Priority::Informational,
};

static BYTES: AtomicUsize = AtomicUsize::new(0);

/// Dropping it waits briefly for what is still to be written.
pub struct Log(Option<Receiver<LogEntry>>);

pub fn waiting_bytes() -> usize {
    BYTES.load(Relaxed)
}

fn size(entry: &LogEntry) -> usize {
    size_of::<LogEntry>()
        + entry.text.len()
        + entry.fields.iter().map(|field| field.1.len()).sum::<usize>()
}

impl Log {
    /// From now on all messages wait here, until `start_writing`.
    pub fn take_console() -> Self {
        let (sender, entries) = channel();
        console::divert(move |entry| {
            if waiting_bytes() > WAITING_BYTES / if entry.may_yield { 8 } else { 1 } {
                LossSite::Log.lose(1);
            } else {
                BYTES.fetch_add(size(&entry), Relaxed);
                // The thread runs for as long as there is a sender.
                let _ = sender.send(entry);
            }
        });
        Self(Some(entries))
    }

    /// This starts a thread, and so must wait until the process has given up its rights.
    pub fn start_writing(&mut self) -> io::Result<()> {
        let Some(entries) = self.0.take() else { return Ok(()) };
        thread::Builder::new().name("log".into()).spawn(|| write_all(entries)).map(drop)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let deadline = Instant::now() + CLOSING_WAIT;
        while self.start_writing().is_ok() && waiting_bytes() > 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
    }
}

fn write_all(entries: Receiver<LogEntry>) {
    let is_journal = is_journal();
    let layer = is_journal.then(tracing_journald::layer).and_then(Result::ok).map(|layer| {
        let layer =
            layer.with_field_prefix(Some("AGENT_SENSOR".into())).with_priority_mappings(PRIORITIES);
        layer.with_syslog_identifier("agent-sensor".into())
    });
    let journal = layer
        .map(|layer| tracing::subscriber::set_default(tracing_subscriber::registry().with(layer)));
    let write = |entry: &LogEntry| {
        if journal.is_some() {
            return send_to_journal(entry);
        }
        // The journal takes such a prefix for the line's priority.
        let prefix = if is_journal { format!("<{}>", entry.level as u8) } else { String::new() };
        console::write_block(
            &entry.text.lines().map(|line| format!("{prefix}{line}\n")).collect::<String>(),
        );
    };
    let mut told = 0;
    for entry in entries {
        write(&entry);
        let missed = LossSite::Log.lost() - told;
        told += missed;
        if missed > 0 {
            let text = format!(
                "agent-sensor: this log was read too slowly, and lacks {missed} entries; `agent-sensor alerts list` has the alerts"
            );
            write(&LogEntry::plain(Level::Error, text));
        }
        BYTES.fetch_sub(size(&entry), Relaxed);
    }
}

fn send_to_journal(entry: &LogEntry) {
    let field = |wanted: &str| {
        entry.fields.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.as_str())
    };
    let message = entry.text.trim_start_matches("agent-sensor: ");
    // tracing takes a level and the names of fields only as constants.
    macro_rules! event {
        ($level:ident) => {
            event!($level: KIND, ALERT_ID, REVISION, SEVERITY, MODE, AGENT, USER, SESSION_ID, STOPPED, CONTAINER, CAPABILITY, EVENT, RECORD)
        };
        ($level:ident: $($name:ident),*) => {
            tracing::event!(tracing::Level::$level, $($name = field(stringify!($name)),)* message)
        };
    }
    match entry.level {
        Level::Critical => event!(ERROR),
        Level::Error => event!(WARN),
        Level::Warning => event!(INFO),
        Level::Notice => event!(DEBUG),
        Level::Info => event!(TRACE),
    }
}

/// The variable is inherited, so it counts only where it names this very standard error.
fn is_journal() -> bool {
    let stream = nix::sys::stat::fstat(io::stderr())
        .map(|status| format!("{}:{}", status.st_dev, status.st_ino));
    stream.is_ok_and(|stream| env::var("JOURNAL_STREAM") == Ok(stream))
}
