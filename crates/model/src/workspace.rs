//! What the sensor and a session's workspace helper tell each other. None of it holds a file's contents.

use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::{text::short_id, time::Time, turn::TurnId};

/// Only root can enter it. It is no part of a state folder, which may be the agent's to read, or be
/// copied to another host.
pub const CHECKPOINT_FOLDER: &str = "/var/lib/agent-sensor-checkpoints";

/// It needs no state folder, which the session may have deleted.
pub fn undo_command(session_id: &str) -> String {
    format!("agent-sensor undo {}", short_id(session_id))
}

/// To the helper, in the order of the session's events.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub enum Activity {
    Touch(Touch),
    /// What the model asked for, redacted. It comes before that turn's first change.
    Command(TurnId, String),
    TurnEnded(TurnId),
    /// Some touches are missing.
    Gap,
    /// All that happened before the last `HelperReport::Sync` has been sent.
    Synced,
    End,
}

/// Something that the session did to a file.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub struct Touch {
    pub time: Time,
    pub turn: TurnId,
    pub pid: u32,
    pub path: Arc<str>,
    pub kind: TouchKind,
    pub by: Toucher,
}

#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum TouchKind {
    Read,
    /// An open for writing.
    Write {
        reads: bool,
        creates: bool,
    },
    Delete,
    Rename {
        from: Arc<str>,
    },
    /// A change of its mode or its owner.
    Attributes,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Toucher {
    /// The agent itself, or a shell that serves many of its commands.
    Agent,
    VersionControl,
    Archiver,
    Command,
}

/// From the helper.
#[derive(BorshSerialize, BorshDeserialize)]
pub enum HelperReport {
    Sync,
    WorkLost(LostWork),
    Changed(FileChanges),
    /// It has looked at the workspace for the last time.
    Done,
}

/// What has become of lost work.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Deleted,
    Reverted,
    Overwritten,
    /// More than one of those.
    Destroyed,
}

/// All that one turn has destroyed, and that nothing else holds.
#[derive(Clone, Debug, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct LostWork {
    pub turn: TurnId,
    pub pid: u32,
    pub fate: Fate,
    /// The first of the files, or the repository's folder.
    pub path: Arc<str>,
    /// The first few files, stashes, branches or repositories, in words.
    pub names: Vec<String>,
    pub count: u64,
    /// How many of them the checkpoint holds.
    pub restorable: u64,
}

impl LostWork {
    pub const NAME_LIMIT: usize = 20;

    /// With what the same turn has destroyed since.
    pub fn and(mut self, later: &Self) -> Self {
        self.names.extend(later.names.iter().cloned());
        self.names.truncate(Self::NAME_LIMIT);
        Self {
            fate: if self.fate == later.fate { self.fate } else { Fate::Destroyed },
            count: self.count.saturating_add(later.count),
            restorable: self.restorable.saturating_add(later.restorable),
            ..self
        }
    }
}

/// How many of the workspace's files a session has affected. Generated ones do not count.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, BorshSerialize, BorshDeserialize,
)]
#[serde(default)]
pub struct FileChanges {
    pub has_checkpoint: bool,
    pub changed: u64,
    pub made: u64,
    pub deleted: u64,
    pub lost: u64,
    pub restorable: u64,
    /// What the checkpoint lacks, and why, in words.
    pub left_out: Vec<String>,
}

impl FileChanges {
    pub fn without_checkpoint(reason: impl ToString) -> Self {
        Self { left_out: vec![reason.to_string()], ..Self::default() }
    }
}
