//! The thread that empties the rings. It never waits for anything downstream.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use aya::maps::{MapData, RingBuf};
use nix::poll::{PollFd, PollFlags, poll};
use sensor_common::{SessionNumber, switch};
use sensor_host::{clock::boot_time, waker::Waker};
use sensor_model::event::HeldCall;

use crate::{
    pairing::Pairing,
    parts::Parts,
    probes::Rings,
    protocol::HeldId,
    queue::{Queue, RecordBatch},
    record::Record,
};

/// So that neither ring waits long for the other.
const ROUND_LIMIT: usize = 4096;
/// Forks, exits and quiet bulk records wake nobody, so the thread looks for them this often.
const IDLE_MILLISECONDS: u16 = 50;
const DOZE_MILLISECONDS: u16 = 1000;
/// After so many it may doze.
const QUIET_ROUNDS: u8 = 3;
/// While an agent is busy, the thread reads the rings this often and no record wakes it, since a
/// wake-up interrupts the agent's CPU. That is called gathering.
const GATHER_MILLISECONDS: u16 = 4;
/// In a flood it gathers for less, since another session's record waits behind a whole round.
const FLOOD_MILLISECONDS: u16 = 1;
/// So many records in a millisecond are a flood.
const FLOOD_RATE: usize = 16;
/// The thread starts gathering if it is woken this soon after a round, and stops once it has had
/// no urgent record for this long.
const BUSY_INTERVAL: Duration = Duration::from_millis(24);

struct Shared {
    queue: Mutex<Queue>,
    reader: Mutex<Reader>,
    /// The rings, to wait on.
    priority: OwnedFd,
    bulk: OwnedFd,
    /// Woken after each of the thread's rounds.
    progress: Waker,
    closed: AtomicBool,
    may_doze: AtomicBool,
    waker: Waker,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Drain(Arc<Shared>);

impl Drain {
    pub fn start(rings: Rings) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            priority: rings.priority.as_fd().try_clone_to_owned()?,
            bulk: rings.bulk.as_fd().try_clone_to_owned()?,
            reader: Reader { rings, deferred: Vec::new(), pairing: Pairing::default() }.into(),
            progress: Waker::new()?,
            closed: false.into(),
            may_doze: false.into(),
            waker: Waker::new()?,
        });
        let theirs = Arc::clone(&shared);
        thread::Builder::new().name("drain".into()).spawn(move || run(&theirs))?;
        Ok(Self(shared))
    }

    pub fn queued_bytes(&self) -> usize {
        self.0.lock().bytes()
    }

    /// Where it is allowed, a drain that finds nothing goes round only once a second.
    pub fn let_doze(&self, may_doze: bool) {
        self.0.may_doze.store(may_doze, Relaxed);
    }

    pub fn waker(&self) -> Waker {
        self.0.waker.clone()
    }

    /// See [`crate::backlog::Backlog::route`].
    pub fn route(&self, number: SessionNumber, session: Option<SessionNumber>) {
        self.0.lock().backlog.route(number, session);
    }

    pub fn held_call_sender(&self) -> HeldCallSender {
        HeldCallSender(self.0.clone())
    }

    /// Waits for the drain's next round where it has had no record since `reached`.
    pub fn next_batch(&self, reached: u64) -> RecordBatch {
        let shared = &self.0;
        shared.progress.reset();
        let is_drained =
            |queue: MutexGuard<Queue>| queue.bytes() == 0 && queue.complete_until <= reached;
        if is_drained(shared.lock()) {
            let mut sources = [PollFd::new(shared.progress.as_fd(), PollFlags::POLLIN)];
            // An interrupted wait only makes the batch empty.
            let _ = poll(&mut sources, 2 * DOZE_MILLISECONDS);
        }
        shared.lock().take(ROUND_LIMIT)
    }
}

/// Puts a held call into the queue, behind all that has happened before it.
pub struct HeldCallSender(Arc<Shared>);

impl HeldCallSender {
    pub fn send(&self, id: HeldId, number: SessionNumber, call: HeldCall) {
        let shared = &self.0;
        shared.reader().deferred.push(Record::of_held(id, number, call, boot_time()));
        // This thread goes round itself, so that the call does not wait for records to gather.
        let round = shared.go_round();
        shared.progress.wake();
        if round.holds_back {
            shared.waker.wake();
        }
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.0.closed.store(true, Relaxed);
        self.0.waker.wake();
    }
}

/// What a round needs. Whichever thread has it reads the rings.
struct Reader {
    rings: Rings,
    /// Records that are newer than the last round's start.
    deferred: Vec<Record>,
    pairing: Pairing,
}

struct Round {
    is_quiet: bool,
    is_behind: bool,
    record_count: usize,
    /// It has queued a record that would have woken the thread.
    has_urgent: bool,
    /// Records are left for the next one.
    holds_back: bool,
}

impl Shared {
    fn reader(&self) -> MutexGuard<'_, Reader> {
        self.reader.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether it was woken within the limit. An interruption counts as that.
    fn wait(&self, milliseconds: u16, wakes_for_records: bool) -> bool {
        let sources = [self.waker.as_fd(), self.priority.as_fd(), self.bulk.as_fd()];
        let mut sources = sources.map(|source| PollFd::new(source, PollFlags::POLLIN));
        let count = if wakes_for_records { sources.len() } else { 1 };
        let is_woken = poll(&mut sources[..count], milliseconds) != Ok(0);
        if sources[0].any() == Some(true) {
            self.waker.reset();
        }
        is_woken
    }

    fn go_round(&self) -> Round {
        let mut reader = self.reader();
        let Reader { rings, deferred, pairing } = &mut *reader;
        // Whatever caused a record from before now was on a ring before now. So, once both rings
        // are read, those records can go on in order; later ones wait for the next round.
        let now = boot_time();
        let priority_until = read(&mut rings.priority, deferred);
        let bulk_until = read(&mut rings.bulk, deferred);
        let behind = priority_until.into_iter().chain(bulk_until).min();
        let (complete_until, is_quiet) = (behind.unwrap_or(now).min(now), deferred.is_empty());
        deferred.sort_by_key(|record| record.header.time);
        let ready = deferred.partition_point(|record| record.header.time <= complete_until);
        let (mut queue, mut has_urgent) = (self.lock(), false);
        let mut push = |record: Record| {
            has_urgent |= record.is_urgent();
            queue.push(record);
        };
        deferred.drain(..ready).for_each(|record| pairing.take(record, &mut push));
        pairing.expire(complete_until, &mut push);
        queue.complete_until = complete_until;
        drop(queue);
        rings.log.flush();
        Round {
            is_quiet,
            is_behind: behind.is_some(),
            record_count: ready,
            has_urgent,
            holds_back: !deferred.is_empty(),
        }
    }
}

/// One of the probes' switches, as they have last heard of it.
struct Switch {
    place: u32,
    is_on: bool,
}

impl Switch {
    fn set(&mut self, shared: &Shared, is_on: bool) {
        if is_on != self.is_on
            && shared.reader().rings.switches.set(self.place, u32::from(is_on), 0).is_ok()
        {
            self.is_on = is_on;
        }
    }
}

fn is_recent(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time.elapsed() < BUSY_INTERVAL)
}

/// In milliseconds.
fn gather_time(last_flood: Option<Instant>) -> u16 {
    if is_recent(last_flood) { FLOOD_MILLISECONDS } else { GATHER_MILLISECONDS }
}

fn run(shared: &Shared) {
    let [mut dozing, mut gathering] =
        [switch::DOZING, switch::GATHERING].map(|place| Switch { place, is_on: false });
    let (mut quiet_rounds, mut is_woken) = (0_u8, false);
    let (mut last_urgent, mut last_flood) = (None, None);
    while !shared.closed.load(Relaxed) {
        // The probes hear of both before the rings are read, so that no record lies there unannounced.
        dozing.set(shared, quiet_rounds >= QUIET_ROUNDS && shared.may_doze.load(Relaxed));
        gathering.set(shared, gathering.is_on && is_recent(last_urgent));
        let round = shared.go_round();
        let is_flood = round.is_behind
            || round.record_count >= FLOOD_RATE * usize::from(gather_time(last_flood));
        last_flood = is_flood.then(Instant::now).or(last_flood);
        let is_urgent = round.has_urgent || is_recent(last_flood);
        last_urgent = is_urgent.then(Instant::now).or(last_urgent);
        // Other records wait in the queue, so that they cost no thread downstream a wake-up.
        if is_urgent || is_woken || !gathering.is_on {
            shared.progress.wake();
        }
        quiet_rounds = if round.is_quiet { quiet_rounds.saturating_add(1) } else { 0 };
        if round.is_behind {
            gathering.set(shared, true);
        } else if gathering.is_on {
            let milliseconds =
                if round.holds_back { FLOOD_MILLISECONDS } else { gather_time(last_flood) };
            is_woken = shared.wait(milliseconds, false);
        } else if !round.holds_back {
            let is_dozing = dozing.is_on && round.is_quiet;
            let milliseconds = if is_dozing { DOZE_MILLISECONDS } else { IDLE_MILLISECONDS };
            is_woken = shared.wait(milliseconds, true);
            if is_woken {
                quiet_rounds = 0;
                gathering.set(shared, is_recent(last_urgent));
            }
        }
    }
}

/// Where the ring still holds more, returns the time that reading has reached.
fn read(ring: &mut RingBuf<MapData>, deferred: &mut Vec<Record>) -> Option<u64> {
    let mut time = 0;
    for _ in 0..ROUND_LIMIT {
        let bytes = ring.next()?.to_vec();
        if let Some((header, _)) = Parts::of(&bytes) {
            time = header.time;
            deferred.push(Record::new(header, bytes));
        }
    }
    Some(time)
}
