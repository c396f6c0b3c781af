//! Which turns are open.

use std::mem;

use foldhash::HashMap;

use crate::time::{Span, Time};

pub type TurnId = u32;

/// What later stages must hear before the next action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnChange {
    /// The processes of `from` go on as `to`, and may still hold what they read.
    Continued {
        from: TurnId,
        to: TurnId,
    },
    Closed(TurnId),
}

struct OpenTurn {
    processes: u32,
    last_active: Time,
}

#[derive(Default)]
pub struct Turns {
    open: HashMap<TurnId, OpenTurn>,
    pub next: TurnId,
    changes: Vec<TurnChange>,
}

impl Turns {
    /// A new turn, which stays open for as long as some process is in it.
    pub fn begin(&mut self) -> TurnId {
        let turn = self.next;
        self.next = turn.wrapping_add(1);
        turn
    }

    pub fn enter(&mut self, turn: TurnId, now: Time) {
        self.open.entry(turn).or_insert(OpenTurn { processes: 0, last_active: now }).processes += 1;
    }

    pub fn leave(&mut self, turn: TurnId) {
        if let Some(open) = self.open.get_mut(&turn) {
            open.processes -= 1;
            if open.processes == 0 {
                self.open.remove(&turn);
                self.changes.push(TurnChange::Closed(turn));
            }
        }
    }

    /// Moves one process from its turn to another.
    pub fn transfer(&mut self, turn: &mut TurnId, to: TurnId, now: Time) {
        self.enter(to, now);
        self.leave(mem::replace(turn, to));
    }

    /// Notes activity, and returns for how long there had been none.
    pub fn touch(&mut self, turn: TurnId, now: Time) -> Span {
        let last = self.open.get_mut(&turn).map(|open| mem::replace(&mut open.last_active, now));
        now.since(last.unwrap_or(now))
    }

    pub fn note_continued(&mut self, from: TurnId, to: TurnId) {
        self.changes.push(TurnChange::Continued { from, to });
    }

    pub fn take_changes(&mut self) -> Vec<TurnChange> {
        mem::take(&mut self.changes)
    }
}
