//! What is known about files by their identity: labels, and what made a file sensitive.

mod known;
mod labels;
mod table;

pub use self::{
    known::{KnownFile, Reason},
    labels::{FileLabels, Label, Strength},
    table::{FILE_LIMIT, FileMarks, Mark, MarkEntry, Owner, rank},
};
use crate::event::FileId;

/// What is known of files by their identity. All sessions of a sensor share it.
#[derive(Default)]
pub struct Marks {
    pub labels: FileLabels,
    pub known_files: FileMarks<KnownFile>,
}

impl Marks {
    /// The files that have become sensitive, or have ceased to be, since the last call.
    pub fn take_changes(&mut self) -> Vec<(FileId, bool)> {
        let changed =
            [self.known_files.take_unannounced(), self.labels.take_unannounced()].concat();
        let is_marked =
            |file| self.known_files.get(file).is_some() || self.labels.get(file).is_some();
        changed.into_iter().map(|file| (file, is_marked(file))).collect()
    }
}
