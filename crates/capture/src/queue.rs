//! The records between the rings and the engine. A session that floods it delays and loses its own.

use std::{collections::VecDeque, mem};

use foldhash::HashMap;
use sensor_common::{NO_SESSION, SessionNumber, record::Urgency};

use crate::{Record, backlog::Backlog};

/// Bulk records are dropped once this much is queued. A flood of opens adds some 30 MiB while a
/// snapshot is stored, on top of what it takes to be hurried.
const BULK_BYTES: usize = 80 << 20;
/// Each higher urgency has so much more.
const STEP_BYTES: usize = 32 << 20;
/// A session with less than an even share has so much more.
const MODEST_BYTES: usize = 24 << 20;
/// One that is not hurried has room up to this, less a multiple of its own share. So it is the
/// quietest, and their vital records, that get the last of it.
const FULL_BYTES: usize = 192 << 20;
/// A session with more than this waiting is hurried.
const HURRY_BYTES: usize = 16 << 20;
/// A session with more than this waiting lets the others go first. It is some milliseconds' work.
const BACKLOG_BYTES: usize = 64 << 10;
const LOSER_LIMIT: usize = 1024;
/// An empty queue gives back what room it has beyond so many records.
const RESTING_ROOM: usize = 4096;

#[derive(Default)]
pub struct Queue {
    /// These go before the backlog.
    records: VecDeque<Record>,
    pub backlog: Backlog,
    bytes: usize,
    /// Of the sessions that have records here.
    shares: HashMap<SessionNumber, usize>,
    /// Every record from before this boot time has been queued.
    pub complete_until: u64,
    dropped: HashMap<SessionNumber, u64>,
}

pub struct RecordBatch {
    /// Each session's are in the order of their times.
    pub records: Vec<Record>,
    /// No record from before this boot time is still to come.
    pub complete_until: u64,
    /// How many of each session's records the queue has had no room for, since the last batch.
    pub dropped: HashMap<SessionNumber, u64>,
}

impl Queue {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, record: Record) {
        let session = record.header.session;
        let share = || self.shares.get(&session).copied().unwrap_or(0);
        let urgency = record.header.urgency as usize;
        let (room, multiple) =
            (BULK_BYTES + STEP_BYTES * urgency, 1 + Urgency::Vital as usize - urgency);
        let has_room = self.bytes < room
            || (self.bytes < room + MODEST_BYTES && share() * self.shares.len() < self.bytes)
            || (share() < HURRY_BYTES && self.bytes + multiple * share() < FULL_BYTES);
        if has_room {
            self.bytes += record.queued_bytes();
            let share = self.shares.entry(session).or_default();
            *share += record.queued_bytes();
            self.records.extend(self.backlog.offer(record, *share > BACKLOG_BYTES));
        } else {
            let is_named = self.dropped.len() < LOSER_LIMIT;
            *self.dropped.entry(if is_named { session } else { NO_SESSION }).or_default() +=
                1 + u64::from(record.header.repeats);
        }
    }

    pub fn take(&mut self, limit: usize) -> RecordBatch {
        let mut records: Vec<Record> =
            self.records.drain(..limit.min(self.records.len())).collect();
        if records.len() < limit {
            self.backlog.take_into(&mut records);
        }
        for record in &mut records {
            self.bytes -= record.queued_bytes();
            let share = self.shares.entry(record.header.session).or_default();
            *share -= record.queued_bytes();
            record.is_hurried = *share > HURRY_BYTES;
            if *share == 0 {
                self.shares.remove(&record.header.session);
            }
        }
        let first = self.records.front().map(|record| record.header.time);
        let next = first.into_iter().chain(self.backlog.oldest_time()).min();
        if next.is_none() {
            self.records.shrink_to(RESTING_ROOM);
            self.backlog.shrink_to(RESTING_ROOM);
        }
        RecordBatch {
            records,
            complete_until: next.map_or(self.complete_until, |time| time.saturating_sub(1)),
            dropped: mem::take(&mut self.dropped),
        }
    }
}

#[cfg(test)]
mod tests {
    use nix::libc;
    use sensor_common::{
        call::Operation,
        record::{ACCESS_READ, ACCESS_WRITE, FileInfo, Header, Inode, PartHeader, Tag},
    };
    use zerocopy::IntoBytes;

    use super::*;
    use crate::{parts::Parts, record::RECORD_OVERHEAD};

    /// Records of 1 MiB.
    fn push(queue: &mut Queue, session: SessionNumber, urgency: Urgency, count: usize) {
        let (blank, _) = Parts::of(&[0; size_of::<Header>()]).unwrap();
        for _ in 0..count {
            let (header, bytes) =
                (Header { session, urgency, ..blank }, vec![0; (1 << 20) - RECORD_OVERHEAD]);
            queue.push(Record::new(header, bytes));
        }
    }

    /// Returns the session of each record, in the order in which they come out.
    fn sessions_in_order(records: Vec<Record>, routes: &[(u64, u64)]) -> Vec<SessionNumber> {
        let mut queue = Queue::default();
        routes.iter().for_each(|(number, session)| queue.backlog.route(*number, Some(*session)));
        push(&mut queue, 7, Urgency::Bulk, 1);
        records.into_iter().for_each(|record| queue.push(record));
        take_all(&mut queue).iter().map(|record| record.header.session).collect()
    }

    fn take_all(queue: &mut Queue) -> Vec<Record> {
        let mut records = Vec::new();
        while queue.bytes() > 0 {
            let batch = queue.take(usize::MAX).records;
            assert!(!batch.is_empty(), "the lanes wait for each other");
            records.extend(batch);
        }
        records
    }

    /// Enough small records to put that session far behind.
    fn search(session: SessionNumber, count: u64) -> impl Iterator<Item = Record> {
        (0..count).map(move |number| open(session, 1000 + number, ACCESS_READ))
    }

    fn last_place_of(session: SessionNumber, order: &[SessionNumber]) -> usize {
        order.iter().rposition(|other| *other == session).unwrap()
    }

    #[test]
    fn a_busy_session_takes_turns_with_a_flood_that_came_first() {
        let order = sessions_in_order(search(7, 50_000).chain(search(8, 2000)).collect(), &[]);
        assert!(last_place_of(8, &order) < 4500, "{}", last_place_of(8, &order));
    }

    #[test]
    fn a_batch_has_fewer_of_a_floods_records_the_longer_they_are() {
        let first_batch = |length| {
            let mut queue = Queue::default();
            for mut record in search(7, 5000) {
                record.bytes.resize(length, 0);
                queue.push(record);
            }
            queue.take(usize::MAX);
            queue.take(usize::MAX).records.len()
        };
        assert_eq!([first_batch(160), first_batch(4000)], [128, 8]);
    }

    #[test]
    fn a_lane_waits_at_a_file_that_another_has_yet_to_write_and_not_at_a_device() {
        for (mode, waits) in [(libc::S_IFREG, true), (libc::S_IFCHR, false)] {
            let shared = [(7, ACCESS_WRITE), (8, ACCESS_READ)];
            let shared = shared.map(|(session, access)| open_as(session, 1, access, mode));
            let records = search(7, 20_000).chain(search(8, 1000)).chain(shared).collect();
            let order = sessions_in_order(records, &[]);
            assert_eq!(last_place_of(8, &order) > last_place_of(7, &order), waits);
        }
    }

    #[test]
    fn a_sessions_numbers_keep_their_order_whenever_they_are_joined() {
        let mut queue = Queue::default();
        let mut candidate = open(9, 0, ACCESS_READ);
        (candidate.header.operation, candidate.header.detail) = (Operation::Candidate, 7);
        let records = search(7, 1000).chain([candidate]).chain(search(9, 300));
        let records = records.chain(search(7, 1000)).chain(search(8, 3000)).chain(search(7, 9));
        for (mut record, time) in records.zip(0..) {
            record.header.time = time;
            queue.push(record);
        }
        // What is not behind has gone ahead.
        queue.records.drain(..).for_each(|record| queue.bytes -= record.queued_bytes());
        queue.backlog.route(8, Some(7));
        assert!(take_all(&mut queue).is_sorted_by_key(|record| record.header.time));
    }

    fn open(session: SessionNumber, number: u64, access: u32) -> Record {
        open_as(session, number, access, libc::S_IFREG)
    }

    fn open_as(session: SessionNumber, number: u64, access: u32, mode: u32) -> Record {
        let (blank, _) = Parts::of(&[0; size_of::<Header>()]).unwrap();
        let header = Header { session, operation: Operation::Open, ..blank };
        let file = FileInfo {
            inode: Inode { number, ..Inode::default() },
            access,
            mode,
            ..FileInfo::default()
        };
        let length = size_of::<FileInfo>() as u16;
        let part = PartHeader { mount_namespace: 0, length, tag: Tag::File, flags: 0 };
        Record::new(header, [header.as_bytes(), part.as_bytes(), file.as_bytes()].concat())
    }

    #[test]
    fn others_overtake_a_flood_unless_they_are_part_of_it_or_open_what_it_has_written() {
        let read = |session, number| open(session, number, ACCESS_READ);
        let records = vec![
            open(7, 1, ACCESS_WRITE),
            read(8, 1),
            read(8, 2),
            read(9, 2),
            read(10, 2),
            read(11, 2),
        ];
        assert_eq!(sessions_in_order(records, &[(10, 7)]), [9, 11, 7, 7, 10, 8, 8]);
    }

    #[test]
    fn two_floods_leave_room_for_a_third_session() {
        for urgency in [Urgency::Bulk, Urgency::Vital] {
            let mut queue = Queue::default();
            (0..400).for_each(|round| push(&mut queue, 7 + round % 2, urgency, 1));
            push(&mut queue, 9, Urgency::Bulk, 1);
            let RecordBatch { dropped, .. } = queue.take(0);
            assert!(dropped[&7] > 100 && dropped[&8] > 100 && !dropped.contains_key(&9));
        }
    }

    #[test]
    fn a_flood_of_vital_records_costs_no_burst_of_another_sessions_opens() {
        let mut queue = Queue::default();
        push(&mut queue, 7, Urgency::Vital, 200);
        push(&mut queue, 8, Urgency::Bulk, 12);
        assert!(!queue.take(0).dropped.contains_key(&8));
    }

    #[test]
    fn many_floods_of_opens_leave_room_for_their_own_vital_records_and_for_a_quiet_session() {
        let mut queue = Queue::default();
        (0..2000).for_each(|round| push(&mut queue, 7 + round % 16, Urgency::Bulk, 1));
        assert_eq!(queue.take(0).dropped.len(), 16);
        (7..23).for_each(|session| push(&mut queue, session, Urgency::Vital, 1));
        push(&mut queue, 99, Urgency::Bulk, 1);
        assert!(queue.take(0).dropped.is_empty() && queue.bytes() <= FULL_BYTES);
    }

    #[test]
    fn a_flood_is_hurried_and_then_dropped_bulk_first_and_costs_no_other_session() {
        let mut queue = Queue::default();
        push(&mut queue, 7, Urgency::Bulk, 82);
        push(&mut queue, 7, Urgency::Vital, 68);
        push(&mut queue, 8, Urgency::Vital, 20);
        let (dropped, records) = (queue.take(0).dropped, take_all(&mut queue));
        assert_eq!(dropped.into_iter().collect::<Vec<_>>(), [(7, 2 + 4)]);
        let hurried = records.iter().filter(|record| record.is_hurried).count();
        assert_eq!((records.len(), hurried), (164, 144 - 17 + 20 - 17));
        assert!(queue.bytes() == 0 && queue.shares.is_empty());
    }
}
