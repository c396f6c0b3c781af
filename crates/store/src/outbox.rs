//! Records that JetStream or the webhook has yet to acknowledge.

use rusqlite::{Connection, OptionalExtension, Params, params};
use sensor_host::clock;
use sensor_model::{
    heartbeat::Backlog,
    outbox::{Kind, Message, OutboxItem, Route, Ticket},
};

use crate::{Problem, Store, StoreError};

const KINDS_PER_ROUTE: u8 = 16;

/// What the column `kind` holds.
fn lane(route: Route, kind: Kind) -> u8 {
    route as u8 * KINDS_PER_ROUTE + kind as u8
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

/// Removes and counts the items that meet the condition. Returns whether there were any.
pub fn shed(
    connection: &Connection,
    condition: &str,
    parameters: impl Params,
) -> Result<bool, Problem> {
    let mut delete = connection
        .prepare_cached(&format!("DELETE FROM outbox WHERE {condition} RETURNING kind"))?;
    let kinds: Vec<u8> =
        delete.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?;
    let alerts = kinds.iter().filter(|kind| **kind % KINDS_PER_ROUTE == Kind::Alert as u8).count();
    add_to(connection, "shed_alerts", alerts as i64)?;
    add_to(connection, "shed_others", (kinds.len() - alerts) as i64)?;
    Ok(!kinds.is_empty())
}

/// A full outbox sheds its oldest actions and snapshots first. Among alerts, the newest of the most
/// repeated matter goes, so that a flood pushes out no other.
pub fn post(
    connection: &Connection,
    items: &[OutboxItem],
    limit_bytes: i64,
) -> Result<(), Problem> {
    items.iter().try_for_each(|item| add(connection, item))?;
    for kind in Kind::ALL.into_iter().rev().filter(|_| !items.is_empty()) {
        let victim = match kind {
            Kind::Alert => {
                "SELECT max(sequence) FROM outbox WHERE kind IN (?1, ?2) GROUP BY kind, matter ORDER BY count(*) DESC, 1 DESC LIMIT 1"
            }
            _ => "SELECT min(sequence) FROM outbox WHERE kind IN (?1, ?2)",
        };
        let victim = format!("sequence = ({victim})");
        while counter(connection, "outbox_bytes")? > Some(limit_bytes)
            && shed(connection, &victim, Route::ALL.map(|route| lane(route, kind)))?
        {}
    }
    Ok(())
}

fn add(connection: &Connection, item: &OutboxItem) -> Result<(), Problem> {
    let (Message { subject, id, payload }, own) = (&item.message, lane(item.route, item.kind));
    if matches!(item.kind, Kind::Notice | Kind::Beat) {
        connection.execute("DELETE FROM outbox WHERE kind = ?1", [lane(item.route, Kind::Beat)])?;
    }
    if item.kind == Kind::Fingerprint {
        connection.execute(
            "DELETE FROM outbox WHERE kind = ?1 AND subject = ?2",
            params![own, subject],
        )?;
    }
    connection
        .prepare_cached(
            "INSERT INTO outbox (kind, stored, matter, subject, id, payload) VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
        )?
        .execute(params![own, clock::now().0, item.matter, subject, id, payload])?;
    Ok(())
}

/// Each route with each kind.
pub fn lanes() -> impl Iterator<Item = (Route, Kind)> {
    Kind::ALL.into_iter().flat_map(|kind| Route::ALL.map(|route| (route, kind)))
}

impl Store {
    pub(crate) fn post(
        &mut self,
        items: &[OutboxItem],
        limit_bytes: i64,
    ) -> Result<(), StoreError> {
        self.write(|transaction| post(transaction, items, limit_bytes))
    }

    /// The oldest undelivered item of a kind, after the one with this sequence number.
    pub(crate) fn next_item(
        &self,
        route: Route,
        kind: Kind,
        after: i64,
    ) -> Result<Option<(Ticket, OutboxItem)>, StoreError> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(
                "SELECT sequence, matter, subject, id, payload FROM outbox WHERE kind = ?1 AND sequence > ?2 ORDER BY sequence LIMIT 1",
            )?;
            let delivered = self.delivered[route as usize][kind as usize].max(after);
            let row = query.query_row(params![lane(route, kind), delivered], |row| row.try_into());
            Ok(row.optional()?.map(|(sequence, matter, subject, id, payload)| {
                (Ticket { route, kind, sequence }, OutboxItem { route, kind, matter, message: Message { subject, id, payload } })
            }))
        })
    }

    pub(crate) fn pass_over(&mut self, ticket: Ticket) {
        self.delivered[ticket.route as usize][ticket.kind as usize] = ticket.sequence;
    }

    /// On a full disk even deleting fails. The item is then passed over, and goes with the next.
    pub(crate) fn acknowledge(&mut self, ticket: Ticket, is_whole: bool) -> Result<(), StoreError> {
        self.pass_over(ticket);
        if !is_whole {
            self.write(|transaction| shed(transaction, "sequence = ?1", [ticket.sequence]))?;
        }
        self.remove_delivered()
    }

    pub(crate) fn remove_delivered(&mut self) -> Result<(), StoreError> {
        let delivered = self.delivered;
        self.write(|transaction| {
            let mut delete = transaction
                .prepare_cached("DELETE FROM outbox WHERE kind = ?1 AND sequence <= ?2")?;
            for (route, kind) in lanes() {
                delete.execute(params![
                    lane(route, kind),
                    delivered[route as usize][kind as usize]
                ])?;
            }
            Ok(())
        })
    }

    /// How many items have been shed since this was last asked, and how many alerts never had one.
    pub fn take_undeliverable(&mut self) -> Result<[u64; 2], StoreError> {
        self.write(|transaction| {
            let count = |name| counter(transaction, name).map(Option::unwrap_or_default);
            let (shed, reported) = (count("shed_alerts")? + count("shed_others")?, count("shed_reported")?);
            let counts = [shed.abs_diff(reported), count("unposted_alerts")?.unsigned_abs()];
            if counts != [0; 2] {
                transaction.execute("INSERT OR REPLACE INTO counters VALUES ('shed_reported', ?1), ('unposted_alerts', 0)", [shed])?;
            }
            Ok(counts)
        })
    }

    pub(crate) fn is_outbox_empty(&self) -> Result<bool, StoreError> {
        self.read(|connection| Ok(counter(connection, "outbox_rows")? == Some(0)))
    }

    pub fn backlog(&self) -> Result<Backlog, StoreError> {
        self.read(|connection| {
            let count =
                |name| counter(connection, name).map(|value| value.unwrap_or(0).unsigned_abs());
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
            store
                .post(&[OutboxItem { route: Route::Nats, kind, matter: id.into(), message }], 30)
                .unwrap();
        };
        let first = |store: &Store, kind| {
            store.next_item(Route::Nats, kind, 0).unwrap().map(|next| next.1.message.id)
        };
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
