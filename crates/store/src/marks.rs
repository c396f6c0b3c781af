//! Labels and known files, which outlast their session and are shared between agents.

use rusqlite::{Transaction, params};
use sensor_host::clock;
use sensor_model::{
    event::FileId,
    marks::{FILE_LIMIT, Mark, MarkEntry, Marks},
};
use serde::Serialize;

use crate::{Problem, Store, StoreError};

const LABELS: &str = "labels";
const KNOWN_FILE: &str = "known_file";

impl Store {
    /// Makes the next exchange load every stored mark.
    pub fn rewind_marks(&mut self) {
        self.marks_read = 0;
    }

    /// Stores what this sensor has changed, and loads what others have added.
    pub fn exchange_marks(&mut self, marks: &mut Marks) -> Result<(), StoreError> {
        let Marks { labels, known_files } = marks;
        if labels.unsaved().next().is_some() || known_files.unsaved().next().is_some() {
            self.write(|transaction| {
                save(transaction, LABELS, labels.unsaved())?;
                // Without a generation, a stale entry would make a secret of some later file.
                save(
                    transaction,
                    KNOWN_FILE,
                    known_files.unsaved().filter(|(file, _)| file.generation != 0),
                )
            })?;
            labels.set_saved();
            known_files.set_saved();
        }
        let mut fault = None;
        self.marks_read = self.read(|connection| {
            let mut reached = self.marks_read;
            let mut query = connection.prepare_cached(
                "SELECT sequence, kind, device, inode, generation, rank, body FROM file_marks WHERE sequence > ?1 ORDER BY sequence",
            )?;
            for row in query.query_map([reached], |row| <(i64, String, u32, i64, u32, i64, String)>::try_from(row))? {
                let (sequence, kind, device, inode, generation, worth, body) = row?;
                let file = FileId { device, inode: inode.cast_unsigned(), generation };
                // One that cannot be read must not keep the rest from being loaded.
                match kind.as_str() {
                    LABELS => serde_json::from_str(&body).map(|labels_of_file| labels.load(file, labels_of_file, worth)),
                    _ => serde_json::from_str(&body).map(|known| known_files.load(file, known, worth)),
                }
                .unwrap_or_else(|error| fault = Some(error));
                reached = sequence;
            }
            Ok(reached)
        })?;
        fault.map_or(Ok(()), |error| Err(StoreError::new(&self.folder, error.into())))
    }
}

fn save<'a, V: Mark + Serialize + 'a>(
    transaction: &Transaction,
    kind: &str,
    changes: impl Iterator<Item = (FileId, Option<&'a MarkEntry<V>>)>,
) -> Result<(), Problem> {
    let mut insert = transaction.prepare_cached(
        "INSERT OR REPLACE INTO file_marks (kind, device, inode, generation, rank, body, stored) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
    )?;
    let mut delete = transaction.prepare_cached(
        "DELETE FROM file_marks WHERE (kind, device, inode, generation) = (?1, ?2, ?3, ?4)",
    )?;
    for (FileId { device, inode, generation }, entry) in changes {
        let inode = inode.cast_signed();
        match entry {
            Some(entry) => insert.execute(params![
                kind,
                device,
                inode,
                generation,
                entry.worth(),
                serde_json::to_string(&entry.mark)?,
                clock::now().0
            ])?,
            None => delete.execute(params![kind, device, inode, generation])?,
        };
    }
    transaction.execute(
        "DELETE FROM file_marks WHERE sequence IN (SELECT sequence FROM file_marks WHERE kind = ?1 ORDER BY rank DESC LIMIT -1 OFFSET ?2)",
        params![kind, FILE_LIMIT as u32],
    )?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use sensor_model::{
        marks::{KnownFile, Owner, Reason},
        time::Time,
    };

    #[test]
    fn floods_from_other_sensors_push_no_modest_sessions_mark_out_of_the_store() {
        let mut store = Store::in_memory("none".as_ref()).unwrap();
        let file = |inode| FileId { device: 1, inode, generation: 1 };
        let known = |reason| KnownFile { path: String::new(), reason, seen: Time(1), user: None };
        let sessions = [
            (0..100, Reason::Weak),
            (100..40_000, Reason::Strong),
            (40_000..80_000, Reason::Strong),
        ];
        // None has heard of the others when it stores its own.
        for (inodes, reason) in sessions {
            let mut marks = Marks::default();
            marks.known_files.writer = Owner::of(&inodes.start.to_string());
            inodes.for_each(|inode| marks.known_files.insert(file(inode), known(reason)));
            store.exchange_marks(&mut marks).unwrap();
            store.exchange_marks(&mut marks).unwrap();
        }
        let mut marks = Marks::default();
        store.rewind_marks();
        store.exchange_marks(&mut marks).unwrap();
        assert!((0..100).all(|inode| marks.known_files.get(file(inode)).is_some()));
        let count =
            store.connection.query_row("SELECT count(*) FROM file_marks", [], |row| row.get(0));
        assert!(count.is_ok_and(|count: u32| (30_000..=FILE_LIMIT as u32).contains(&count)));
    }
}
