//! Records that JetStream has yet to acknowledge.

use rusqlite::{Connection, OptionalExtension, Params, params};

use super::{Problem, Store, StoreError};
use crate::{
    capture::clock,
    export::{Kind, Message, Parcel, heartbeat::Backlog},
};

/// Names a parcel in one outbox.
#[derive(Clone, Copy)]
pub struct Ticket {
    kind: Kind,
    sequence: i64,
}

pub fn counter(connection: &Connection, name: &str) -> rusqlite::Result<Option<i64>> {
    let mut query = connection.prepare_cached("SELECT value FROM counters WHERE name = ?1")?;
    query.query_row([name], |row| row.get(0)).optional()
}

pub fn add_to(connection: &Connection, name: &str, count: i64) -> rusqlite::Result<()> {
    if count > 0 {
        connection
            .prepare_cached("UPDATE counters SET value = value + ?2 WHERE name = ?1")?
            .execute(params![name, count])?;
    }
    Ok(())
}

/// Removes and counts the parcels that meet the condition. Returns whether there were any.
pub fn shed(
    connection: &Connection,
    condition: &str,
    parameters: impl Params,
) -> Result<bool, Problem> {
    let mut delete = connection
        .prepare_cached(&format!("DELETE FROM outbox WHERE {condition} RETURNING kind"))?;
    let kinds: Vec<u8> =
        delete.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?;
    let alerts = kinds.iter().filter(|kind| **kind == Kind::Alert as u8).count();
    add_to(connection, "shed_alerts", alerts as i64)?;
    add_to(connection, "shed_others", (kinds.len() - alerts) as i64)?;
    Ok(!kinds.is_empty())
}

/// A full outbox sheds its oldest snapshots first. Among alerts, the newest of the most repeated
/// matter goes, so that a flood pushes out no other.
pub fn post(connection: &Connection, parcel: &Parcel, limit_bytes: i64) -> Result<(), Problem> {
    let Message { subject, id, payload } = &parcel.message;
    if matches!(parcel.kind, Kind::Notice | Kind::Beat) {
        connection.execute("DELETE FROM outbox WHERE kind = ?1", [Kind::Beat as u8])?;
    }
    if parcel.kind == Kind::Fingerprint {
        connection.execute(
            "DELETE FROM outbox WHERE kind = ?1 AND subject = ?2",
            params![Kind::Fingerprint as u8, subject],
        )?;
    }
    connection
        .prepare_cached(
            "INSERT INTO outbox (kind, stored, matter, subject, id, payload) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
        )?
        .execute(params![parcel.kind as u8, clock::now().0, parcel.matter, subject, id, payload])?;
    for kind in Kind::ALL.into_iter().rev() {
        let victim = match kind {
            Kind::Alert => {
                "SELECT max(sequence) FROM outbox WHERE kind = ?1 GROUP BY matter ORDER BY count(*) DESC, 1 DESC LIMIT 1"
            }
            _ => "SELECT min(sequence) FROM outbox WHERE kind = ?1",
        };
        let victim = format!("sequence = ({victim})");
        while counter(connection, "outbox_bytes")? > Some(limit_bytes)
            && shed(connection, &victim, [kind as u8])?
        {}
    }
    Ok(())
}

impl Store {
    pub(super) fn post(&mut self, parcel: &Parcel, limit_bytes: i64) -> Result<(), StoreError> {
        self.write(|transaction| post(transaction, parcel, limit_bytes))
    }

    /// The oldest undelivered parcel of a kind.
    pub(super) fn next_parcel(&self, kind: Kind) -> Result<Option<(Ticket, Parcel)>, StoreError> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT sequence, matter, subject, id, payload FROM outbox WHERE kind = ?1 AND sequence > ?2 ORDER BY sequence LIMIT 1",
            )?;
            let row = query.query_row(params![kind as u8, self.delivered[kind as usize]], |row| row.try_into());
            Ok(row.optional()?.map(|(sequence, matter, subject, id, payload)| {
                (Ticket { kind, sequence }, Parcel { kind, matter, message: Message { subject, id, payload } })
            }))
        })
    }

    pub(super) fn pass_over(&mut self, ticket: Ticket) {
        self.delivered[ticket.kind as usize] = ticket.sequence;
    }

    /// On a full disk even deleting fails. The parcel is then passed over, and goes with the next.
    pub(super) fn acknowledge(&mut self, ticket: Ticket, is_whole: bool) -> Result<(), StoreError> {
        self.pass_over(ticket);
        if !is_whole {
            self.write(|transaction| shed(transaction, "sequence = ?1", [ticket.sequence]))?;
        }
        self.remove_delivered()
    }

    pub(super) fn remove_delivered(&mut self) -> Result<(), StoreError> {
        let delivered = self.delivered;
        self.write(|transaction| {
            let mut delete = transaction
                .prepare_cached("DELETE FROM outbox WHERE kind = ?1 AND sequence <= ?2")?;
            for (kind, sequence) in Kind::ALL.into_iter().zip(delivered) {
                delete.execute(params![kind as u8, sequence])?;
            }
            Ok(())
        })
    }

    /// How many parcels have been shed since this was last asked, and how many alerts never had one.
    pub fn take_undeliverable(&mut self) -> Result<[u64; 2], StoreError> {
        self.write(|transaction| {
            let count = |name| counter(transaction, name).map(Option::unwrap_or_default);
            let (shed, reported) = (count("shed_alerts")? + count("shed_others")?, count("shed_reported")?);
            let news = [shed.abs_diff(reported), count("unposted_alerts")?.unsigned_abs()];
            if news != [0; 2] {
                transaction.execute("INSERT OR REPLACE INTO counters VALUES ('shed_reported', ?1), ('unposted_alerts', 0)", [shed])?;
            }
            Ok(news)
        })
    }

    pub fn backlog(&self) -> Result<Backlog, StoreError> {
        self.read(|connection| {
            let count = |name| counter(connection, name).map(|it| it.unwrap_or(0).unsigned_abs());
            Ok(Backlog {
                waiting: count("outbox_rows")?,
                bytes: count("outbox_bytes")?,
                shed_alerts: count("shed_alerts")?,
                shed_others: count("shed_others")?,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_outbox_sheds_old_snapshots_first_and_keeps_the_alerts_from_before_a_flood() {
        let mut store = Store::in_memory("none".as_ref()).unwrap();
        let post = |store: &mut Store, kind, id: &str| {
            let message = Message { subject: String::new(), id: id.into(), payload: vec![0; 10] };
            store.post(&Parcel { kind, matter: id.into(), message }, 30).unwrap();
        };
        let first =
            |store: &Store, kind| store.next_parcel(kind).unwrap().map(|it| it.1.message.id);
        post(&mut store, Kind::Alert, "first");
        ["a", "b", "c", "d"].iter().for_each(|id| post(&mut store, Kind::Snapshot, id));
        assert_eq!(first(&store, Kind::Snapshot).unwrap(), "c");
        assert_eq!(
            store.backlog().unwrap(),
            Backlog { waiting: 3, bytes: 30, shed_alerts: 0, shed_others: 2 }
        );

        (0..5).for_each(|_| post(&mut store, Kind::Alert, "flood"));
        assert_eq!(
            (first(&store, Kind::Alert).unwrap(), first(&store, Kind::Snapshot)),
            ("first".into(), None)
        );
        assert_eq!(
            store.backlog().unwrap(),
            Backlog { waiting: 3, bytes: 30, shed_alerts: 3, shed_others: 4 }
        );
    }
}
