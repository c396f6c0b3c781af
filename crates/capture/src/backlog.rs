//! The records of the sessions that are behind. Each has a lane of its own, and the lanes are served
//! in turn. One overtakes another only where that changes no verdict.

use std::collections::VecDeque;

use foldhash::HashMap;
use nix::libc;
use sensor_common::{
    SessionNumber,
    call::Operation,
    record::{ACCESS_WRITE, FileInfo},
};

use crate::Record;

/// How much of the backlog goes into one batch, for which other sessions wait. It is in bytes,
/// since judging a record takes longer the longer its paths are.
const SLICE_BYTES: usize = 32 << 10;

/// An inode's number, device and generation.
type File = (u64, u32, u32);

/// Whose earlier records must be judged first, besides those of a record's own lane.
#[derive(Clone, Copy, PartialEq, Eq)]
enum After {
    Nobody,
    Lane(SessionNumber),
    Everybody,
}

struct Waiting {
    record: Record,
    /// Its place among all records, as they were pushed.
    sequence: u64,
    after: After,
    /// The file that it opens for writing.
    written: Option<File>,
}

#[derive(Default)]
pub struct Backlog {
    /// No lane is empty.
    lanes: HashMap<SessionNumber, VecDeque<Waiting>>,
    /// The lanes, in the order in which they are served next.
    rotation: VecDeque<SessionNumber>,
    pushed: u64,
    /// The judge may be about to label these. Each has the lane and the sequence of its last write.
    written: HashMap<File, (SessionNumber, u64)>,
    /// The kernel's numbers that belong to a session with another number.
    routes: HashMap<SessionNumber, SessionNumber>,
    /// Candidates that were started from a lane here. They may turn out to be of its session.
    followers: HashMap<SessionNumber, SessionNumber>,
}

/// Only a regular file gets labels. Everybody writes to `/dev/null`.
fn regular_file(record: &Record) -> Option<(File, FileInfo)> {
    let info = record.opened_file().filter(|info| info.mode & libc::S_IFMT == libc::S_IFREG)?;
    Some(((info.inode.number, info.inode.device, info.inode.generation), info))
}

impl Backlog {
    /// None where the number is of no session any more.
    pub fn route(&mut self, number: SessionNumber, session: Option<SessionNumber>) {
        let Some(session) = session.filter(|session| *session != number) else {
            self.routes.remove(&number);
            return;
        };
        self.routes.insert(number, session);
        let Some(joining) = self.lanes.remove(&number) else { return };
        self.rotation.retain(|lane| *lane != number);
        let lane = self.open_lane(self.lane_of(session));
        lane.extend(joining);
        lane.make_contiguous().sort_by_key(|waiting| waiting.sequence);
    }

    fn lane_of(&self, number: SessionNumber) -> SessionNumber {
        let follow = |links: &HashMap<_, _>, number| links.get(&number).copied().unwrap_or(number);
        let session = follow(&self.routes, follow(&self.followers, number));
        follow(&self.followers, session)
    }

    fn open_lane(&mut self, lane: SessionNumber) -> &mut VecDeque<Waiting> {
        self.lanes.entry(lane).or_insert_with(|| {
            self.rotation.push_back(lane);
            VecDeque::new()
        })
    }

    /// Keeps the record where its session is behind, or where anything here must be judged before
    /// it. Otherwise it is handed back.
    pub fn offer(&mut self, record: Record, is_behind: bool) -> Option<Record> {
        if self.lanes.is_empty() && !is_behind {
            return Some(record);
        }
        let (header, file) = (record.header, regular_file(&record));
        let is_candidate = header.operation == Operation::Candidate;
        // Its parent's fork may be here.
        if is_candidate && self.lanes.contains_key(&self.lane_of(header.detail)) {
            self.followers.insert(header.session, self.lane_of(header.detail));
        }
        let after = match file.and_then(|(file, _)| self.written.get(&file)) {
            Some((writer, _)) => After::Lane(*writer),
            // The request to the server that has started it may be in any lane.
            None if is_candidate && record.starter().is_known() => After::Everybody,
            None => After::Nobody,
        };
        let lane = self.lane_of(header.session);
        if !is_behind && after == After::Nobody && !self.lanes.contains_key(&lane) {
            return Some(record);
        }
        self.pushed += 1;
        let sequence = self.pushed;
        let written =
            file.filter(|(_, info)| info.access & ACCESS_WRITE != 0).map(|(file, _)| file);
        self.written.extend(written.map(|file| (file, (lane, sequence))));
        self.open_lane(lane).push_back(Waiting { record, sequence, after, written });
        None
    }

    /// The oldest record of all is always ready.
    fn is_ready(&self, waiting: &Waiting) -> bool {
        let is_earlier = |lane: &VecDeque<Waiting>| {
            lane.front().is_some_and(|first| first.sequence < waiting.sequence)
        };
        match waiting.after {
            After::Nobody => true,
            After::Lane(writer) => !self.lanes.get(&self.lane_of(writer)).is_some_and(is_earlier),
            After::Everybody => !self.lanes.values().any(is_earlier),
        }
    }

    /// Adds one slice, from the lanes whose turn it is.
    pub fn take_into(&mut self, records: &mut Vec<Record>) {
        let mut room = SLICE_BYTES;
        for _ in 0..self.rotation.len() {
            let Some(name) = self.rotation.pop_front_if(|_| room > 0) else { return };
            let mut lane = self.lanes.remove(&name).unwrap_or_default();
            while let Some(next) = lane.pop_front_if(|first| room > 0 && self.is_ready(first)) {
                room = room.saturating_sub(next.record.queued_bytes());
                let is_last = |file: &File| {
                    self.written.get(file).is_some_and(|(_, last)| *last == next.sequence)
                };
                if let Some(file) = next.written.filter(is_last) {
                    self.written.remove(&file);
                }
                records.push(next.record);
            }
            if lane.is_empty() {
                self.followers.retain(|_, followed| {
                    self.lanes.contains_key(self.routes.get(followed).unwrap_or(followed))
                });
            } else {
                self.lanes.insert(name, lane);
                self.rotation.push_back(name);
            }
        }
    }

    /// The boot time of the oldest record.
    pub fn oldest_time(&self) -> Option<u64> {
        self.lanes.values().filter_map(|lane| Some(lane.front()?.record.header.time)).min()
    }

    pub fn shrink_to(&mut self, room: usize) {
        self.written.shrink_to(room);
    }
}
