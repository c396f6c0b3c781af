//! The records of the sessions that are behind. Other sessions overtake them, where that changes
//! no verdict.

use std::{
    collections::{VecDeque, hash_map::Entry},
    hash::Hash,
};

use foldhash::HashMap;
use sensor_common::{SessionNumber, call::Operation, record::ACCESS_WRITE};

use crate::Record;

/// An inode's number and device.
type File = (u64, u32);

#[derive(Default)]
pub struct Backlog {
    /// Each with the session that it is counted for, and the file that it writes.
    records: VecDeque<(Record, SessionNumber, Option<File>)>,
    sessions: Counts<SessionNumber>,
    /// The judge may be about to label these.
    written: Counts<File>,
    /// The kernel's numbers that belong to a session with another number.
    routes: HashMap<SessionNumber, SessionNumber>,
}

#[derive(Default)]
struct Counts<K>(HashMap<K, u32>);

impl<K: Hash + Eq> Counts<K> {
    fn add(&mut self, key: K) {
        *self.0.entry(key).or_default() += 1;
    }

    fn remove(&mut self, key: K) {
        if let Entry::Occupied(mut count) = self.0.entry(key) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

impl Backlog {
    /// None where the number is of no session any more.
    pub fn route(&mut self, number: SessionNumber, session: Option<SessionNumber>) {
        match session.filter(|session| *session != number) {
            Some(session) => self.routes.insert(number, session),
            None => self.routes.remove(&number),
        };
    }

    fn session_of(&self, number: SessionNumber) -> SessionNumber {
        self.routes.get(&number).copied().unwrap_or(number)
    }

    fn has_session(&self, number: SessionNumber) -> bool {
        [number, self.session_of(number)].iter().any(|key| self.sessions.0.contains_key(key))
    }

    /// Whether anything here must be judged before that record.
    pub fn must_precede(&self, record: &Record) -> bool {
        let header = &record.header;
        // Its parent's fork may be here, or the request to the server that has started it.
        let is_started_from_here = || {
            header.operation == Operation::Candidate
                && (self.has_session(header.detail) || record.starter().is_known())
        };
        let opens_written = || {
            let file = record.opened_file().map(|file| (file.inode.number, file.inode.device));
            file.is_some_and(|file| self.written.0.contains_key(&file))
        };
        !self.records.is_empty()
            && (self.has_session(header.session) || is_started_from_here() || opens_written())
    }

    pub fn push(&mut self, record: Record) {
        let session = self.session_of(record.header.session);
        let written = record.opened_file().filter(|file| file.access & ACCESS_WRITE != 0);
        let written = written.map(|file| (file.inode.number, file.inode.device));
        self.sessions.add(session);
        written.into_iter().for_each(|file| self.written.add(file));
        self.records.push_back((record, session, written));
    }

    pub fn pop(&mut self) -> Option<Record> {
        let (record, session, written) = self.records.pop_front()?;
        self.sessions.remove(session);
        written.into_iter().for_each(|file| self.written.remove(file));
        Some(record)
    }

    pub fn front(&self) -> Option<&Record> {
        self.records.front().map(|(record, ..)| record)
    }

    pub fn shrink_to(&mut self, room: usize) {
        self.records.shrink_to(room);
        self.written.0.shrink_to(room);
    }
}
