//! The hash chain over alerts, operators' decisions, and the daemon's starts and stops.
//!
//! An entry about a row holds the row's digest, or none where the row was removed. So the last
//! entry on each subject says what the tables must hold, and retention can remove any alert.

use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use sensor_host::clock;
use sensor_model::heartbeat::Head;
use serde_json::{Value, json};

use crate::{Problem, Store, StoreError};

/// The event of an entry whose detail is the hash of the last entry that retention has cut off.
pub const CUT: &str = "cut";
/// Retention takes none that is in use, so further ones are refused.
pub const ACCEPTANCE_LIMIT: u32 = 50_000;

/// A table whose rows are chained, as SQL for a row's subject and for all that it holds.
pub struct Chained {
    pub table: &'static str,
    pub subject: &'static str,
    pub contents: &'static str,
}

pub const ALERTS: Chained = Chained {
    table: "alerts",
    subject: "'alert ' || id || ' revision ' || revision",
    contents: "printf('%d %Q %Q %d %Q %Q', time, agent, user, stored, record, facts)",
};
pub const ACCEPTANCES: Chained = Chained {
    table: "acceptances",
    subject: "printf('acceptance of %s for %Q, run by %Q', alert, agent, user)",
    contents: "printf('%d %Q %Q', time, reason, facts)",
};

pub struct ChainEntry {
    pub sequence: i64,
    pub time: i64,
    pub event: String,
    /// Empty for an entry that is about no row.
    pub subject: String,
    pub digest: Option<String>,
    pub detail: String,
}

impl ChainEntry {
    pub const COLUMNS: &str = "sequence, time, event, subject, digest, detail, hash";

    /// The entry, and the hash that is stored with it.
    pub fn read(row: &Row) -> rusqlite::Result<(Self, String)> {
        let (sequence, time, event, subject, digest, detail, hash) = row.try_into()?;
        Ok((Self { sequence, time, event, subject, digest, detail }, hash))
    }

    /// `previous` is empty for the first entry of all.
    pub fn hash(&self, previous: &str) -> String {
        let Self { sequence, time, event, subject, digest, detail } = self;
        self::digest(json!([previous, sequence, time, event, subject, digest, detail]).to_string())
    }
}

pub fn digest(contents: impl AsRef<[u8]>) -> String {
    blake3::hash(contents.as_ref()).to_string()
}

fn head(connection: &Connection) -> rusqlite::Result<Option<Head>> {
    let query = "SELECT sequence, hash FROM chain ORDER BY sequence DESC LIMIT 1";
    let read = |row: &Row| Ok(Head { sequence: row.get(0)?, hash: row.get(1)? });
    connection.prepare_cached(query)?.query_row([], read).optional()
}

pub fn append(
    connection: &Connection,
    event: &str,
    subject: String,
    digest: Option<String>,
    detail: String,
) -> Result<(), Problem> {
    let (last, previous) =
        head(connection)?.map_or_else(Default::default, |head| (head.sequence, head.hash));
    let (sequence, time) = (last.saturating_add(1), clock::now().0);
    let entry = ChainEntry { sequence, time, event: event.into(), subject, digest, detail };
    let insert =
        format!("INSERT INTO chain ({}) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)", ChainEntry::COLUMNS);
    connection.prepare_cached(&insert)?.execute(params![
        sequence,
        time,
        event,
        entry.subject,
        entry.digest,
        entry.detail,
        entry.hash(&previous)
    ])?;
    Ok(())
}

/// Who makes a decision: the user, and whoever used sudo to become that user.
fn decider() -> String {
    json!({ "uid": nix::unistd::geteuid().as_raw(), "sudo_user": std::env::var("SUDO_USER").ok() })
        .to_string()
}

impl Chained {
    /// Hands over the subject and the digest of each row that meets the condition.
    pub fn each(
        &self,
        connection: &Connection,
        condition: &str,
        mut each: impl FnMut(String, String) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let Self { table, subject, contents } = self;
        let query = format!(
            "SELECT {subject}, CAST({contents} AS BLOB) FROM {table} WHERE {condition} ORDER BY rowid"
        );
        let mut query = connection.prepare_cached(&query)?;
        for row in query.query_map([], |row| <(String, Vec<u8>)>::try_from(row))? {
            let (subject, contents) = row?;
            each(subject, digest(contents))?;
        }
        Ok(())
    }

    fn add_last(&self, connection: &Connection, event: &str, detail: &str) -> Result<(), Problem> {
        self.each(
            connection,
            &format!("rowid = {}", connection.last_insert_rowid()),
            |subject, digest| append(connection, event, subject, Some(digest), detail.into()),
        )
    }

    /// Returns how many rows met the condition.
    pub fn remove(
        &self,
        connection: &Connection,
        (event, detail): (&str, &str),
        condition: &str,
        parameters: impl Params,
    ) -> Result<usize, Problem> {
        let Self { table, subject, .. } = self;
        let mut delete = connection
            .prepare(&format!("DELETE FROM {table} WHERE {condition} RETURNING {subject}"))?;
        let subjects: Vec<String> =
            delete.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?;
        let count = subjects.len();
        subjects
            .into_iter()
            .try_for_each(|subject| append(connection, event, subject, None, detail.into()))?;
        Ok(count)
    }
}

/// Chains the row that has just been inserted.
pub fn add_last_alert(connection: &Connection) -> Result<(), Problem> {
    ALERTS.add_last(connection, "alert", "")
}

pub fn add_last_acceptance(connection: &Connection, event: &str) -> Result<(), Problem> {
    let count: u32 =
        connection.query_row("SELECT count(*) FROM acceptances", [], |row| row.get(0))?;
    if count > ACCEPTANCE_LIMIT {
        return Err(Problem::AcceptancesFull);
    }
    ACCEPTANCES.add_last(connection, event, &decider())
}

pub fn remove_acceptances(
    connection: &Connection,
    event: &str,
    condition: &str,
    parameters: impl Params,
) -> Result<usize, Problem> {
    ACCEPTANCES.remove(connection, (event, &decider()), condition, parameters)
}

/// Adds an entry that is about no row.
pub fn note(connection: &Connection, event: &str, detail: &Value) -> Result<(), Problem> {
    append(connection, event, String::new(), None, detail.to_string())
}

/// Cuts off the entries up to this one. Those that still vouch for a row are added anew, with the
/// digest that they had, so that a cut hides no change to the row.
pub fn cut(connection: &Connection, through: i64) -> Result<(), Problem> {
    let anchor: String =
        connection
            .query_row("SELECT hash FROM chain WHERE sequence = ?1", [through], |row| row.get(0))?;
    let mut query = connection.prepare(
        "SELECT subject, digest, detail FROM chain WHERE sequence <= ?1 AND digest IS NOT NULL
             AND sequence = (SELECT max(sequence) FROM chain AS later WHERE later.subject = chain.subject)",
    )?;
    let vouching: Vec<(String, Option<String>, String)> =
        query.query_map([through], |row| row.try_into())?.collect::<Result<_, _>>()?;
    for (subject, digest, detail) in vouching {
        append(connection, "carried", subject, digest, detail)?;
    }
    append(connection, CUT, String::new(), None, anchor)?;
    connection.execute("DELETE FROM chain WHERE sequence <= ?1", [through])?;
    Ok(())
}

impl Store {
    /// A head that has left the host must not be taken back by a loss of power, so it is synced.
    pub fn chain_head(&self) -> Result<Option<Head>, StoreError> {
        let head = self.read(|connection| Ok(head(connection)?))?;
        self.sync().map(|()| head)
    }
}
