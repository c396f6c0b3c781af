//! Checking the hash chain against itself, the tables, and a head that was kept elsewhere.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension};
use sensor_model::{heartbeat::Head, time::Time};

use crate::{
    Problem, Store, StoreError,
    chain::{ACCEPTANCES, ALERTS, CUT, ChainEntry},
};

#[derive(Default)]
pub struct Verdict {
    pub entries: u64,
    pub head: Option<Head>,
    pub faults: Vec<String>,
    /// By event, how often the chain says that something was taken away, and when it last was.
    /// Whoever can write the database can add such an entry, so people must see them.
    pub removals: BTreeMap<String, (u64, Time)>,
}

impl Store {
    /// `known` is a hash that the chain must hold. Only that shows a chain which was shortened, or
    /// made anew.
    pub fn verify(&self, known: Option<&str>) -> Result<Verdict, StoreError> {
        self.read(|connection| {
            // So that a running sensor adds nothing between the readings.
            let view = connection.unchecked_transaction()?;
            let mut verdict = Verdict::default();
            let mut vouched = follow_links(&view, known, &mut verdict)?;
            for table in [ALERTS, ACCEPTANCES] {
                table.each(&view, "true", |subject, digest| {
                    match vouched.remove(&subject) {
                        Some(expected) if expected == digest => {}
                        Some(_) => verdict.faults.push(format!("{subject} has been changed")),
                        None => verdict.faults.push(format!("{subject} is not in the chain")),
                    }
                    Ok(())
                })?;
            }
            verdict
                .faults
                .extend(vouched.keys().map(|subject| format!("{subject} has been removed")));
            Ok(verdict)
        })
    }
}

/// Returns the digest that each row must have.
fn follow_links(
    connection: &Connection,
    mut missing: Option<&str>,
    verdict: &mut Verdict,
) -> Result<BTreeMap<String, String>, Problem> {
    let last_cut = "SELECT detail FROM chain WHERE event = ?1 ORDER BY sequence DESC LIMIT 1";
    let mut previous: String =
        connection.query_row(last_cut, [CUT], |row| row.get(0)).optional()?.unwrap_or_default();
    let mut vouched = BTreeMap::new();
    let mut query = connection
        .prepare(&format!("SELECT {} FROM chain ORDER BY sequence", ChainEntry::COLUMNS))?;
    for row in query.query_map([], ChainEntry::read)? {
        let (entry, hash) = row?;
        let (sequence, is_alert) = (entry.sequence, entry.subject.starts_with("alert "));
        if entry.hash(&previous) != hash {
            verdict
                .faults
                .push(format!("entry {sequence} has been changed, or the one before it removed"));
        }
        if entry.event == CUT || (is_alert && entry.digest.is_none()) {
            let (count, last) = verdict.removals.entry(entry.event).or_default();
            (*count, *last) = (*count + 1, Time(entry.time));
        }
        match entry.digest {
            // Alerts never change, so no later entry can vouch for another one.
            Some(digest) if is_alert => drop(vouched.entry(entry.subject).or_insert(digest)),
            Some(digest) => drop(vouched.insert(entry.subject, digest)),
            None => drop(vouched.remove(&entry.subject)),
        }
        missing = missing.filter(|known| *known != hash);
        verdict.entries += 1;
        verdict.head = Some(Head { sequence, hash: hash.clone() });
        previous = hash;
    }
    verdict.faults.extend(missing.map(|hash| {
        format!("the chain does not hold {hash}: it was shortened or replaced, or that head is older than its retention")
    }));
    Ok(vouched)
}
