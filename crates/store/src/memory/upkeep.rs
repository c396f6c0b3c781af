//! Consolidation, and memory's retention.

use rusqlite::{Connection, params};
use sensor_model::{config::Retention, memory::Consolidation, time::Time};

use super::{ENTRY_LIMIT, remove, save, select};
use crate::{Problem, Store, StoreError};

const DECAY: f64 = 0.98;
const GAIN: f64 = 0.05;
pub(super) const LEAST_SCORE: f64 = 0.05;
/// So many entries change in one commit, so that no sensor waits long for the lock.
const BATCH: usize = 500;

impl Store {
    pub fn consolidate(&mut self) -> Result<Consolidation, StoreError> {
        let mut done = Consolidation::default();
        (done.reinforced, done.decayed) = self.write(|transaction| {
            let read: u32 = transaction.query_row("SELECT count(*) FROM memories WHERE was_read AND archived = 0", [], |row| row.get(0))?;
            let age = "UPDATE memories SET score = score * ?1 + was_read * ?2, was_read = 0 WHERE archived = 0";
            Ok((read.into(), transaction.execute(age, [DECAY, GAIN])? as u64))
        })?;
        done.merged = self.in_batches(merge_some)?;
        done.archived = self.in_batches(archive_some)?;
        Ok(done)
    }

    fn in_batches(
        &mut self,
        work: fn(&Connection) -> Result<usize, Problem>,
    ) -> Result<u64, StoreError> {
        let mut total = 0;
        loop {
            match self.write(|transaction| work(transaction))? {
                0 => return Ok(total),
                count if count < BATCH => total += count as u64,
                count => {
                    total += count as u64;
                    self.let_others_write();
                }
            }
        }
    }
}

/// The oldest of the duplicates stays, and with it its id.
fn merge_some(connection: &Connection) -> Result<usize, Problem> {
    let mut query = connection.prepare_cached("SELECT sameness FROM memories WHERE sameness NOT NULL AND archived = 0 GROUP BY 1 HAVING count(*) > 1 LIMIT ?1")?;
    let groups: Vec<String> =
        query.query_map([BATCH as u32], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let mut count = 0;
    for sameness in groups {
        let condition = "sameness = ?1 AND archived = 0 ORDER BY number LIMIT ?2";
        let mut duplicates =
            select(connection, condition, params![sameness, BATCH as u32])?.into_iter();
        let Some((_, mut kept)) = duplicates.next() else { continue };
        for (number, other) in duplicates {
            remove(connection, number, &other)?;
            kept.absorb(other);
            count += 1;
        }
        save(connection, &kept)?;
        if count >= BATCH {
            break;
        }
    }
    Ok(count)
}

fn archive_some(connection: &Connection) -> Result<usize, Problem> {
    let faded = select(
        connection,
        "archived = 0 AND score < ?1 LIMIT ?2",
        params![LEAST_SCORE, BATCH as u32],
    )?;
    let count = faded.len();
    for (_, mut entry) in faded {
        entry.archived = true;
        save(connection, &entry)?;
    }
    Ok(count)
}

/// For room, the archived go first, and then the faintest of what alerts have left.
pub fn trim(connection: &Connection, settings: &Retention, now: Time) -> Result<(), Problem> {
    let batch = 10 * BATCH as u32;
    for (number, entry) in select(
        connection,
        "archived = 1 AND stored < ?1 LIMIT ?2",
        params![now.minus(settings.memory).0, batch],
    )? {
        remove(connection, number, &entry)?;
    }
    let totals = "SELECT count(*), coalesce(sum(bytes), 0) FROM memories INDEXED BY memories_by_room WHERE archived OR automatic";
    let (count, bytes): (i64, i64) = connection.query_row(totals, [], |row| row.try_into())?;
    let too_large = (bytes - settings.memory_mib.in_bytes()) / (bytes / count.max(1) + 1);
    let excess = too_large.max(count - ENTRY_LIMIT / 2).clamp(0, batch.into());
    if excess > 0 {
        // Of a flood's equal scores the newest go, so that it pushes out nothing earlier.
        let victims = "archived OR automatic ORDER BY archived DESC, count_of_like DESC, score, number DESC LIMIT ?1";
        let victims = format!(
            "number IN (SELECT number FROM (SELECT number, archived, automatic, score, count(*) OVER (PARTITION BY engagement, stored / 3600000000000) AS count_of_like FROM memories) WHERE {victims})"
        );
        for (number, entry) in select(connection, &victims, [excess])? {
            remove(connection, number, &entry)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use sensor_host::clock;
    use sensor_model::memory::Entry;
    use sensor_model::{memory::Kind, time::Span};

    #[test]
    fn retention_takes_the_archived_and_a_flood_and_no_persons_entry() {
        let mut store = Store::in_memory("none".as_ref()).unwrap();
        let entry = |id: &str, engagement, automatic, archived| {
            let mut entry = Entry::new(Kind::Finding, engagement, "x ".repeat(20_000));
            (entry.id, entry.automatic, entry.archived) = (id.into(), automatic, archived);
            entry
        };
        let flood = (0..60).map(|number| entry(&format!("flood{number}"), "loud", true, false));
        let others = [
            entry("early", "quiet", true, false),
            entry("faded", "quiet", false, true),
            entry("note", "loud", false, false),
        ];
        let settings = Retention { memory_mib: 1.try_into().unwrap(), ..Retention::default() };
        let has = |store: &Store, id| !store.memories_by_id(id).unwrap().is_empty();
        store.import_memories(&others).unwrap();
        store.retain(&settings, clock::now()).unwrap();
        assert!(has(&store, "faded"));
        store.retain(&settings, clock::now().plus(Span::days(366))).unwrap();
        assert!(!has(&store, "faded"));

        store.import_memories(&flood.collect::<Vec<_>>()).unwrap();
        store.retain(&settings, clock::now()).unwrap();
        assert!(has(&store, "early") && has(&store, "note") && has(&store, "flood0"));
        assert!((20..30).contains(&store.memory_stats().unwrap().entries));
    }
}
