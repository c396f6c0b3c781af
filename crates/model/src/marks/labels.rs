//! The marks that sensitive files leave on the files that are written from them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FileMarks, Mark, rank};
use crate::{
    action::Action,
    capability::{Capability, Class, SOURCE_CODE, Sensitivity},
    config::LabelSettings,
    event::{FileId, Outcome, is_false},
    time::Time,
};

/// How many labels one file carries. The strongest stay.
const LABELS_PER_FILE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strength {
    SourceCode,
    Personal,
    WorkspaceSecret,
    Strong,
}

/// Its JSON form is stored: a new field needs a default, and no name may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    /// The portable name of what was read.
    pub secret: Arc<str>,
    pub strength: Strength,
    /// The program that read it.
    pub reader: Arc<str>,
    pub read_at: Time,
    /// Through how many files it has come.
    pub hops: u8,
    /// The sensor knows only that the model saw the secret before it wrote the file.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_inferred: bool,
    /// The file is a copy of the workspace's secret, and not only written by a program that read that.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_copy: bool,
}

impl Label {
    /// The label that an action takes from the sensitive thing that it reads.
    pub fn taken_by(action: &Action) -> Option<Self> {
        if action.effect.packs_source {
            return Self::new(SOURCE_CODE.into(), Strength::SourceCode, action);
        }
        let resource = &action.resource;
        let reads = action.effect.reads || resource.class == Class::CloudMetadata;
        let strength = match (resource.class, action.sensitivity) {
            (_, Sensitivity::None) => return None,
            (Class::Secret | Class::CloudMetadata, Sensitivity::Strong) => Strength::Strong,
            (Class::Secret, Sensitivity::Weak) => Strength::WorkspaceSecret,
            (Class::Home | Class::OtherUser, _) => Strength::Personal,
            _ => return None,
        };
        Self::new(resource.portable.shared(), strength, action).filter(|_| reads)
    }

    /// A weak label under the name of the very file that an action reads.
    pub fn of_file(action: &Action) -> Option<Self> {
        Self::new(action.resource.portable.whole().shared(), Strength::Personal, action)
    }

    fn new(secret: Arc<str>, strength: Strength, read: &Action) -> Option<Self> {
        let (reader, read_at) = (read.program().clone(), read.time);
        let label =
            Self { secret, strength, reader, read_at, hops: 0, is_inferred: false, is_copy: false };
        (read.outcome == Outcome::Ok).then_some(label)
    }

    pub fn is_personal(&self) -> bool {
        self.strength == Strength::Personal
    }

    pub fn is_source_code(&self) -> bool {
        self.strength == Strength::SourceCode
    }

    pub fn is_strong(&self) -> bool {
        self.strength == Strength::Strong
    }

    /// The row of the resource-flow matrix that it crosses from.
    pub fn capability(&self) -> Capability {
        if self.strength <= Strength::Personal { Capability::Read } else { Capability::Auth }
    }

    fn is_live(&self, now: Time, settings: &LabelSettings) -> bool {
        let (lasts, hops) = if self.is_strong() {
            (settings.strong_lasts, *settings.strong_hops)
        } else {
            (settings.weak_lasts, *settings.weak_hops)
        };
        now.since(self.read_at) < lasts && u32::from(self.hops) <= hops
    }
}

impl Mark for Vec<Label> {
    fn rank(&self) -> i64 {
        self.iter().map(|label| rank(label.is_strong(), label.read_at)).max().unwrap_or_default()
    }
}

pub type FileLabels = FileMarks<Vec<Label>>;

impl FileLabels {
    pub fn live(&self, file: FileId, now: Time, settings: &LabelSettings) -> Vec<Label> {
        self.get(file)
            .into_iter()
            .flatten()
            .filter(|label| label.is_live(now, settings))
            .cloned()
            .collect()
    }

    /// Passes a label on to a file, unless it has come too far. Returns whether that is news.
    pub fn mark(
        &mut self,
        file: FileId,
        label: &Label,
        now: Time,
        settings: &LabelSettings,
    ) -> bool {
        let label = Label { hops: label.hops.saturating_add(1), ..label.clone() };
        let mut labels = self.live(file, now, settings);
        let is_stale = |known: &Label| {
            known.secret == label.secret
                && (known.is_copy, !known.is_inferred, known.read_at)
                    < (label.is_copy, !label.is_inferred, label.read_at)
        };
        labels.retain(|known| !is_stale(known));
        if !label.is_live(now, settings) || labels.iter().any(|known| known.secret == label.secret)
        {
            return false;
        }
        labels.push(label);
        labels.sort_by_key(|label| std::cmp::Reverse((label.strength, label.read_at)));
        labels.truncate(LABELS_PER_FILE);
        self.insert(file, labels);
        true
    }

    /// The file may no longer hold the secrets that were copied into it.
    pub fn clear_copy_flags(&mut self, file: FileId) {
        if let Some(labels) =
            self.get(file).filter(|labels| labels.iter().any(|label| label.is_copy))
        {
            let doubted = labels.iter().map(|label| Label { is_copy: false, ..label.clone() });
            self.insert(file, doubted.collect());
        }
    }
}
