//! The names that wait to be looked at again, each with what the session has done to it.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use sensor_model::{
    turn::TurnId,
    workspace::{TouchKind, Toucher},
};

use crate::state::{Name, ancestors};

/// A file is looked at once nobody has written to it for this long, or at the latest then.
const WRITE_PAUSE: Duration = Duration::from_millis(30);
const WRITE_WAIT: Duration = Duration::from_millis(300);
/// The agent's own turn goes on until its next tool call, so what it does counts as done by then.
const AGENT_WAIT: Duration = Duration::from_millis(300);
/// A command's changes are looked at as it ends, or pauses for this long, or at the latest then.
const TURN_PAUSE: Duration = Duration::from_secs(2);
const TURN_WAIT: Duration = Duration::from_secs(10);
const EDIT_LIMIT: usize = 8;

/// Who in the session has read a file.
#[derive(Clone, Copy, Default)]
pub struct Readers {
    /// The last process that did.
    pub last: Option<u32>,
    /// The last turn in which an archiver did.
    pub packed_in: Option<TurnId>,
}

/// One change by the session to one name.
pub struct Edit {
    pub turn: TurnId,
    pub pid: u32,
    pub kind: TouchKind,
    pub by: Toucher,
    /// As they were just before it.
    pub readers: Readers,
    pub arrived: Instant,
}

impl Edit {
    /// Whether one program has read the file and written it. An agent reads all files, whatever it
    /// then writes, and git reads what it reverts.
    pub fn is_in_place(&self) -> bool {
        let has_read = self.readers.last == Some(self.pid)
            || matches!(self.kind, TouchKind::Write { reads: true, .. });
        has_read && self.by == Toucher::Command
    }
}

pub struct Waiting {
    pub edits: Vec<Rc<Edit>>,
    /// For a repository's folder: the session has changed more than its index and its objects.
    pub moves_references: bool,
    first: Instant,
    last: Instant,
}

#[derive(Default)]
pub struct WaitingNames(pub HashMap<Name, Waiting>);

impl WaitingNames {
    /// What the session has done to the name, or to a folder above it, in order.
    pub fn edits_of(&self, name: &[u8]) -> Vec<Rc<Edit>> {
        let mut edits = Vec::new();
        for (above, waiting) in
            ancestors(name).filter_map(|above| Some((above, self.0.get(above)?)))
        {
            let counts = |edit: &&Rc<Edit>| above == name || edit.kind != TouchKind::Attributes;
            edits.extend(waiting.edits.iter().filter(counts).cloned());
        }
        edits.sort_by_key(|edit| edit.arrived);
        edits
    }
}

#[derive(Default)]
pub struct Pending {
    pub names: WaitingNames,
    /// When each turn that is still open has last changed anything.
    turns: HashMap<TurnId, Instant>,
}

impl Pending {
    pub fn add(&mut self, name: &[u8], edit: Option<Rc<Edit>>) -> &mut Waiting {
        let now = Instant::now();
        let new = || Waiting { edits: Vec::new(), moves_references: false, first: now, last: now };
        let waiting = self.names.0.entry(name.to_vec()).or_insert_with(new);
        waiting.last = now;
        if let Some(edit) = edit {
            if waiting.edits.len() == EDIT_LIMIT {
                waiting.edits.remove(EDIT_LIMIT / 2);
            }
            waiting.edits.push(edit);
        }
        waiting
    }

    pub fn note_activity(&mut self, turn: TurnId) {
        self.turns.insert(turn, Instant::now());
    }

    pub fn end_turn(&mut self, turn: TurnId) {
        self.turns.remove(&turn);
    }

    /// For a name that the session has changed again while it was being looked at.
    pub fn put_back(&mut self, name: &[u8], earlier: Waiting) {
        if let Some(later) = self.names.0.insert(name.to_vec(), earlier) {
            for edit in later.edits {
                self.add(name, Some(edit)).moves_references |= later.moves_references;
            }
        }
    }

    pub fn has_edits(&self) -> bool {
        self.names.0.values().any(|waiting| !waiting.edits.is_empty())
    }

    pub fn has_edits_of(&self, name: &[u8]) -> bool {
        !self.names.edits_of(name).is_empty()
    }

    /// Those whose changes are complete, as far as can be told.
    pub fn take_due(&mut self, takes_users_changes: bool) -> WaitingNames {
        let (now, turns) = (Instant::now(), &self.turns);
        let is_done = |edit: &Rc<Edit>| {
            turns.get(&edit.turn).is_none_or(|changed| now - *changed >= TURN_PAUSE)
                || now - edit.arrived
                    >= if edit.by == Toucher::Agent { AGENT_WAIT } else { TURN_WAIT }
        };
        let is_due = |_: &Name, waiting: &mut Waiting| {
            (takes_users_changes || !waiting.edits.is_empty())
                && (now - waiting.last >= WRITE_PAUSE || now - waiting.first >= WRITE_WAIT)
                && waiting.edits.iter().all(is_done)
        };
        WaitingNames(self.names.0.extract_if(is_due).collect())
    }
}
