//! Writing a session's audit trail in pieces. This runs on the store's thread.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use sensor_model::{
    time::Time,
    trail::{SessionRecord, TrailEntry},
    turn::TurnId,
    verdict::Risk,
};
use sensor_store::{Problem, StoreWriter, TrailWriter};

const PIECE_LIMIT: usize = 2048;

/// Actions of one turn.
pub struct Part {
    pub turn: TurnId,
    pub time: Time,
    pub entries: Arc<[TrailEntry]>,
    /// Where the turn has ended.
    pub risk: Option<Risk>,
    /// All of the turn since the last snapshot. Otherwise these only follow its earlier parts.
    pub is_whole: bool,
}

/// A stored piece of a turn that was still open.
#[derive(Clone)]
struct Piece {
    number: i64,
    length: usize,
    digest: u64,
}

#[derive(Default)]
pub struct StoredTrail {
    open: HashMap<TurnId, Vec<Piece>>,
    /// What the store has refused since the last snapshot.
    unstored: Vec<Part>,
}

/// Of what can change after an action's first occurrence.
fn digest(entries: &[TrailEntry]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for TrailEntry { count, details, .. } in entries {
        (count, details.labelled, details.made_from.len()).hash(&mut hasher);
    }
    hasher.finish()
}

impl StoredTrail {
    /// Returns whether the store has taken them. What it has not taken is tried again.
    pub fn store(
        &mut self,
        parts: Vec<Part>,
        record: &SessionRecord,
        time: Time,
        writer: &StoreWriter,
    ) -> bool {
        self.unstored.extend(parts);
        let work = |trail: &mut TrailWriter| {
            let mut open = self.open.clone();
            self.unstored.iter().try_for_each(|part| part.store(&mut open, trail)).map(|()| open)
        };
        let Some(open) = writer.attempt(|store| store.store_session(record, time, work)) else {
            return false;
        };
        (self.open, self.unstored) = (open, Vec::new());
        true
    }

    /// At a snapshot, with which every turn starts afresh. Returns how many actions are lost.
    pub fn forget_unstored(&mut self) -> u64 {
        let whole = self.unstored.drain(..).filter(|part| part.is_whole);
        let lost = whole.map(|part| {
            let pieces = self.open.remove(&part.turn).unwrap_or_default();
            part.entries.len().saturating_sub(pieces.iter().map(|piece| piece.length).sum())
        });
        let count = lost.sum::<usize>() as u64;
        self.open.clear();
        count
    }
}

impl Part {
    fn store(
        &self,
        open: &mut HashMap<TurnId, Vec<Piece>>,
        trail: &mut TrailWriter,
    ) -> Result<(), Problem> {
        if !self.is_whole {
            for entries in self.entries.chunks(PIECE_LIMIT) {
                let number = trail.add(self.turn, self.time, entries, None)?;
                let piece = Piece { number, length: entries.len(), digest: digest(entries) };
                open.entry(self.turn).or_default().push(piece);
            }
            return Ok(());
        }
        let mut rest = &self.entries[..];
        for piece in open.remove(&self.turn).unwrap_or_default() {
            let Some((entries, later)) = rest.split_at_checked(piece.length) else { break };
            if digest(entries) != piece.digest {
                trail.amend(piece.number, entries)?;
            }
            rest = later;
        }
        while rest.len() > PIECE_LIMIT {
            let (entries, later) = rest.split_at(PIECE_LIMIT);
            trail.add(self.turn, self.time, entries, None)?;
            rest = later;
        }
        if self.risk.is_some() || !rest.is_empty() {
            trail.add(self.turn, self.time, rest, self.risk)?;
        }
        Ok(())
    }
}
