//! What a session has done, in a few lines.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    text::{first_of, grouped, short_id, size},
    workspace::{FileChanges, undo_command},
};

/// It is stored, and part of a session's JSON: fields may be added; none may change or go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Receipt {
    /// None where checkpoints are off.
    pub files: Option<FileChanges>,
    /// Each host that was reached, with the bytes that were sent there.
    pub hosts: BTreeMap<Arc<str>, u64>,
    pub secrets: BTreeSet<Arc<str>>,
    /// There were more hosts or secrets than it names.
    pub is_cut: bool,
}

impl Receipt {
    /// Each with its title.
    pub fn lines(&self, session_id: &str) -> Vec<(&'static str, String)> {
        let mut lines = Vec::new();
        if let Some(files) = &self.files {
            lines.extend(files.has_checkpoint.then(|| ("files", describe(files, session_id))));
            let title =
                if files.has_checkpoint { "not in the checkpoint" } else { "no checkpoint" };
            lines.extend(files.left_out.iter().map(|reason| (title, reason.clone())));
        }
        let mut hosts: Vec<_> = self.hosts.iter().collect();
        hosts.sort_by_key(|(_, bytes)| std::cmp::Reverse(**bytes));
        let hosts = hosts.iter().map(|(host, bytes)| format!("{host} ({} sent)", size(**bytes)));
        let list = |names: String| match (names.is_empty(), self.is_cut) {
            (true, _) => "none".into(),
            (false, true) => names + ", at least",
            (false, false) => names,
        };
        lines.push(("hosts reached", list(first_of(hosts, self.hosts.len() as u64))));
        lines.push(("secrets opened", list(first_of(&self.secrets, self.secrets.len() as u64))));
        lines
    }
}

fn describe(files: &FileChanges, session_id: &str) -> String {
    let [changed, made, deleted, lost] =
        [files.changed, files.made, files.deleted, files.lost].map(grouped);
    let counts = format!("{changed} changed, {made} made, {deleted} deleted; {lost} lost");
    if files.restorable > 0 {
        let share =
            if files.restorable < files.lost { grouped(files.restorable) } else { "that".into() };
        format!("{counts}; `{}` gives {share} back", undo_command(session_id))
    } else if files.changed + files.made + files.deleted > 0 {
        format!("{counts}; see `agent-sensor diff {}`", short_id(session_id))
    } else {
        counts
    }
}
