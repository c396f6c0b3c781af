//! Keeping a session's audit trail a second behind it.
//!
//! An action is stored soon after it first occurs, and again as its turn ends if it has changed.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
};

use sensor_host::losses::Stage;
use sensor_model::{
    config::Mode,
    time::Time,
    trail::{BaselineSummary, SessionRecord, TrailEntry},
    turn::TurnId,
    verdict::{Halt, Risk},
};
use sensor_store::{Problem, TrailWriter};

use super::{Engine, Followed};

const PIECE_LIMIT: usize = 2048;

/// A piece of a turn that was still open.
struct Stored {
    number: i64,
    length: usize,
    digest: u64,
}

/// A turn, or as much of it as came before a snapshot.
struct Finished {
    turn: TurnId,
    time: Time,
    /// Its place among the session's pending actions.
    place: Range<usize>,
    risk: Option<Risk>,
    stored: Vec<Stored>,
}

/// The counts of actions, lost and skimmed events, alerts and processes; and the rest that can change.
type Standing = ([u64; 5], Risk, Mode, Option<Halt>);

#[derive(Default)]
pub(super) struct TrailBuffer {
    open: HashMap<TurnId, Vec<Stored>>,
    finished: Vec<Finished>,
    /// How the session stood when it was last stored.
    standing: Option<Standing>,
    /// The store has its trail already, and keeps that.
    pub is_shut: bool,
}

/// Of what can change after an action's first occurrence.
fn digest(entries: &[TrailEntry]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for TrailEntry { count, details, .. } in entries {
        (count, details.labelled, details.made_from.len()).hash(&mut hasher);
    }
    hasher.finish()
}

fn length(stored: &[Stored]) -> usize {
    stored.iter().map(|piece| piece.length).sum()
}

impl TrailBuffer {
    pub fn finish(&mut self, turn: TurnId, time: Time, place: Range<usize>, risk: Option<Risk>) {
        let stored = self.open.remove(&turn).unwrap_or_default();
        if !self.is_shut && (risk.is_some() || !place.is_empty()) {
            self.finished.push(Finished { turn, time, place, risk, stored });
        }
    }

    /// The pending actions go with a snapshot, whether the store has taken them or not.
    pub fn forget_pending(&mut self) {
        let unstored =
            self.finished.drain(..).map(|finished| finished.place.len() - length(&finished.stored));
        Stage::Trail.lose(unstored.sum::<usize>() as u64);
    }
}

impl Finished {
    fn store(&self, pending: &[TrailEntry], trail: &mut TrailWriter) -> Result<(), Problem> {
        let mut rest = &pending[self.place.clone()];
        for stored in &self.stored {
            let (entries, later) = rest.split_at(stored.length);
            if digest(entries) != stored.digest {
                trail.amend(stored.number, entries)?;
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

impl Engine {
    /// Stores what is new of the session, if anything is.
    pub fn keep_trail(&self, followed: &mut Followed) {
        let counts = followed.session.counts();
        let (processes, risk) =
            (followed.session.lineage.count() as u64, followed.session.detector.status().risk);
        let counts = [counts.actions, counts.lost, counts.skimmed, followed.incidents, processes];
        let standing = Some((counts, risk, followed.mode(), followed.halt));
        if followed.trail_buffer.standing != standing || !followed.trail_buffer.finished.is_empty()
        {
            followed.trail_buffer.standing = standing.filter(|_| self.store_trail(followed));
        }
    }

    /// Returns whether the store has taken it. What it has not taken is tried again.
    pub(super) fn store_trail(&self, followed: &mut Followed) -> bool {
        if followed.trail_buffer.is_shut {
            return true;
        }
        let detector = &followed.session.detector;
        let record = SessionRecord {
            overview: followed.overview(),
            tags: followed.records.heading.tags.clone(),
            matrices: *detector.matrices(),
            baseline: Some(BaselineSummary::new(detector.fingerprint(), &self.config.srm)),
        };
        let work = |trail: &mut TrailWriter| {
            let TrailBuffer { open, finished, .. } = &followed.trail_buffer;
            finished.iter().try_for_each(|finished| finished.store(&followed.pending, trail))?;
            let mut added = Vec::new();
            for (turn, actions) in followed.session.open_turns() {
                let known = open.get(&turn).map_or(0, |stored| length(stored));
                for actions in actions[known..].chunks(PIECE_LIMIT) {
                    let entries: Vec<TrailEntry> =
                        actions.iter().map(|action| self.entry(followed, action)).collect();
                    let number = trail.add(turn, followed.reached, &entries, None)?;
                    added.push((
                        turn,
                        Stored { number, length: entries.len(), digest: digest(&entries) },
                    ));
                }
            }
            Ok(added)
        };
        let Some(added) =
            self.store_writer.attempt(|store| store.store_session(&record, followed.reached, work))
        else {
            return false;
        };
        followed.trail_buffer.finished.clear();
        for (turn, stored) in added {
            followed.trail_buffer.open.entry(turn).or_default().push(stored);
        }
        true
    }

    /// A replay of a session that the store has leaves its trail as it is, like its alerts.
    pub fn spare_stored_trail(&self, followed: &mut Followed) {
        let kept =
            self.store_writer.attempt(|store| store.kept_actions(&followed.start.session_id));
        followed.trail_buffer.is_shut = kept > Some(0);
    }
}
