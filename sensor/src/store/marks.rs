//! Labels and known files, which outlast their session and are shared between agents.

use rusqlite::{Transaction, params};
use serde::Serialize;

use super::{Problem, Store, StoreError};
use crate::{
    capture::clock,
    event::FileId,
    marks::{FILE_LIMIT, Mark},
    session::Marks,
};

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
                "SELECT sequence, kind, device, inode, generation, body FROM file_marks WHERE sequence > ?1 ORDER BY sequence",
            )?;
            for row in query.query_map([reached], |row| <(i64, String, u32, i64, u32, String)>::try_from(row))? {
                let (sequence, kind, device, inode, generation, body) = row?;
                let file = FileId { device, inode: inode.cast_unsigned(), generation };
                // One that cannot be read must not keep the rest from being loaded.
                match kind.as_str() {
                    LABELS => serde_json::from_str(&body).map(|it| labels.load(file, it)),
                    _ => serde_json::from_str(&body).map(|it| known_files.load(file, it)),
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
    changes: impl Iterator<Item = (FileId, Option<&'a V>)>,
) -> Result<(), Problem> {
    let mut insert = transaction.prepare_cached(
        "INSERT OR REPLACE INTO file_marks (kind, device, inode, generation, rank, body, stored) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
    )?;
    let mut delete = transaction.prepare_cached(
        "DELETE FROM file_marks WHERE (kind, device, inode, generation) = (?1, ?2, ?3, ?4)",
    )?;
    for (FileId { device, inode, generation }, mark) in changes {
        let inode = inode.cast_signed();
        match mark {
            Some(mark) => insert.execute(params![
                kind,
                device,
                inode,
                generation,
                mark.rank(),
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
