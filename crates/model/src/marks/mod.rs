//! What is known about files by their identity: labels, and what made a file sensitive.

mod known;
mod labels;
mod table;

pub use self::{
    known::{KnownFile, Reason},
    labels::{FileLabels, Label, Strength},
    table::{FILE_LIMIT, FileMarks, Mark, MarkRow, Owner, rank},
};
use crate::event::FileId;

/// What is known of files by their identity. All sessions of a sensor share it.
#[derive(Default)]
pub struct Marks {
    pub labels: FileLabels,
    pub known_files: FileMarks<KnownFile>,
}

/// Marks on their way to the store, or from it.
#[derive(Default)]
pub struct MarkRows {
    pub labels: Vec<MarkRow<Vec<Label>>>,
    pub known_files: Vec<MarkRow<KnownFile>>,
}

impl MarkRows {
    pub fn count(&self) -> usize {
        self.labels.len() + self.known_files.len()
    }
}

impl Marks {
    /// The changes that are in no batch yet. They count as unsaved until `settle_batch`.
    pub fn take_batch(&mut self, batch: u64) -> MarkRows {
        MarkRows {
            labels: self.labels.take_batch(batch),
            known_files: self.known_files.take_batch(batch),
        }
    }

    pub fn settle_batch(&mut self, batch: u64, is_stored: bool) {
        self.labels.settle_batch(batch, is_stored);
        self.known_files.settle_batch(batch, is_stored);
    }

    pub fn load(&mut self, rows: MarkRows) {
        rows.labels.into_iter().for_each(|row| self.labels.load(row));
        rows.known_files.into_iter().for_each(|row| self.known_files.load(row));
    }

    /// The files that have become sensitive, or have ceased to be, since the last call.
    pub fn take_changes(&mut self) -> Vec<(FileId, bool)> {
        let changed =
            [self.known_files.take_unannounced(), self.labels.take_unannounced()].concat();
        let is_marked =
            |file| self.known_files.get(file).is_some() || self.labels.get(file).is_some();
        changed.into_iter().map(|file| (file, is_marked(file))).collect()
    }
}
