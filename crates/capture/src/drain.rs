//! The thread that empties the rings. It never waits for anything downstream.

use std::{
    io,
    os::fd::AsFd,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use aya::maps::{MapData, RingBuf};
use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
};
use sensor_common::{SessionNumber, switch};
use sensor_host::{clock::boot_time, waker::Waker};
use sensor_model::event::HeldCall;

use crate::{
    pace::{DOZE_MILLISECONDS, Mode, Pace, Round},
    pairing::Pairing,
    parts::Parts,
    probes::Rings,
    protocol::HeldId,
    queue::{Queue, RecordBatch},
    record::Record,
};

/// So that neither ring waits long for the other.
const ROUND_LIMIT: usize = 4096;
/// The tracker goes on after this long, even if the drain has not woken it.
const BATCH_WAIT_MILLISECONDS: u16 = 2 * DOZE_MILLISECONDS;

struct Shared {
    queue: Mutex<Queue>,
    reader: Mutex<Reader>,
    /// The rings and `waker`.
    wake_ups: Epoll,
    /// Wakes the tracker.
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
        let (wake_ups, waker) = (Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?, Waker::new()?);
        // Edge-triggered, so that only a probe's wake-up ends a wait, and not any waiting record.
        for source in [rings.priority.as_fd(), rings.bulk.as_fd(), waker.as_fd()] {
            wake_ups.add(source, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        }
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            wake_ups,
            reader: Reader { rings, deferred: Vec::new(), pairing: Pairing::default() }.into(),
            progress: Waker::new()?,
            closed: false.into(),
            may_doze: false.into(),
            waker,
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

    /// If the drain has read nothing past the time `reached`, this first waits for it.
    pub fn next_batch(&self, reached: u64) -> RecordBatch {
        let shared = &self.0;
        shared.progress.reset();
        let is_drained =
            |queue: MutexGuard<Queue>| queue.bytes() == 0 && queue.complete_until <= reached;
        if is_drained(shared.lock()) {
            let mut sources = [PollFd::new(shared.progress.as_fd(), PollFlags::POLLIN)];
            // An interrupted wait only makes the batch empty.
            let _ = poll(&mut sources, BATCH_WAIT_MILLISECONDS);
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
        if round.has_deferred {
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

impl Shared {
    fn reader(&self) -> MutexGuard<'_, Reader> {
        self.reader.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether it was woken within the limit. A signal counts as a wake-up.
    fn wait(&self, milliseconds: u16) -> bool {
        // The waker needs no reset: each of its wake-ups is an edge, and its count cannot fill up.
        self.wake_ups.wait(&mut [EpollEvent::empty(); 3], milliseconds) != Ok(0)
    }

    fn go_round(&self) -> Round {
        let mut reader = self.reader();
        let Reader { rings, deferred, pairing } = &mut *reader;
        // Whatever caused a record from before now was on a ring before now. So, once both rings
        // are read, those records can go on in order; later ones wait for the next round.
        let (now, reached) = (boot_time(), self.lock().complete_until);
        let priority_until = read(&mut rings.priority, deferred, reached);
        let bulk_until = read(&mut rings.bulk, deferred, reached);
        let behind = priority_until.into_iter().chain(bulk_until).min();
        let complete_until = behind.unwrap_or(now).min(now);
        let (record_count, has_urgent) = (deferred.len(), deferred.iter().any(Record::is_urgent));
        deferred.sort_by_key(|record| record.header.time);
        let ready = deferred.partition_point(|record| record.header.time <= complete_until);
        let mut queue = self.lock();
        let mut push = |record| queue.push(record);
        deferred.drain(..ready).for_each(|record| pairing.take(record, &mut push));
        pairing.expire(complete_until, &mut push);
        queue.complete_until = complete_until;
        drop(queue);
        rings.log.flush();
        Round {
            record_count,
            has_urgent,
            is_behind: behind.is_some(),
            has_deferred: !deferred.is_empty(),
        }
    }
}

/// One of the probes' switches, with the value that was last written to it.
struct Switch {
    index: u32,
    is_on: bool,
}

impl Switch {
    fn set(&mut self, shared: &Shared, is_on: bool) {
        if is_on != self.is_on
            && shared.reader().rings.switches.set(self.index, u32::from(is_on), 0).is_ok()
        {
            self.is_on = is_on;
        }
    }
}

fn run(shared: &Shared) {
    let [mut dozing, mut gathering] =
        [switch::DOZING, switch::GATHERING].map(|index| Switch { index, is_on: false });
    let (mut pace, mut is_woken) = (Pace::default(), false);
    while !shared.closed.load(Relaxed) {
        let mode = pace.begin_round(Instant::now(), is_woken, shared.may_doze.load(Relaxed));
        // Set before the rings are read, so that only a probe that is running now sees the old mode.
        dozing.set(shared, mode == Mode::Dozing);
        gathering.set(shared, mode == Mode::Gathering);
        let round = shared.go_round();
        let next = pace.end_round(Instant::now(), round);
        if next.wakes_tracker {
            shared.progress.wake();
        }
        is_woken = next.wait_milliseconds == 0 || shared.wait(next.wait_milliseconds);
    }
}

/// Where the ring still holds more, returns the time that reading has reached, from `reached` on.
fn read(ring: &mut RingBuf<MapData>, deferred: &mut Vec<Record>, mut reached: u64) -> Option<u64> {
    for _ in 0..ROUND_LIMIT {
        let Some(bytes) = ring.next().map(|record| record.to_vec()) else {
            // A record that a probe is still writing hides those behind it, and their wake-up is spent.
            if is_empty(ring) {
                return None;
            }
            continue;
        };
        if let Some((header, _)) = Parts::of(&bytes) {
            reached = header.time;
            deferred.push(Record::new(header, bytes));
        }
    }
    Some(reached)
}

/// Unlike reading, this also counts a record that is not finished.
fn is_empty(ring: &RingBuf<MapData>) -> bool {
    poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], 0_u16) != Ok(1)
}
