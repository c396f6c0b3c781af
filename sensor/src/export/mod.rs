//! Where actions, alerts and snapshots go: files, the terminal and NATS.

pub mod json;
mod messages;
mod nats;
mod records;
pub mod story;

use std::{
    fs::File,
    io::{self, Write},
};

use self::messages::Record;
pub use self::{
    nats::{Publisher, Server},
    records::{ActionRecord, AlertRecord, Records, SnapshotRecord},
};
use crate::{config::Mode, console};

const BUFFER_BYTES: usize = 1 << 16;

/// A JSON Lines file. It writes whole lines only, so several runs can append to one file.
pub struct LineFile {
    name: String,
    /// None once a write has failed.
    file: Option<File>,
    buffer: Vec<u8>,
}

impl LineFile {
    pub fn new(name: String, file: File) -> Self {
        Self { name, file: Some(file), buffer: Vec::new() }
    }

    fn write(&mut self, record: &impl serde::Serialize) {
        self.buffer.extend(json::to_line(record));
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if let Some(Err(error)) = self.file.as_mut().map(|file| file.write_all(&self.buffer)) {
            report_write_failure(&self.name, &error);
            self.file = None;
        }
        self.buffer.clear();
    }
}

pub fn report_write_failure(name: &str, error: &io::Error) {
    console::say(format_args!(
        "cannot write to {name}: {error}. Free some space or choose another file; nothing more goes there"
    ));
}

#[derive(Default)]
pub struct Outputs {
    pub actions: Option<LineFile>,
    pub alerts: Option<LineFile>,
    pub snapshots: Option<LineFile>,
    pub nats: Option<Publisher>,
    pub names_on_nats: bool,
    /// Whether alerts are told on standard error, and whether in colour.
    pub console: Option<bool>,
    /// The actions since the last snapshot.
    pending: Vec<ActionRecord>,
}

impl Outputs {
    fn wants_snapshots(&self) -> bool {
        self.snapshots.is_some() || self.nats.is_some()
    }

    pub fn wants_actions(&self) -> bool {
        self.actions.is_some() || self.wants_snapshots()
    }

    pub fn action(&mut self, record: ActionRecord) {
        self.actions.iter_mut().for_each(|file| file.write(&record));
        if self.wants_snapshots() {
            self.pending.push(record);
        }
    }

    pub fn alert(&mut self, record: &AlertRecord) {
        if let Some(file) = &mut self.alerts {
            file.write(record);
            file.flush();
        }
        self.nats.iter().for_each(|nats| nats.send(Record::Alert(Box::new(record.clone()))));
        if let Some(colour) = self.console.filter(|_| record.mode != Mode::Shadow) {
            console::write_block(&format!("\n{}\n", story::tell(record, colour)));
        }
    }

    pub fn snapshot(&mut self, mut record: SnapshotRecord) {
        record.actions = std::mem::take(&mut self.pending);
        self.snapshots.iter_mut().for_each(|file| file.write(&record));
        self.flush();
        if let Some(nats) = &self.nats {
            if !self.names_on_nats {
                record.actions.iter_mut().for_each(|action| action.names = None);
            }
            nats.send(Record::Snapshot(Box::new(record)));
        }
    }

    pub fn flush(&mut self) {
        [&mut self.actions, &mut self.snapshots].into_iter().flatten().for_each(LineFile::flush);
    }

    pub fn has_failed(&self) -> bool {
        [&self.actions, &self.alerts, &self.snapshots]
            .into_iter()
            .flatten()
            .any(|it| it.file.is_none())
    }
}
