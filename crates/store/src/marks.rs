//! Labels and known files, which outlast their session and are shared between agents.

use rusqlite::{Transaction, params};
use sensor_host::clock;
use sensor_model::{
    event::FileId,
    marks::{FILE_LIMIT, MarkRow, MarkRows},
};
use serde::Serialize;

use crate::{Problem, Store, StoreError};

const LABELS: &str = "labels";
const KNOWN_FILE: &str = "known_file";

impl Store {
    /// Makes `read_new_marks` give every stored mark.
    pub fn rewind_marks(&mut self) {
        self.marks_read = 0;
    }

    pub fn save_marks(&mut self, rows: &MarkRows) -> Result<(), StoreError> {
        if rows.count() == 0 {
            return Ok(());
        }
        self.write(|transaction| {
            save(transaction, LABELS, rows.labels.iter())?;
            // Without a generation, a stale entry would make a secret of some later file.
            let lasting = rows.known_files.iter().filter(|(file, _)| file.generation != 0);
            save(transaction, KNOWN_FILE, lasting)
        })
    }

    /// Adds to `rows` what has been stored since the last call. One that cannot be read is an
    /// error, and does not keep the rest from being added.
    pub fn read_new_marks(&mut self, rows: &mut MarkRows) -> Result<(), StoreError> {
        let mut fault = None;
        self.marks_read = self.read(|connection| {
            let mut reached = self.marks_read;
            let mut query = connection.prepare_cached(
                "SELECT sequence, kind, device, inode, generation, rank, body FROM file_marks WHERE sequence > ?1 ORDER BY sequence",
            )?;
            for row in query.query_map([reached], |row| <(i64, String, u32, i64, u32, i64, String)>::try_from(row))? {
                let (sequence, kind, device, inode, generation, worth, body) = row?;
                let file = FileId { device, inode: inode.cast_unsigned(), generation };
                match kind.as_str() {
                    LABELS => serde_json::from_str(&body).map(|labels| rows.labels.push((file, Some((labels, worth))))),
                    _ => serde_json::from_str(&body).map(|known| rows.known_files.push((file, Some((known, worth))))),
                }
                .unwrap_or_else(|error| fault = Some(error));
                reached = sequence;
            }
            Ok(reached)
        })?;
        fault.map_or(Ok(()), |error| Err(StoreError::new(&self.folder, error.into())))
    }
}

fn save<'a, V: Serialize + 'a>(
    transaction: &Transaction,
    kind: &str,
    changes: impl Iterator<Item = &'a MarkRow<V>>,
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
            Some((mark, worth)) => insert.execute(params![
                kind,
                device,
                inode,
                generation,
                worth,
                serde_json::to_string(mark)?,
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
        marks::{KnownFile, Marks, Owner, Reason},
        time::Time,
    };

    fn exchange(store: &mut Store, marks: &mut Marks) {
        store.save_marks(&marks.take_batch(0)).unwrap();
        marks.settle_batch(0, true);
        let mut rows = MarkRows::default();
        store.read_new_marks(&mut rows).unwrap();
        marks.load(rows);
    }

    #[test]
    fn a_mark_that_changes_on_its_way_to_the_store_is_not_undone_by_what_comes_back() {
        let (mut marks, file) = (Marks::default(), FileId { device: 1, inode: 1, generation: 1 });
        let known =
            KnownFile { path: String::new(), reason: Reason::Weak, seen: Time(1), user: None };
        marks.known_files.insert(file, known);
        let first = marks.take_batch(1);
        marks.known_files.remove(file);
        assert_eq!(marks.take_batch(2).count(), 1);
        marks.settle_batch(1, true);
        marks.load(first);
        assert!(marks.known_files.get(file).is_none());
        marks.settle_batch(2, false);
        assert_eq!(marks.take_batch(3).count(), 1);
    }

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
            exchange(&mut store, &mut marks);
            exchange(&mut store, &mut marks);
        }
        let mut marks = Marks::default();
        store.rewind_marks();
        exchange(&mut store, &mut marks);
        assert!((0..100).all(|inode| marks.known_files.get(file(inode)).is_some()));
        let count =
            store.connection.query_row("SELECT count(*) FROM file_marks", [], |row| row.get(0));
        assert!(count.is_ok_and(|count: u32| (30_000..=FILE_LIMIT as u32).contains(&count)));
    }
}
