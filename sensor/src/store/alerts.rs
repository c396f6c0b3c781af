//! Alerts, which never change, and operators' acceptances of them.

use std::collections::BTreeSet;

use rusqlite::params;

use super::{Store, StoreError, chain, outbox};
use crate::{
    capture::clock,
    detect::Fact,
    export::{AlertRecord, Parcel},
    time::Time,
};

/// The latest revision of an alert.
pub struct StoredAlert {
    pub record: AlertRecord,
    /// What accepting it teaches.
    pub facts: Vec<Fact>,
    pub accepted: bool,
}

/// An alert on its way into the store.
pub struct Raised {
    pub record: AlertRecord,
    pub time: Time,
    pub facts: BTreeSet<Fact>,
    /// Whether it goes to an outbox too.
    pub is_posted: bool,
}

impl Store {
    /// Posts the parcel in the same step, so that no stored alert goes unsent. A replay may raise
    /// an alert that is stored already, which then stays as it is.
    pub fn add_alert(
        &mut self,
        alert: &Raised,
        parcel: Option<&Parcel>,
        outbox_bytes: i64,
    ) -> Result<(), StoreError> {
        let Raised { record, time, facts, is_posted } = alert;
        let (agent, user) = (&*record.envelope.agent, &*record.envelope.user);
        self.write(|transaction| {
            let (text, facts) = (serde_json::to_string(record)?, serde_json::to_string(facts)?);
            let bytes = (text.len() + facts.len()) as i64;
            let added = transaction.execute(
                "INSERT OR IGNORE INTO alerts (id, revision, time, agent, user, record, facts, stored, bytes, severity, matter)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)",
                params![record.id, record.revision, time.0, agent, user, text, facts, clock::now().0, bytes, record.severity as u8, record.matter()],
            )?;
            if added > 0 {
                chain::add_last_alert(transaction)?;
                outbox::add_to(transaction, "unposted_alerts", (!is_posted).into())?;
            }
            parcel.map_or(Ok(()), |it| outbox::post(transaction, it, outbox_bytes))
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
            let added = transaction.execute(
                "INSERT OR REPLACE INTO acceptances (alert, agent, user, time, reason, facts)
                 SELECT id, agent, user, ?3, ?4, facts FROM alerts WHERE id = ?1 AND revision = ?2",
                params![alert.id, alert.revision, now.0, reason],
            )?;
            if added > 0 { chain::add_last_acceptance(transaction, "accept") } else { Ok(()) }
        })
    }

    /// Returns whether the alert had been accepted.
    pub fn undo_acceptance(&mut self, id: &str) -> Result<bool, StoreError> {
        self.write(|transaction| {
            Ok(chain::remove_acceptances(transaction, "undo", "alert = ?1", [id])? > 0)
        })
    }
}
