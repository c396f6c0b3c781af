//! Which turns are open.

use std::mem;

use foldhash::HashMap;
use sensor_model::{
    time::{Span, Time},
    turn::{FIRST_HOUSEKEEPING, TurnId},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnKind {
    ToolCall,
    /// What an earlier tool call has left running, after a pause, or what only looked like a tool
    /// call as it began. It is listed, and not counted.
    Background,
    Housekeeping,
}

/// Why processes go on in a new turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// What they are doing has turned out to be a tool call.
    SameWork,
    Pause,
    /// A shell that serves many commands has finished one.
    NextCommand,
}

/// What later stages must hear before the next action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TurnChange {
    /// The processes of `from` go on as `to`, and may still hold what they read.
    Continued {
        from: TurnId,
        to: TurnId,
        cause: Cause,
    },
    Closed(TurnId, TurnKind),
}

struct OpenTurn {
    kind: TurnKind,
    processes: u32,
    last_active: Time,
}

pub struct Turns {
    open: HashMap<TurnId, OpenTurn>,
    pub next_call: TurnId,
    pub next_housekeeping: TurnId,
    changes: Vec<TurnChange>,
}

impl Turns {
    pub fn new() -> Self {
        Self {
            open: HashMap::default(),
            next_call: 1,
            next_housekeeping: FIRST_HOUSEKEEPING,
            changes: Vec::new(),
        }
    }

    /// The number that the next turn of this kind will get.
    pub fn next(&self, kind: TurnKind) -> TurnId {
        let (next, numbers) = match kind {
            TurnKind::Housekeeping => (self.next_housekeeping, FIRST_HOUSEKEEPING..TurnId::MAX),
            _ => (self.next_call, 1..FIRST_HOUSEKEEPING),
        };
        if numbers.contains(&next) { next } else { numbers.start }
    }

    /// A new turn, which a process must enter. It stays open for as long as one is in it.
    pub fn begin(&mut self, kind: TurnKind, now: Time) -> TurnId {
        let turn = self.next(kind);
        match kind {
            TurnKind::Housekeeping => self.next_housekeeping = turn + 1,
            _ => self.next_call = turn + 1,
        }
        self.open.entry(turn).or_insert(OpenTurn { kind, processes: 0, last_active: now });
        turn
    }

    pub fn is_open(&self, turn: TurnId) -> bool {
        self.open.contains_key(&turn)
    }

    /// Keeps a turn that has begun as a tool call from being counted.
    pub fn discount(&mut self, turn: TurnId) {
        let open = self.open.get_mut(&turn).filter(|open| open.kind == TurnKind::ToolCall);
        open.into_iter().for_each(|open| open.kind = TurnKind::Background);
    }

    pub fn enter(&mut self, turn: TurnId) {
        self.open.entry(turn).and_modify(|open| open.processes += 1);
    }

    pub fn leave(&mut self, turn: TurnId) {
        if let Some(open) = self.open.get_mut(&turn) {
            open.processes -= 1;
            if open.processes == 0 {
                self.changes.push(TurnChange::Closed(turn, open.kind));
                self.open.remove(&turn);
            }
        }
    }

    /// Moves one process from its turn to another.
    pub fn transfer(&mut self, turn: &mut TurnId, to: TurnId) {
        self.enter(to);
        self.leave(mem::replace(turn, to));
    }

    /// Notes activity, and returns for how long there had been none.
    pub fn touch(&mut self, turn: TurnId, now: Time) -> Span {
        let last = self.open.get_mut(&turn).map(|open| mem::replace(&mut open.last_active, now));
        now.since(last.unwrap_or(now))
    }

    /// A new turn for processes of `from`.
    pub fn continue_as(&mut self, from: TurnId, kind: TurnKind, cause: Cause, now: Time) -> TurnId {
        let to = self.begin(kind, now);
        self.changes.push(TurnChange::Continued { from, to, cause });
        to
    }

    pub fn take_changes(&mut self) -> Vec<TurnChange> {
        mem::take(&mut self.changes)
    }
}
