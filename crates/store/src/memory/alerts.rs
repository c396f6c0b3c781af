//! What alerts put into memory, and what memory gives back to sessions and alerts.

use rusqlite::{Connection, params};
use sensor_model::{
    indicators::{Indicator, Indicators},
    memory::{
        Decisions, Entry, Kind, LIST_LIMIT,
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
/// An alert cites from so many of the latest.
const DECISION_LIMIT: u32 = 4096;
/// The tag of a decision whose alert has grown worse since.
const SUPERSEDED: &str = "superseded";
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

pub fn decisions(connection: &Connection) -> Result<Decisions, Problem> {
    let latest = "number IN (SELECT number FROM memories WHERE type = 'decision' AND archived = 0 ORDER BY number DESC LIMIT ?1)";
    let mut entries = select(connection, latest, [DECISION_LIMIT])?;
    entries.sort_unstable_by_key(|(number, _)| std::cmp::Reverse(*number));
    let mut query =
        connection.prepare_cached("SELECT DISTINCT term FROM memory_terms WHERE entry = ?1")?;
    let mut decisions = Decisions::default();
    for (number, Entry { id, updated, content, .. }) in entries {
        let terms: Vec<String> =
            query.query_map([number], |row| row.get(0))?.collect::<Result<_, _>>()?;
        decisions
            .push(DecisionRecord { id, time: updated, content: shorten(&content, 400) }, terms);
    }
    Ok(decisions)
}

impl Store {
    /// None where no other connection has written since `version`, which is brought up to date.
    /// A sensor makes no decision itself.
    pub fn decisions_after(
        &self,
        version: &mut Option<i64>,
    ) -> Result<Option<Decisions>, StoreError> {
        self.read(|connection| {
            let current = connection.pragma_query_value(None, "data_version", |row| row.get(0))?;
            let newer = (*version != Some(current)).then(|| decisions(connection)).transpose()?;
            *version = Some(current);
            Ok(newer)
        })
    }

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
}
