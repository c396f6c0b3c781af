//! What the daemon leaves for its successor: its sessions, and when it was last alive.

use rusqlite::params;
use sensor_model::{
    heartbeat::{Gap, HeartbeatEvent},
    json::name_of,
    time::Time,
};

use crate::{Store, StoreError, chain, outbox::counter};

impl Store {
    pub fn save_session(&mut self, session_id: &str, body: &[u8]) -> Result<(), StoreError> {
        self.write(|transaction| {
            // Replacing the row would write its index too.
            let insert = "INSERT INTO checkpoints (session_id, body) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET body = ?2";
            Ok(transaction.prepare_cached(insert)?.execute(params![session_id, body]).map(drop)?)
        })
    }

    pub fn remove_saved_session(&mut self, session_id: &str) -> Result<(), StoreError> {
        self.write(|transaction| {
            Ok(transaction
                .execute("DELETE FROM checkpoints WHERE session_id = ?1", [session_id])
                .map(drop)?)
        })
    }

    /// Each session's id and saved state.
    pub fn saved_sessions(&self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.read(|connection| {
            let mut query = connection.prepare("SELECT session_id, body FROM checkpoints")?;
            Ok(query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
        })
    }

    /// None where no daemon has run on this store.
    pub fn gap_until(&self, now: Time) -> Result<Option<Gap>, StoreError> {
        self.read(|connection| {
            let clean_stop = counter(connection, "is_running")? == Some(0);
            Ok(counter(connection, "alive_at")?.map(Time).map(|then| Gap {
                from: then.to_string(),
                seconds: now.since(then).as_seconds(),
                clean_stop,
            }))
        })
    }

    /// A start, with the gap before it, and a stop go into the chain.
    pub fn note_heartbeat(
        &mut self,
        event: HeartbeatEvent,
        gap: Option<&Gap>,
        now: Time,
    ) -> Result<(), StoreError> {
        self.write(|transaction| {
            transaction.execute(
                "INSERT OR REPLACE INTO counters (name, value) VALUES ('alive_at', ?1), ('is_running', ?2)",
                params![now.0, event != HeartbeatEvent::Stop],
            )?;
            let version = env!("CARGO_PKG_VERSION");
            let detail = match event {
                HeartbeatEvent::Beat => return Ok(()),
                HeartbeatEvent::Start => serde_json::json!({ "version": version, "gap": gap }),
                HeartbeatEvent::Stop => serde_json::json!({ "version": version }),
            };
            chain::note(transaction, &name_of(event), &detail)
        })
    }
}
