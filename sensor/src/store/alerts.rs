//! Alerts, which never change, and operators' acceptances of them.

use std::collections::BTreeSet;

use rusqlite::params;

use super::{Problem, Store, StoreError, keep_latest};
use crate::{detect::Fact, export::AlertRecord, time::Time};

const ALERT_LIMIT: u32 = 50_000;

/// The latest revision of an alert.
pub struct StoredAlert {
    pub record: AlertRecord,
    /// What accepting it teaches.
    pub facts: Vec<Fact>,
    pub accepted: bool,
}

impl Store {
    /// A replay may raise an alert that is stored already, which then stays as it is.
    pub fn add_alert(
        &mut self,
        record: &AlertRecord,
        time: Time,
        facts: &BTreeSet<Fact>,
    ) -> Result<(), StoreError> {
        let (agent, user) = (&*record.envelope.agent, &*record.envelope.user);
        self.write(|transaction| {
            transaction.execute(
                "INSERT OR IGNORE INTO alerts (id, revision, time, agent, user, record, facts) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
                params![record.id, record.revision, time.0, agent, user, serde_json::to_string(record)?, serde_json::to_string(facts)?],
            )?;
            keep_latest(transaction, "alerts", "time", ALERT_LIMIT)?;
            Ok(())
        })
    }

    /// Hands over the alerts whose id starts with `prefix`, oldest first.
    pub fn each_alert(
        &self,
        prefix: &str,
        mut each: impl FnMut(StoredAlert),
    ) -> Result<(), StoreError> {
        self.read(|connection| {
            let mut query = connection.prepare(
                "SELECT record, facts, EXISTS (
                     SELECT 1 FROM acceptances AS a WHERE (a.agent, a.user, a.alert) = (alerts.agent, alerts.user, alerts.id)
                         AND a.facts = alerts.facts)
                 FROM alerts WHERE substr(id, 1, length(?1)) = ?1
                     AND revision = (SELECT max(revision) FROM alerts AS later WHERE later.id = alerts.id)
                 ORDER BY time, id",
            )?;
            for row in query.query_map([prefix], |row| <(String, String, bool)>::try_from(row))? {
                let (record, facts, accepted) = row?;
                each(StoredAlert { record: serde_json::from_str(&record)?, facts: serde_json::from_str(&facts)?, accepted });
            }
            Ok(())
        })
    }

    /// Accepts the revision that the operator has seen, and no later one.
    pub fn accept(
        &mut self,
        alert: &AlertRecord,
        reason: Option<&str>,
        now: Time,
    ) -> Result<(), StoreError> {
        self.write(|transaction| {
            transaction.execute(
                "INSERT OR REPLACE INTO acceptances (alert, agent, user, time, reason, facts)
                 SELECT id, agent, user, ?3, ?4, facts FROM alerts WHERE id = ?1 AND revision = ?2",
                params![alert.id, alert.revision, now.0, reason],
            )?;
            Ok(())
        })
    }

    /// Returns whether the alert had been accepted.
    pub fn undo_acceptance(&mut self, id: &str) -> Result<bool, StoreError> {
        self.write(|transaction| {
            Ok::<_, Problem>(
                transaction.execute("DELETE FROM acceptances WHERE alert = ?1", [id])? > 0,
            )
        })
    }
}
