//! The attached probes, and their records.

use std::{collections::HashMap, mem, sync::Arc};

use sensor_common::SessionNumber;
use sensor_host::{
    clock::{Clock, boot_time},
    losses::LossSite,
    waker::Waker,
};
use sensor_model::{config::Config, time::Time};

use crate::{
    CaptureError, Record, Scope,
    drain::Drain,
    held_sends::HeldSends,
    inspector::Inspector,
    probes::{Probes, Reach, Rings},
};

const TICK_NANOSECONDS: u64 = 1_000_000_000;

/// Probes that are attached, and whose rings nobody drains yet. No thread of theirs is running.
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

    /// Attaches the probes that hold sends to that cgroup, or else to all.
    pub(crate) fn hold_sends(&mut self, scope: Option<&Scope>) -> anyhow::Result<HeldSends> {
        self.probes.hold_sends(scope)
    }

    /// Loads those, and attaches them nowhere.
    pub fn try_holding_sends(&mut self) -> anyhow::Result<()> {
        self.probes.try_holding_sends()
    }

    pub fn start(self, config: Arc<Config>) -> Result<Capture, CaptureError> {
        let (now, inspector) =
            (boot_time(), Inspector::new(self.probes.queries(), config.clone())?);
        let mut capture = Capture {
            probes: self.probes,
            without_files: inspector.without_files(),
            inspector,
            drain: Drain::start(self.rings).map_err(CaptureError::Thread)?,
            clock: Clock::new(),
            held: Vec::new(),
            losses: HashMap::new(),
            attached: now,
            reached: now,
            ticked: now,
        };
        capture.prioritise_names(&config);
        sensor_host::heap::trim();
        Ok(capture)
    }
}

pub struct Capture {
    pub(crate) probes: Probes,
    pub(crate) inspector: Inspector,
    /// The same, where no filesystem may be waited for.
    pub(crate) without_files: Inspector,
    pub(crate) drain: Drain,
    clock: Clock,
    /// Records that came while the canary was awaited.
    pub(crate) held: Vec<Record>,
    /// Those in the queue that have not been reported yet.
    losses: HashMap<SessionNumber, u64>,
    /// The boot time from which forks have been reported.
    pub(crate) attached: u64,
    /// The boot time up to which all records have been handed over.
    reached: u64,
    ticked: u64,
}

impl Capture {
    /// The next records, each session's in order. Where there are none, it waits for the drain.
    pub(crate) fn next_records(&mut self) -> Vec<Record> {
        let batch = self.drain.next_batch(self.reached);
        self.reached = self.reached.max(batch.complete_until);
        for (session, count) in batch.dropped {
            *self.losses.entry(session).or_default() += count;
            LossSite::Queue.lose(count);
        }
        let mut records = mem::take(&mut self.held);
        records.extend(batch.records);
        records
    }

    pub(crate) fn time_of(&self, record: &Record) -> Time {
        self.time_at(record.header.time)
    }

    pub(crate) fn time_at(&self, boot_time: u64) -> Time {
        self.clock.at(boot_time)
    }

    /// How many more records each session has lost.
    pub(crate) fn take_losses(&mut self) -> Vec<(SessionNumber, u64)> {
        let in_kernel = self.probes.membership.take_losses();
        LossSite::Ring.lose(in_kernel.iter().map(|loss| loss.1).sum());
        self.losses.drain().chain(in_kernel).collect()
    }

    /// See [`Drain::let_doze`].
    pub(crate) fn let_doze(&self, may_doze: bool) {
        self.drain.let_doze(may_doze);
    }

    /// Makes the drain go round at once.
    pub(crate) fn waker(&self) -> Waker {
        self.drain.waker()
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.drain.queued_bytes()
    }

    /// Whether another second's records have been handed over.
    pub(crate) fn take_tick(&mut self) -> bool {
        let is_due = self.reached - self.ticked >= TICK_NANOSECONDS;
        if is_due {
            self.ticked = self.reached;
            self.clock.adjust();
        }
        is_due
    }

    /// The time up to which all records have been handed over.
    pub(crate) fn reached(&self) -> Time {
        self.clock.at(self.reached)
    }

    pub(crate) fn reached_boot_time(&self) -> u64 {
        self.reached
    }

    pub(crate) fn has_reached(&self, boot_time: u64) -> bool {
        self.reached >= boot_time
    }

    pub(crate) fn now(&self) -> Time {
        self.clock.at(boot_time())
    }

    pub(crate) fn reconfigure(&mut self, config: Arc<Config>) {
        self.prioritise_names(&config);
        self.inspector.reconfigure(config);
        self.without_files = self.inspector.without_files();
    }

    fn prioritise_names(&mut self, config: &Config) {
        for rule in config.sensitive_path_rules() {
            rule.patterns.telling_components().for_each(|name| self.probes.prioritise_name(name));
        }
    }
}
