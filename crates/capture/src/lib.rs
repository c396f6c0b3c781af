//! From the kernel to events. All that needs privilege is here, and nothing that uses the network.

pub mod blind_spots;
pub mod canary;
mod casts;
mod decode;
mod drain;
mod error;
pub mod fuzzing;
mod hooks;
mod inspect;
pub mod links;
mod maps;
mod membership;
mod offsets;
mod pairing;
mod parts;
mod permission_files;
mod permissions;
mod pins;
mod probe_log;
mod probes;
pub mod procfs;
mod queue;
mod record;
mod stopper;
mod survey;
mod syscalls;

use std::{collections::HashMap, mem};

use sensor_common::{
    SessionNumber,
    record::{Namespaces, Tag},
};
use sensor_host::{
    clock::{Clock, boot_time},
    losses::Stage,
    view::View,
};
use sensor_model::{
    config::{Config, Patterns},
    event::{Actor, Deed, Event, Exec, What},
    marks::Marks,
    redact::Redactor,
    text,
    time::Time,
};

use self::{
    decode::{Decoder, Effort},
    drain::Drain,
    permission_files::PermissionFiles,
    probes::{Probes, Rings},
};
pub use self::{
    drain::Nudge, error::CaptureError, membership::Candidates, offsets::Offsets, pins::Pins,
    probes::Reach, procfs::Origin, record::Record, stopper::SessionStopper, survey::SurveyScope,
};

const TICK_NANOSECONDS: u64 = 1_000_000_000;

/// Probes that are attached, and whose rings nobody drains yet. No thread is running.
pub struct Attached {
    probes: Probes,
    rings: Rings,
}

impl Attached {
    pub fn new(config: &Config, reach: &Reach) -> Result<Self, CaptureError> {
        let (mut probes, rings) = Probes::attach(&config.capture, reach)?;
        if config.enforces_any() {
            probes.attach_refusals();
        }
        reach.pins.map_or(Ok(()), |pins| probes.keep_membership(pins))?;
        Ok(Self { probes, rings })
    }

    pub fn start(self, config: &Config) -> Result<Capture, CaptureError> {
        let now = boot_time();
        let mut capture = Capture {
            probes: self.probes,
            decoder: Decoder::new(Redactor::new()?),
            drain: Drain::start(self.rings).map_err(CaptureError::Thread)?,
            clock: Clock::new(),
            permissions: PermissionFiles::new(),
            namesakes: Vec::new(),
            held: Vec::new(),
            losses: HashMap::new(),
            reached: now,
            ticked: now,
        };
        capture.reconfigure(config);
        sensor_host::heap::trim();
        Ok(capture)
    }
}

pub struct Capture {
    pub probes: Probes,
    drain: Drain,
    decoder: Decoder,
    clock: Clock,
    permissions: PermissionFiles,
    /// The paths at which a program that is written in Go is no agent.
    namesakes: Vec<Patterns>,
    /// Records that came while the canary was awaited.
    held: Vec<Record>,
    /// Those in the queue that have not been reported yet.
    losses: HashMap<SessionNumber, u64>,
    /// The boot time up to which all records have been handed over.
    reached: u64,
    ticked: u64,
}

impl Origin {
    pub fn of(candidate: &Record) -> Option<Self> {
        let mut parts = candidate.parts()?;
        let Namespaces { pids, mounts } = parts.take_value(Tag::Namespaces)?;
        let cgroup = text::from_bytes(&parts.take(Tag::Path)?.path());
        Some(Self { cgroup, pid_namespace: Some(pids), mount_namespace: Some(mounts) })
    }
}

impl Capture {
    /// The next records, in order. Waits some tens of milliseconds where there are none.
    pub fn next_records(&mut self) -> Vec<Record> {
        let batch = self.drain.next_batch(self.reached);
        let last = batch.records.last().map(|record| record.header.time);
        self.reached = self.reached.max(last.max(batch.complete_until).unwrap_or_default());
        for (session, count) in batch.dropped {
            *self.losses.entry(session).or_default() += count;
            Stage::Queue.lose(count);
        }
        let mut records = mem::take(&mut self.held);
        records.extend(batch.records);
        records
    }

    /// None where the record reports nothing that counts.
    pub fn event(&self, record: &Record) -> Option<Event> {
        self.decode(record, Effort::Whole)
    }

    /// A candidate's exec, which lacks its repository.
    pub fn glance(&self, record: &Record) -> Option<Event> {
        self.decode(record, Effort::Glance)
    }

    fn decode(&self, record: &Record, effort: Effort) -> Option<Event> {
        let header = &record.header;
        let mut deed = self.decoder.decode(
            header,
            record.parts()?,
            &|file| self.probes.identify(file),
            effort,
        )?;
        match &mut deed {
            Deed::Open(open) => open.is_hurried = record.is_hurried,
            Deed::Exec(exec) => exec.is_go = self.is_go_namesake(header.pid, exec),
            _ => {}
        }
        let actor = Actor { pid: header.pid, start: header.start, ppid: header.ppid };
        Some(Event { time: self.time_of(record), what: What::Process(actor, deed) })
    }

    /// Go's linker puts a note of its own at the start of each program.
    fn is_go_namesake(&self, pid: u32, exec: &Exec) -> bool {
        const GO_NOTE: &[u8] = b"\x04\0\0\0Go\0\0";
        const HEADERS_LENGTH: u64 = 8192;
        let path = &exec.program.path;
        let start =
            || self.view(pid, procfs::namespace(pid, "mnt")).read_start(path, HEADERS_LENGTH);
        self.namesakes.iter().any(|patterns| patterns.matches(path))
            && start()
                .is_some_and(|bytes| bytes.windows(GO_NOTE.len()).any(|window| window == GO_NOTE))
    }

    pub fn time_of(&self, record: &Record) -> Time {
        self.clock.at(record.header.time)
    }

    /// How many more records each session has lost.
    pub fn take_losses(&mut self) -> Vec<(SessionNumber, u64)> {
        let in_kernel = self.probes.membership.take_losses();
        Stage::Ring.lose(in_kernel.iter().map(|loss| loss.1).sum());
        self.losses.drain().chain(in_kernel).collect()
    }

    /// See [`Drain::let_doze`].
    pub fn let_doze(&self, may_doze: bool) {
        self.drain.let_doze(may_doze);
    }

    pub fn nudge(&self) -> Nudge {
        self.drain.nudge()
    }

    pub fn queued_bytes(&self) -> usize {
        self.drain.queued_bytes()
    }

    /// Whether another second's records have been handed over.
    pub fn take_tick(&mut self) -> bool {
        let is_due = self.reached - self.ticked >= TICK_NANOSECONDS;
        if is_due {
            self.ticked = self.reached;
            self.clock.adjust();
        }
        is_due
    }

    /// The time up to which all records have been handed over.
    pub fn reached(&self) -> Time {
        self.clock.at(self.reached)
    }

    pub fn has_reached(&self, boot_time: u64) -> bool {
        self.reached >= boot_time
    }

    pub fn now(&self) -> Time {
        self.clock.at(boot_time())
    }

    /// An event for each sensitive file that exists there.
    pub fn survey(&self, config: &Config, survey_scope: &SurveyScope, time: Time) -> Vec<Event> {
        let known =
            survey::sensitive_files(config.sensitive_path_rules(), survey_scope, &self.probes);
        known
            .into_iter()
            .map(|(path, file)| Event { time, what: What::KnownFile { path, file } })
            .collect()
    }

    /// The filesystem as a process in that mount namespace sees it.
    pub fn view(&self, pid: u32, mount_namespace: Option<u32>) -> View {
        self.decoder.view(pid, mount_namespace)
    }

    pub fn reconfigure(&mut self, config: &Config) {
        let with_namesakes = config.agents.iter().filter(|agent| agent.has_go_namesake);
        self.namesakes = with_namesakes.map(|agent| agent.programs.clone()).collect();
        self.permissions.reconfigure(config);
        for rule in config.sensitive_path_rules() {
            rule.patterns.telling_components().for_each(|name| self.probes.prioritise_name(name));
        }
    }

    /// Tells the kernel which files' opens must survive a flood, and which no longer need to.
    pub fn prioritise(&mut self, marks: &mut Marks) {
        for (file, sensitive) in marks.take_changes() {
            self.probes.prioritise_file(file, sensitive);
        }
    }
}
