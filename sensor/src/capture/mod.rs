//! From the kernel to events. This is the only stage that looks at the host.

pub mod clock;
mod decode;
mod drain;
pub mod host;
mod offsets;
mod parts;
mod probes;
mod redact;
mod resolve;
mod survey;
mod syscalls;

use std::io;

use self::{
    clock::{Clock, boot_time},
    decode::Decoder,
    drain::Drain,
    parts::Parts,
    probes::{Probes, Rings},
    redact::Redactor,
};
use crate::{
    config::Config,
    event::{Actor, Event, FileId, Start, What},
    time::Time,
};

const TICK_NANOSECONDS: u64 = 1_000_000_000;

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error(
        "the kernel's type information (BTF) cannot be read from {file}: {cause}. Boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, with /sys mounted"
    )]
    NoBtf { file: &'static str, cause: String },
    #[error(
        "this kernel has no field {structure}.{member}, which the probes read. Upgrade agent-sensor, or report the kernel's version"
    )]
    MissingField { structure: &'static str, member: &'static str },
    #[error(
        "the kernel denies permission to load eBPF probes. Run as root on the host, or give the container CAP_BPF and CAP_PERFMON"
    )]
    NoPrivilege,
    #[error(
        "the kernel refused {part}: {cause}. The probes need Linux 5.17 or later; if this is one, report it"
    )]
    Refused { part: &'static str, cause: String },
    #[error("this build's probe object lacks {0}. Run `cargo xtask build-probes` and build again")]
    BrokenObject(&'static str),
    #[error("this build's redaction patterns are faulty: {0}. Report it")]
    BrokenPattern(#[from] regex::Error),
    #[error("cannot start a thread: {0}. Raise the limit on processes")]
    Thread(io::Error),
}

/// Probes that are attached and watch nobody yet.
pub struct Attached {
    probes: Probes,
    rings: Rings,
}

impl Attached {
    pub fn new(config: &Config) -> Result<Self, CaptureError> {
        let (mut probes, rings) = Probes::attach(&config.capture)?;
        for rule in config.sensitive_path_rules() {
            rule.patterns.telling_components().for_each(|name| probes.prioritise_name(name));
        }
        Ok(Self { probes, rings })
    }

    /// Watches the next process that the launcher forks. Also returns the events that follow `Start`.
    pub fn watch(
        mut self,
        start: &Start,
        config: &Config,
    ) -> Result<(Capture, Vec<Event>), CaptureError> {
        let decoder = Decoder::new(Redactor::new()?);
        let known = survey::sensitive_files(config.sensitive_path_rules(), start, &self.probes);
        self.probes.watch_next_child(start.launcher_pid)?;
        let drain = Drain::start(self.rings).map_err(CaptureError::Thread)?;
        let (clock, now) = (Clock::new(), boot_time());
        let time = clock.at(now);
        let events = known
            .into_iter()
            .map(|(path, file)| Event { time, what: What::KnownFile { path, file } });
        let capture = Capture {
            probes: self.probes,
            drain,
            decoder,
            clock,
            reached: now,
            ticked: now,
            lost: 0,
            deserted: None,
        };
        Ok((capture, events.collect()))
    }
}

pub struct Capture {
    probes: Probes,
    drain: Drain,
    decoder: Decoder,
    clock: Clock,
    /// The boot time up to which all events have been handed over.
    reached: u64,
    ticked: u64,
    /// How many lost records have been reported.
    lost: u64,
    /// The boot time at which no process was found left.
    deserted: Option<u64>,
}

impl Capture {
    /// The next events, in order. Waits some tens of milliseconds where there are none.
    pub fn next_events(&mut self) -> Vec<Event> {
        let batch = self.drain.next_batch();
        let mut events = Vec::with_capacity(batch.records.len());
        for (header, parts) in batch.records.iter().filter_map(|record| Parts::of(record)) {
            self.reached = self.reached.max(header.time);
            if let Some(deed) = self.decoder.decode(&header, parts, &self.probes) {
                let actor = Actor { pid: header.pid, start: header.start, ppid: header.ppid };
                events.push(Event {
                    time: self.clock.at(header.time),
                    what: What::Process(actor, deed),
                });
            }
        }
        self.reached = self.reached.max(batch.complete_until.unwrap_or_default());

        let lost = self.probes.lost() + batch.dropped;
        if lost > self.lost {
            events.push(Event { time: self.reached(), what: What::Lost(lost - self.lost) });
            self.lost = lost;
        }
        if self.reached - self.ticked >= TICK_NANOSECONDS {
            self.ticked = self.reached;
            self.clock.adjust();
            events.push(Event { time: self.reached(), what: What::Tick });
        }
        events
    }

    /// The time up to which all events have been handed over.
    pub fn reached(&self) -> Time {
        self.clock.at(self.reached)
    }

    pub fn now(&self) -> Time {
        self.clock.at(boot_time())
    }

    /// Whether the kernel follows no process any more, and the last one's exit has been handed over
    /// or lost. Lineage alone would wait for a lost exit for ever.
    pub fn is_deserted(&mut self) -> bool {
        if self.deserted.is_none() && self.probes.follows_nobody() {
            self.deserted = Some(boot_time());
        }
        self.deserted.is_some_and(|since| self.reached >= since)
    }

    /// Tells the kernel that opens of a file must survive a flood, or no longer need to.
    pub fn prioritise(&mut self, file: FileId, sensitive: bool) {
        self.probes.prioritise_file(file, sensitive);
    }
}
