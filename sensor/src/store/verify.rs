//! Checking the hash chain against itself, the tables, and a head that was kept elsewhere.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension};

use super::{
    Problem, Store, StoreError,
    chain::{ACCEPTANCES, ALERTS, CUT, Entry},
};
use crate::export::heartbeat::Head;

#[derive(Default)]
pub struct Verdict {
    pub entries: u64,
    pub head: Option<Head>,
    pub faults: Vec<String>,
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
    known: Option<&str>,
    verdict: &mut Verdict,
) -> Result<BTreeMap<String, String>, Problem> {
    let last_cut = "SELECT detail FROM chain WHERE event = ?1 ORDER BY sequence DESC LIMIT 1";
    let mut previous: String =
        connection.query_row(last_cut, [CUT], |row| row.get(0)).optional()?.unwrap_or_default();
    let (mut vouched, mut missing) = (BTreeMap::new(), known.filter(|hash| *hash != previous));
    let mut query =
        connection.prepare(&format!("SELECT {} FROM chain ORDER BY sequence", Entry::COLUMNS))?;
    for row in query.query_map([], Entry::read)? {
        let (entry, hash) = row?;
        if entry.hash(&previous) != hash {
            let sequence = entry.sequence;
            verdict
                .faults
                .push(format!("entry {sequence} has been changed, or the one before it removed"));
        }
        missing = missing.filter(|known| *known != hash);
        match entry.digest {
            Some(digest) => vouched.insert(entry.subject, digest),
            None => vouched.remove(&entry.subject),
        };
        verdict.entries += 1;
        verdict.head = Some(Head { sequence: entry.sequence, hash: hash.clone() });
        previous = hash;
    }
    verdict.faults.extend(missing.map(|hash| {
        format!("the chain does not hold {hash}: it was shortened or replaced, or that head is older than its retention")
    }));
    Ok(vouched)
}
