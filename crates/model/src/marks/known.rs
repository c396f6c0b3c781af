//! What is remembered of a file by its identity, from one session to the next.

use serde::{Deserialize, Serialize};

use super::{Mark, rank};
use crate::time::{Span, Time};

/// Its JSON form is stored: a new field needs a default, and no name may change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownFile {
    /// The name that it had then.
    pub path: String,
    pub reason: Reason,
    pub seen: Time,
    /// Where given, it holds for this user's sessions alone. In a mount namespace of its own, an
    /// agent can show any file under a secret's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// A secret or a start-up file.
    Strong,
    Weak,
    /// An agent wrote it among trusted programs, without an installer.
    Planted,
    /// A personal file or folder that an agent gave another name.
    Moved,
    /// A folder that an agent made among personal files.
    Made,
}

impl KnownFile {
    /// People go on to use what an agent has moved or made, so after `lasts` only its place counts.
    pub fn holds(&self, now: Time, lasts: Span) -> bool {
        !matches!(self.reason, Reason::Moved | Reason::Made) || now.since(self.seen) < lasts
    }
}

impl Mark for KnownFile {
    fn rank(&self) -> i64 {
        rank(self.reason == Reason::Strong, self.seen)
    }
}
