//! Fingerprints, and what operators have accepted for them.

use rusqlite::{Connection, OptionalExtension, Transaction, params};
use sensor_host::clock;
use sensor_model::{
    baseline::{Accepted, Baseline, BaselineUpdate, Fingerprint},
    config::Config,
    outbox::OutboxItem,
    records::SnapshotRecord,
};

use crate::{Problem, Store, StoreError, chain, outbox};

/// In place of an alert's id, for what came accepted with an imported baseline.
const IMPORTED: &str = "imported";
/// The same for a baseline that was given as a file.
const SEEDED: &str = "seeded";

/// It changes with an agent's baseline: when its fingerprint was stored, and how long the chain is,
/// which has every acceptance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BaselineVersion(Option<i64>, Option<i64>);

fn version(connection: &Connection, agent: &str, user: &str) -> Result<BaselineVersion, Problem> {
    let mut query = connection.prepare_cached("SELECT (SELECT stored FROM fingerprints WHERE (agent, user) = (?1, ?2)), (SELECT max(sequence) FROM chain)")?;
    Ok(query.query_row([agent, user], |row| Ok(BaselineVersion(row.get(0)?, row.get(1)?)))?)
}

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

    /// Posts a snapshot's items, adds its session's lessons to the fingerprint, and returns the
    /// result, unless that is still the version which is `known`.
    pub fn commit(
        &mut self,
        snapshot: &SnapshotRecord,
        lessons: &[BaselineUpdate],
        known: Option<BaselineVersion>,
        items: &[OutboxItem],
        config: &Config,
    ) -> Result<Option<(Baseline, BaselineVersion)>, StoreError> {
        let (agent, user) = (&*snapshot.envelope.agent, &*snapshot.envelope.user);
        self.write(|transaction| {
            outbox::post(transaction, items, config.retention.outbox_mib.in_bytes())?;
            if lessons.is_empty()
                && !snapshot.is_final
                && known == Some(version(transaction, agent, user)?)
            {
                return Ok(None);
            }
            let mut baseline = load(transaction, agent, user)?;
            lessons.iter().for_each(|lesson| baseline.fingerprint.absorb(lesson, &config.learning));
            if !lessons.is_empty() || snapshot.is_final {
                save(transaction, agent, user, &baseline.fingerprint)?;
            }
            Ok(Some((baseline, version(transaction, agent, user)?)))
        })
    }

    pub fn replace_baseline(
        &mut self,
        agent: &str,
        user: &str,
        baseline: &Baseline,
    ) -> Result<(), StoreError> {
        self.write(|transaction| {
            forget(transaction, agent, user)?;
            take_in(transaction, IMPORTED, agent, user, baseline)
        })
    }

    /// Gives an agent this baseline, where it has more evidence than the agent's own, immature one.
    /// What was accepted here stays.
    pub fn seed_baseline(
        &mut self,
        agent: &str,
        user: &str,
        seed: &Baseline,
    ) -> Result<(), StoreError> {
        self.write(|transaction| {
            if load(transaction, agent, user)?.fingerprint.yields_to(&seed.fingerprint) {
                take_in(transaction, SEEDED, agent, user, seed)?;
            }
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
    Ok(Baseline { fingerprint, accepted, key: None })
}

fn save(
    transaction: &Transaction,
    agent: &str,
    user: &str,
    fingerprint: &Fingerprint,
) -> Result<(), Problem> {
    transaction.execute(
        "INSERT OR REPLACE INTO fingerprints (agent, user, updated, body, stored) VALUES (?1, ?2, ?3, ?4, ?5)",
        params![agent, user, fingerprint.updated.0, serde_json::to_string(fingerprint)?, clock::now().0],
    )?;
    Ok(())
}

fn forget(transaction: &Transaction, agent: &str, user: &str) -> Result<(), Problem> {
    transaction
        .execute("DELETE FROM fingerprints WHERE agent = ?1 AND user = ?2", [agent, user])?;
    let mut query =
        transaction.prepare("SELECT alert FROM acceptances WHERE agent = ?1 AND user = ?2")?;
    for alert in query.query_map([agent, user], |row| row.get::<_, String>(0))? {
        crate::memory::alerts::undecide(transaction, &alert?)?;
    }
    chain::remove_acceptances(transaction, "reset", "agent = ?1 AND user = ?2", [agent, user])?;
    chain::note(transaction, "reset", &serde_json::json!({ "agent": agent, "user": user }))
}

fn take_in(
    transaction: &Transaction,
    source: &str,
    agent: &str,
    user: &str,
    baseline: &Baseline,
) -> Result<(), Problem> {
    save(transaction, agent, user, &baseline.fingerprint)?;
    transaction.execute(
        "INSERT OR REPLACE INTO acceptances (alert, agent, user, time, facts) VALUES (?1, ?2, ?3, ?4, ?5)",
        params![source, agent, user, clock::now().0, serde_json::to_string(&baseline.accepted)?],
    )?;
    chain::add_last_acceptance(transaction, source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acceptance_past_the_limit_is_refused_and_changes_nothing() {
        let mut store = Store::in_memory("none".as_ref()).unwrap();
        let fill = "WITH RECURSIVE each(it) AS (SELECT 2 UNION SELECT it + 1 FROM each WHERE it < ?1)
            INSERT INTO acceptances (alert, agent, user, time, facts) SELECT it, 'busy', 'user', 0, '[]' FROM each";
        store.connection.execute(fill, [chain::ACCEPTANCE_LIMIT]).unwrap();
        store.replace_baseline("last", "user", &Baseline::default()).unwrap();
        let refusal = store.replace_baseline("further", "user", &Baseline::default()).unwrap_err();
        assert!(refusal.to_string().contains("50,000 acceptances"), "{refusal}");
        let agents = "SELECT group_concat(agent) FROM fingerprints";
        assert_eq!(store.connection.query_row(agents, [], |row| row.get(0)), Ok("last".to_owned()));
    }
}
