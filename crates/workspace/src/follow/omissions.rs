//! What a checkpoint lacks, and why.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use sensor_model::text::first_of;

/// For each reason.
const NAME_LIMIT: usize = 10_000;
const REASON_LIMIT: usize = 16;

#[derive(Default)]
pub struct Omissions {
    files: BTreeMap<String, BTreeSet<String>>,
    others: BTreeSet<String>,
}

pub fn reason(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::FileTooLarge => "larger than `file_mib` under [checkpoints]".into(),
        io::ErrorKind::QuotaExceeded => "over `size_mib` under [checkpoints]".into(),
        io::ErrorKind::StorageFull => "the checkpoints' disk is full".into(),
        kind => kind.to_string(),
    }
}

impl Omissions {
    pub fn add_file(&mut self, name: String, error: &io::Error) {
        if self.files.len() < REASON_LIMIT {
            let names = self.files.entry(reason(error)).or_default();
            names.extend((names.len() < NAME_LIMIT).then_some(name));
        }
    }

    pub fn add(&mut self, sentence: impl Into<String>) {
        self.others.extend((self.others.len() < REASON_LIMIT).then(|| sentence.into()));
    }

    pub fn add_overflow(&mut self) {
        self.add("some files, since there are more than `files` under [checkpoints]");
    }

    pub fn add_further_repositories(&mut self, limit: usize) {
        self.add(format!(
            "later changes to the stashes and branches of repositories beyond the first {limit}"
        ));
    }

    pub fn lines(&self) -> Vec<String> {
        let files = self
            .files
            .iter()
            .map(|(reason, names)| format!("{}: {reason}", first_of(names, names.len() as u64)));
        files.chain(self.others.iter().cloned()).collect()
    }
}
