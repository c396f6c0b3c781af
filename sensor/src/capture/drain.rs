//! The thread that empties the rings. It never waits for anything downstream.

use std::{
    collections::{HashMap, VecDeque},
    io, mem,
    os::fd::AsFd,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use aya::maps::{MapData, RingBuf};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use sensor_common::{NO_SESSION, SessionNumber, record::Header};

use super::{clock::boot_time, pairing::Pairing, parts::Parts, probes::Rings};

/// Bulk records are dropped once this much is queued, and each higher urgency has as much again.
const QUEUE_BYTES: usize = 48 << 20;
/// What a queued record costs besides its bytes.
const RECORD_OVERHEAD: usize = 96;
const LOSER_LIMIT: usize = 1024;
/// So that neither ring waits long for the other.
const ROUND_LIMIT: usize = 4096;
/// Quiet bulk records wake nobody, so the thread looks for them this often.
const IDLE_MILLISECONDS: u8 = 50;
/// Lets records gather, so that a busy agent does not cost a wake-up for each.
const GATHER: Duration = Duration::from_millis(1);

/// A record as it came off a ring.
pub struct Record {
    pub header: Header,
    pub(super) bytes: Vec<u8>,
}

impl Record {
    pub(super) fn parts(&self) -> Option<Parts<'_>> {
        Parts::of(&self.bytes).map(|(_, parts)| parts)
    }
}

#[derive(Default)]
struct Queue {
    records: VecDeque<Record>,
    bytes: usize,
    /// Every record from before this boot time has been queued.
    complete_until: u64,
    dropped: HashMap<SessionNumber, u64>,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Batch {
    /// In the order of their times.
    pub records: Vec<Record>,
    /// Where the queue is now empty: no record from before this boot time is still to come.
    pub complete_until: Option<u64>,
    /// How many of each session's records the queue has had no room for, since the last batch.
    pub dropped: HashMap<SessionNumber, u64>,
}

pub struct Drain(Arc<Shared>);

impl Drain {
    pub fn start(rings: Rings) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let theirs = Arc::clone(&shared);
        thread::Builder::new().name("drain".into()).spawn(move || run(rings, &theirs))?;
        Ok(Self(shared))
    }

    pub fn queued_bytes(&self) -> usize {
        self.0.lock().bytes
    }

    /// Waits briefly where nothing is queued.
    pub fn next_batch(&self) -> Batch {
        let mut queue = self.0.lock();
        if queue.records.is_empty() {
            let waited = self.0.changed.wait_timeout(queue, Duration::from_secs(1));
            queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        let count = queue.records.len().min(ROUND_LIMIT);
        let records: Vec<_> = queue.records.drain(..count).collect();
        queue.bytes -=
            records.iter().map(|record| record.bytes.len() + RECORD_OVERHEAD).sum::<usize>();
        let complete_until = queue.records.is_empty().then_some(queue.complete_until);
        Batch { records, complete_until, dropped: mem::take(&mut queue.dropped) }
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.0.lock().closed = true;
    }
}

fn run(mut rings: Rings, shared: &Shared) {
    let (mut held, mut pairing) = (Vec::new(), Pairing::default());
    loop {
        // Whatever caused a record from before now was on a ring before now. So, once both rings
        // are read, those records can go on in order; later ones wait for the next round.
        let now = boot_time();
        let priority_until = read(&mut rings.priority, &mut held);
        let bulk_until = read(&mut rings.bulk, &mut held);
        let behind = priority_until.into_iter().chain(bulk_until).min();
        let complete_until = behind.unwrap_or(now).min(now);
        held.sort_by_key(|record| record.header.time);
        let ready = held.partition_point(|record| record.header.time <= complete_until);
        {
            let mut queue = shared.lock();
            if queue.closed {
                return;
            }
            held.drain(..ready).for_each(|record| pairing.take(record, &mut |it| queue.push(it)));
            pairing.expire(complete_until, &mut |record| queue.push(record));
            queue.complete_until = complete_until;
        }
        shared.changed.notify_one();
        rings.log.flush();

        if behind.is_none() && (ready > 0 || !held.is_empty()) {
            thread::sleep(GATHER);
        } else if behind.is_none() {
            let mut rings = [rings.priority.as_fd(), rings.bulk.as_fd()]
                .map(|it| PollFd::new(it, PollFlags::POLLIN));
            // An interrupted wait only makes the next round early.
            let _ = poll(&mut rings, PollTimeout::from(IDLE_MILLISECONDS));
        }
    }
}

/// Where the ring still holds more, returns the time that reading has reached.
fn read(ring: &mut RingBuf<MapData>, held: &mut Vec<Record>) -> Option<u64> {
    let mut time = 0;
    for _ in 0..ROUND_LIMIT {
        let bytes = ring.next()?.to_vec();
        if let Some((header, _)) = Parts::of(&bytes) {
            time = header.time;
            held.push(Record { header, bytes });
        }
    }
    Some(time)
}

impl Queue {
    fn push(&mut self, record: Record) {
        if self.bytes >= QUEUE_BYTES * (1 + record.header.urgency as usize) {
            let has_room = self.dropped.len() < LOSER_LIMIT;
            *self
                .dropped
                .entry(if has_room { record.header.session } else { NO_SESSION })
                .or_default() += 1;
            return;
        }
        self.bytes += record.bytes.len() + RECORD_OVERHEAD;
        self.records.push_back(record);
    }
}

#[cfg(test)]
mod tests {
    use sensor_common::record::Urgency;

    use super::*;

    #[test]
    fn a_full_queue_drops_bulk_records_first_and_counts_them() {
        let mut queue = Queue { bytes: QUEUE_BYTES, ..Queue::default() };
        let (blank, _) = Parts::of(&[0; size_of::<Header>()]).unwrap();
        for (session, urgency) in [(7, Urgency::Bulk), (8, Urgency::Suspect)] {
            queue.push(Record { header: Header { session, urgency, ..blank }, bytes: vec![1] });
        }
        assert_eq!(queue.dropped, HashMap::from([(7, 1)]));
        assert!(queue.records.iter().map(|record| record.header.session).eq([8]));
    }
}
