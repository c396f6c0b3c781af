//! Memory's entries. Each is written together with its indexes.

pub(super) mod alerts;
mod layers;
mod upkeep;
pub(super) mod vectors;

use rusqlite::{Connection, Params, Row, params};
use sensor_host::clock;
use sensor_model::{
    json::name_of,
    memory::{Entry, Kind, Stats, Vector},
    mentions,
};

pub use self::layers::Ranking;
pub(super) use self::upkeep::trim;
use crate::{Problem, Store, StoreError, outbox};

const ENTRY_LIMIT: i64 = 1_000_000;
const MENTION_LIMIT: usize = 64;
/// The columns that `entry_in` reads. A score changes daily, and so is not read from the body.
const ENTRY: &str = "number, body, score";
/// Grows whenever an IOC changes, so that sensors know when to read them again.
const IOC_CHANGES: &str = "ioc_changes";

/// Which field a term is from. The numbers are stored.
#[derive(Clone, Copy)]
enum Field {
    Target = 0,
    Technique = 1,
    Source = 2,
    /// The id of an entry that has been merged into this one.
    FormerId = 3,
    Other = 4,
}

fn terms(entry: &Entry) -> Vec<(Field, String)> {
    let parents =
        entry.techniques.iter().filter_map(|technique| Some(technique.split_once('.')?.0));
    let techniques = entry.techniques.iter().map(String::as_str).chain(parents);
    let mentioned = mentions::words(&entry.content)
        .filter(|word| mentions::is_identifier(word))
        .take(MENTION_LIMIT);
    let places = entry.targets.iter().map(String::as_str).chain(mentioned.clone());
    let lists = [&entry.cves, &entry.keywords, &entry.tags].into_iter().flatten();
    let others = lists.chain(&entry.reference).chain(&entry.hash).chain([&entry.engagement]);
    let fields = entry
        .targets
        .iter()
        .map(|target| (Field::Target, target.as_str()))
        .chain(techniques.map(|technique| (Field::Technique, technique)))
        .chain(entry.sources().map(|source| (Field::Source, source.as_str())))
        .chain(entry.merged.iter().map(|origin| (Field::FormerId, origin.id.as_str())))
        .chain(others.map(String::as_str).chain(mentioned).map(|word| (Field::Other, word)));
    let lower =
        fields.filter(|term| !term.1.is_empty()).map(|(field, term)| (field, term.to_lowercase()));
    lower.chain(places.filter_map(mentions::host).map(|host| (Field::Other, host))).collect()
}

fn entry_in(row: &Row) -> Result<(i64, Entry), Problem> {
    let (number, body, score): (i64, String, f64) = row.try_into()?;
    let mut entry: Entry = serde_json::from_str(&body)?;
    entry.score = score;
    Ok((number, entry))
}

/// Each with its row's number.
fn select(
    connection: &Connection,
    condition: &str,
    parameters: impl Params,
) -> Result<Vec<(i64, Entry)>, Problem> {
    let mut query =
        connection.prepare_cached(&format!("SELECT {ENTRY} FROM memories WHERE {condition}"))?;
    query.query_and_then(parameters, entry_in)?.collect()
}

fn find(connection: &Connection, id: &str) -> Result<Option<(i64, Entry)>, Problem> {
    Ok(select(connection, "id = ?1", [id])?.pop())
}

fn with_term(
    connection: &Connection,
    field: Field,
    term: &str,
) -> Result<Vec<(i64, Entry)>, Problem> {
    let condition = "number IN (SELECT entry FROM memory_terms WHERE term = ?1 AND field = ?2)";
    select(connection, condition, params![term.to_lowercase(), field as u8])
}

/// Whether there is such an entry, or one into which it has been merged.
fn is_known(connection: &Connection, id: &str) -> Result<bool, Problem> {
    Ok(find(connection, id)?.is_some() || !with_term(connection, Field::FormerId, id)?.is_empty())
}

fn unindex(connection: &Connection, number: i64, entry: &Entry) -> Result<(), Problem> {
    connection.prepare_cached("DELETE FROM memory_terms WHERE entry = ?1")?.execute([number])?;
    connection.prepare_cached("DELETE FROM memory_text WHERE rowid = ?1")?.execute([number])?;
    Ok(outbox::add_to(connection, IOC_CHANGES, (entry.kind == Kind::Ioc).into())?)
}

fn remove(connection: &Connection, number: i64, entry: &Entry) -> Result<(), Problem> {
    unindex(connection, number, entry)?;
    vectors::remove(connection, number)?;
    connection.prepare_cached("DELETE FROM memories WHERE number = ?1")?.execute([number])?;
    Ok(())
}

/// Adds the entry, or replaces the one of its id. Returns its row's number.
fn save(connection: &Connection, entry: &Entry) -> Result<i64, Problem> {
    if let Some((number, earlier)) = find(connection, &entry.id)? {
        unindex(connection, number, &earlier)?;
        if entry.archived || entry.meaning() != earlier.meaning() {
            vectors::remove(connection, number)?;
        }
    }
    let body = serde_json::to_string(entry)?;
    let mut insert = connection.prepare_cached(
        "INSERT INTO memories (id, type, engagement, severity, score, archived, automatic, sameness, stored, bytes, body)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
         ON CONFLICT (id) DO UPDATE SET (severity, score, archived, automatic, sameness, stored, bytes, body) = (?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
         RETURNING number",
    )?;
    let (kind, severity) = (name_of(entry.kind), entry.severity.map(|severity| severity as u8));
    let values = params![
        entry.id,
        kind,
        entry.engagement,
        severity,
        entry.score,
        entry.archived,
        entry.automatic,
        entry.sameness(),
        clock::now().0,
        body.len() as i64,
        body
    ];
    let number = insert.query_row(values, |row| row.get(0))?;
    let mut insert =
        connection.prepare_cached("INSERT OR IGNORE INTO memory_terms VALUES (?1, ?2, ?3)")?;
    for (field, term) in terms(entry) {
        insert.execute(params![term, number, field as u8])?;
    }
    if !entry.archived {
        let lists = [&entry.targets, &entry.techniques, &entry.cves, &entry.keywords, &entry.tags];
        let fields: Vec<&str> =
            lists.into_iter().flatten().chain(&entry.reference).map(String::as_str).collect();
        connection
            .prepare_cached("INSERT INTO memory_text (rowid, content, fields) VALUES (?1, ?2, ?3)")?
            .execute(params![number, entry.content, fields.join("\n")])?;
    }
    outbox::add_to(connection, IOC_CHANGES, (entry.kind == Kind::Ioc).into())?;
    Ok(number)
}

/// Retention removes no person's entry that is still in use, so these have a limit of their own.
fn check_room(connection: &Connection) -> Result<(), Problem> {
    let count: i64 = connection.query_row("SELECT count(*) FROM memories", [], |row| row.get(0))?;
    if count > ENTRY_LIMIT { Err(Problem::MemoryFull) } else { Ok(()) }
}

impl Store {
    pub fn add_memory(&mut self, entry: &Entry, vector: Option<&Vector>) -> Result<(), StoreError> {
        self.write(|transaction| {
            let number = save(transaction, entry)?;
            check_room(transaction)?;
            vector.map_or(Ok(()), |vector| vectors::add(transaction, number, vector))
        })
    }

    /// Returns how many were new.
    pub fn import_memories(&mut self, entries: &[Entry]) -> Result<u64, StoreError> {
        self.write(|transaction| {
            let mut count = 0;
            for entry in entries {
                if !is_known(transaction, &entry.id)? {
                    save(transaction, entry)?;
                    count += 1;
                }
            }
            let is_ruled = |entry: &&Entry| {
                matches!(entry.kind, Kind::Decision)
                    || (entry.kind == Kind::Ioc && entry.automatic && !entry.archived)
            };
            entries
                .iter()
                .filter(is_ruled)
                .try_for_each(|entry| alerts::review(transaction, &entry.source))?;
            check_room(transaction).map(|()| count)
        })
    }

    pub fn erase_memory(&mut self, id: &str) -> Result<bool, StoreError> {
        self.read(|connection| Ok(connection.pragma_update(None, "secure_delete", true)?))?;
        let was_there = self.write(|transaction| {
            let Some((number, entry)) = find(transaction, id)? else { return Ok(false) };
            remove(transaction, number, &entry)?;
            // Until then the index only notes that the words are gone.
            transaction.execute("INSERT INTO memory_text (memory_text) VALUES ('optimize')", [])?;
            alerts::review(transaction, &entry.source).map(|()| true)
        })?;
        self.read(|connection| {
            Ok(connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(was_there))?)
        })
    }

    /// Between two of many commits. SQLite has no queue for its lock, and a sensor that waits for
    /// it looks this often.
    pub fn let_others_write(&self) {
        std::thread::sleep(std::time::Duration::from_millis(110));
    }

    pub fn memory(&self, number: i64) -> Result<Option<Entry>, StoreError> {
        self.read(|connection| {
            Ok(select(connection, "number = ?1", [number])?.pop().map(|found| found.1))
        })
    }

    /// The one of this id, or else two at most of those whose id starts so.
    pub fn memories_by_id(&self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        self.read(|connection| {
            let mut found = select(connection, "id = ?1", [prefix])?;
            if found.is_empty() && !prefix.is_empty() {
                found =
                    select(connection, "id > ?1 AND id < ?1 || char(1114111) LIMIT 2", [prefix])?;
            }
            if found.is_empty() {
                found = with_term(connection, Field::FormerId, prefix)?;
            }
            Ok(found.into_iter().map(|found| found.1).collect())
        })
    }

    /// Oldest first, and the archived too.
    pub fn each_memory(
        &self,
        engagement: Option<&str>,
        mut each: impl FnMut(Entry),
    ) -> Result<(), StoreError> {
        self.read(|connection| {
            let mut query = connection.prepare(&format!(
                "SELECT {ENTRY} FROM memories WHERE ?1 IS NULL OR engagement = ?1 ORDER BY number"
            ))?;
            query
                .query_and_then([engagement], entry_in)?
                .try_for_each(|row| row.map(|found| each(found.1)))
        })
    }

    pub fn note_reads<'a>(
        &mut self,
        entries: impl ExactSizeIterator<Item = &'a Entry>,
    ) -> Result<(), StoreError> {
        if entries.len() == 0 {
            return Ok(());
        }
        self.write(|transaction| {
            let mut update = transaction.prepare_cached(
                "UPDATE memories SET was_read = 1 WHERE id = ?1 AND NOT was_read AND NOT archived",
            )?;
            entries.into_iter().try_for_each(|entry| update.execute([&entry.id]).map(drop))?;
            Ok(())
        })
    }

    pub fn memory_stats(&self) -> Result<Stats, StoreError> {
        self.read(|connection| {
            let count = |condition: &str| {
                let query = format!("SELECT count(*) FROM memories WHERE {condition}");
                connection.query_row(&query, [], |row| row.get::<_, u32>(0)).map(u64::from)
            };
            let by = |column: &str| {
                let mut query = connection.prepare(&format!(
                    "SELECT {column}, count(*) FROM memories WHERE archived = 0 GROUP BY 1"
                ))?;
                query
                    .query_map([], |row| Ok((row.get(0)?, row.get::<_, u32>(1)?.into())))?
                    .collect::<Result<_, _>>()
            };
            let mut stats = Stats::default();
            stats.entries = count("archived = 0")?;
            stats.embedded = stats.entries.saturating_sub(count(vectors::WAITING)?);
            stats.archived = count("archived = 1")?;
            (stats.types, stats.engagements) = (by("type")?, by("engagement")?);
            Ok(stats)
        })
    }
}
