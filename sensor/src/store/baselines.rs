//! Fingerprints, and the sessions that taught them.

use rusqlite::{Connection, OptionalExtension, Transaction, params};

use super::{Problem, Store, StoreError, keep_latest};
use crate::{
    config::Learning,
    detect::{Accepted, Baseline, Fingerprint, Lesson},
    export::SnapshotRecord,
    time::Time,
};

const SESSION_LIMIT: u32 = 10_000;
const FINGERPRINT_LIMIT: u32 = 10_000;
/// In place of an alert's id, for what came accepted with an imported baseline.
const IMPORTED: &str = "imported";

impl Store {
    pub fn baseline(&self, agent: &str, user: &str) -> Result<Baseline, StoreError> {
        self.read(|connection| load(connection, agent, user))
    }

    /// Each agent and user that has a fingerprint.
    pub fn baseline_owners(&self) -> Result<Vec<(String, String)>, StoreError> {
        self.read(|connection| {
            let mut query =
                connection.prepare("SELECT agent, user FROM fingerprints ORDER BY agent, user")?;
            Ok(query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
        })
    }

    /// Stores a session's snapshot, adds its lesson to the fingerprint, and returns the result.
    pub fn commit(
        &mut self,
        snapshot: &SnapshotRecord,
        time: Time,
        lesson: &Lesson,
        settings: &Learning,
    ) -> Result<Baseline, StoreError> {
        let (agent, user) = (&*snapshot.envelope.agent, &*snapshot.envelope.user);
        self.write(|transaction| {
            transaction.execute(
                "INSERT OR REPLACE INTO sessions (id, agent, user, time, snapshot) VALUES (?1, ?2, ?3, ?4, ?5)",
                params![&*snapshot.envelope.session_id, agent, user, time.0, serde_json::to_string(snapshot)?],
            )?;
            let mut baseline = load(transaction, agent, user)?;
            baseline.fingerprint.absorb(lesson, settings);
            if !lesson.is_empty() || snapshot.is_final {
                save(transaction, agent, user, &baseline.fingerprint)?;
            }
            if snapshot.is_final {
                keep_latest(transaction, "sessions", "time", SESSION_LIMIT)?;
                keep_latest(transaction, "fingerprints", "updated", FINGERPRINT_LIMIT)?;
            }
            Ok(baseline)
        })
    }

    pub fn replace_baseline(
        &mut self,
        agent: &str,
        user: &str,
        baseline: &Baseline,
        now: Time,
    ) -> Result<(), StoreError> {
        self.write(|transaction| {
            forget(transaction, agent, user)?;
            save(transaction, agent, user, &baseline.fingerprint)?;
            transaction.execute(
                "INSERT INTO acceptances (alert, agent, user, time, facts) VALUES (?1, ?2, ?3, ?4, ?5)",
                params![IMPORTED, agent, user, now.0, serde_json::to_string(&baseline.accepted)?],
            )?;
            Ok(())
        })
    }

    pub fn reset_baseline(&mut self, agent: &str, user: &str) -> Result<(), StoreError> {
        self.write(|transaction| forget(transaction, agent, user))
    }
}

fn load(connection: &Connection, agent: &str, user: &str) -> Result<Baseline, Problem> {
    let query = "SELECT body FROM fingerprints WHERE agent = ?1 AND user = ?2";
    let body: Option<String> =
        connection.query_row(query, [agent, user], |row| row.get(0)).optional()?;
    let fingerprint = body.map(|body| serde_json::from_str(&body)).transpose()?.unwrap_or_default();
    let mut accepted = Accepted::new();
    let mut query = connection
        .prepare_cached("SELECT facts FROM acceptances WHERE agent = ?1 AND user = ?2")?;
    for facts in query.query_map([agent, user], |row| row.get::<_, String>(0))? {
        accepted.extend(serde_json::from_str::<Accepted>(&facts?)?);
    }
    Ok(Baseline { fingerprint, accepted })
}

fn save(
    transaction: &Transaction,
    agent: &str,
    user: &str,
    fingerprint: &Fingerprint,
) -> Result<(), Problem> {
    transaction.execute(
        "INSERT OR REPLACE INTO fingerprints (agent, user, updated, body) VALUES (?1, ?2, ?3, ?4)",
        params![agent, user, fingerprint.updated.0, serde_json::to_string(fingerprint)?],
    )?;
    Ok(())
}

fn forget(transaction: &Transaction, agent: &str, user: &str) -> Result<(), Problem> {
    transaction
        .execute("DELETE FROM fingerprints WHERE agent = ?1 AND user = ?2", [agent, user])?;
    transaction.execute("DELETE FROM acceptances WHERE agent = ?1 AND user = ?2", [agent, user])?;
    Ok(())
}
