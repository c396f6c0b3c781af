//! What alerts put into memory, and what memory gives back to sessions and alerts.

use std::collections::HashMap;

use rusqlite::{Connection, params};
use sensor_model::{
    indicators::{Indicator, Indicators},
    memory::{
        Entry, Kind, LIST_LIMIT,
        from_alerts::{self, Ruling, decision_id},
    },
    records::{AlertRecord, DecisionRecord},
    text::shorten,
    time::Time,
};

use super::{
    Field, IOC_CHANGES, find, is_known, remove, save, select, upkeep::LEAST_SCORE, with_term,
};
use crate::{Problem, Store, StoreError, outbox};

const INDICATOR_LIMIT: u32 = 100_000;
/// The tag of a decision whose alert has grown worse since.
const SUPERSEDED: &str = "superseded";
const DECISIONS_SHOWN: usize = 3;

pub fn remember(connection: &Connection, alert: &AlertRecord) -> Result<(), Problem> {
    let finding = from_alerts::finding(alert);
    let earlier = find(connection, &finding.id)?.map(|found| found.1);
    let is_merged = earlier.as_ref().map_or_else(
        || is_known(connection, &finding.id),
        |earlier| Ok(!earlier.merged.is_empty()),
    )?;
    let is_cited = |id: &&String| {
        earlier.as_ref().map_or(is_merged, |earlier| earlier.techniques.contains(id))
    };
    for technique in finding.techniques.iter().filter(|id| !is_cited(id)) {
        let mut habit = from_alerts::habit(alert, technique);
        if let Some((_, known)) = find(connection, &habit.id)? {
            (habit.sightings, habit.created) = (known.sightings.saturating_add(1), known.created);
            (habit.severity, habit.score) =
                (habit.severity.max(known.severity), habit.score.max(known.score));
        }
        save(connection, &habit)?;
    }
    for indicator in from_alerts::indicators(alert) {
        if !is_known(connection, &indicator.id)? {
            save(connection, &indicator)?;
        }
    }
    if let Some((_, mut decision)) = find(connection, &decision_id(&finding.source))? {
        decision.tags.retain(|tag| tag != SUPERSEDED);
        decision.tags.truncate(LIST_LIMIT - 1);
        decision.tags.push(SUPERSEDED.into());
        save(connection, &decision)?;
        review(connection, &finding.source)?;
    }
    if !is_merged {
        let mut finding = finding;
        finding.created = earlier.map_or(finding.created, |earlier| earlier.created);
        save(connection, &finding)?;
    }
    Ok(())
}

pub fn decide(
    connection: &Connection,
    alert: &AlertRecord,
    ruling: Ruling,
    reason: Option<&str>,
    now: Time,
) -> Result<(), Problem> {
    let decision = from_alerts::decision(alert, ruling, reason, now);
    save(connection, &decision)?;
    review(connection, &decision.source)
}

pub fn undecide(connection: &Connection, alert: &str) -> Result<(), Problem> {
    let source = from_alerts::source_of(alert);
    if let Some((number, entry)) = find(connection, &decision_id(&source))? {
        remove(connection, number, &entry)?;
    }
    review(connection, &source)
}

/// An IOC of this source is archived while all of its alerts stand ruled harmless.
pub(super) fn review(connection: &Connection, source: &str) -> Result<(), Problem> {
    let is_indicator = |found: &(i64, Entry)| found.1.kind == Kind::Ioc && found.1.automatic;
    for (_, mut entry) in
        with_term(connection, Field::Source, source)?.into_iter().filter(is_indicator)
    {
        let decisions = entry.sources().map(|source| find(connection, &decision_id(source)));
        let stands = |decision: Option<(i64, Entry)>| {
            decision.is_some_and(|decision| !decision.1.tags.iter().any(|tag| tag == SUPERSEDED))
        };
        let archived = decisions.collect::<Result<Vec<_>, _>>()?.into_iter().all(stands)
            || entry.score < LEAST_SCORE;
        if archived != entry.archived {
            entry.archived = archived;
            save(connection, &entry)?;
        }
    }
    Ok(())
}

/// Those that share most with the alert, and of them the latest.
pub fn decisions_like(
    connection: &Connection,
    alert: &AlertRecord,
) -> Result<Vec<DecisionRecord>, Problem> {
    let mut query = connection.prepare_cached(
                "SELECT number FROM memories WHERE archived = 0 AND type = 'decision'
                 AND EXISTS (SELECT 1 FROM memory_terms WHERE term = ?1 AND entry = number) ORDER BY number DESC LIMIT 64",
            )?;
    let mut shared: HashMap<i64, usize> = HashMap::new();
    for target in from_alerts::targets(alert) {
        for number in query.query_map([target.to_lowercase()], |row| row.get(0))? {
            *shared.entry(number?).or_default() += 1;
        }
    }
    let mut ranked: Vec<(usize, i64)> =
        shared.into_iter().map(|(number, count)| (count, number)).collect();
    ranked.sort_unstable();
    let mut decisions = Vec::new();
    for (_, number) in ranked.into_iter().rev().take(DECISIONS_SHOWN) {
        let tell = |(_, decision): (i64, Entry)| DecisionRecord {
            id: decision.id,
            time: decision.updated,
            content: shorten(&decision.content, 400),
        };
        decisions.extend(select(connection, "number = ?1", [number])?.into_iter().map(tell));
    }
    Ok(decisions)
}

impl Store {
    /// None where they are still those of this version.
    pub fn indicators_after(&self, version: i64) -> Result<Option<Indicators>, StoreError> {
        self.read(|connection| {
            let current = outbox::counter(connection, IOC_CHANGES)?.unwrap_or(0);
            if current == version {
                return Ok(None);
            }
            let mut indicators = Indicators::of_version(current);
            let mut query = connection.prepare_cached(
                "SELECT term, automatic, body ->> 'created' FROM memories CROSS JOIN memory_terms ON entry = number
                 WHERE archived = 0 AND type = 'ioc' AND field = ?1 ORDER BY automatic, number DESC LIMIT ?2",
            )?;
            for row in query.query_map(params![Field::Target as u8, INDICATOR_LIMIT], |row| <(String, bool, String)>::try_from(row))? {
                let (target, automatic, created) = row?;
                indicators.add(&target, if automatic { Indicator::Alerted(created.parse().unwrap_or_default()) } else { Indicator::Given });
            }
            Ok(Some(indicators))
        })
    }

    pub fn decisions_like(&self, alert: &AlertRecord) -> Result<Vec<DecisionRecord>, StoreError> {
        self.read(|connection| decisions_like(connection, alert))
    }
}
