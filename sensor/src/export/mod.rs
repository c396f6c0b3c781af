//! Where actions, alerts and snapshots go: files, the terminal and NATS.

pub mod json;
mod lines;
mod messages;
mod nats;
mod records;
pub mod story;

use self::messages::Record;
pub use self::{
    lines::{LineFile, Pace, report_write_failure},
    nats::{Publisher, Server},
    records::{ActionRecord, AlertRecord, Records, SnapshotRecord},
};
use crate::{config::Mode, console};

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
    }

    pub fn tell(&self, record: &AlertRecord) {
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

    /// Returns whether every file got all of its records.
    pub fn close(self) -> bool {
        let files = [self.actions, self.alerts, self.snapshots].into_iter().flatten();
        files.map(LineFile::close).filter(|is_whole| !is_whole).count() == 0
    }
}
