//! `agent-sensor sessions list`.

use std::collections::{HashMap, HashSet};

use sensor_host::{clock, console};
use sensor_model::{
    json::{self, name_of},
    text::{counted, second_of, short_id},
    time::Span,
    trail::{Filter, Overview, SessionRecord},
    verdict::Halt,
};
use sensor_store::{Store, StoreError};
use serde::Serialize;

use super::whereabouts;
use crate::{
    cli::{
        output::Table,
        selection::{What, Whose, wait_for_more},
        sensors::{Place, SensorReplies, State},
        sink::Sink,
    },
    trail::Reader,
};

const TITLES: [&str; 11] = [
    "SESSION", "AGENT", "USER", "BEGAN", "LASTED", "STATE", "TURNS", "ACTIONS", "RISK", "ALERTS",
    "WHERE",
];
/// A follower forgets the sessions that have ended once it knows so many.
const KNOWN_LIMIT: usize = 50_000;

#[derive(Serialize)]
pub struct Listed<'a> {
    #[serde(flatten)]
    pub session: &'a Overview,
    pub state: State,
}

/// A follower tells of a session again when this changes.
type Standing = (bool, Option<Halt>, u64);

struct Lister<'a> {
    store: &'a Store,
    filter: &'a Filter,
    reader: Reader<'a>,
    /// The sessions in which an action fits the filter.
    matching: HashSet<String>,
    told: HashMap<String, Standing>,
}

impl Lister<'_> {
    /// Those among the candidates that fit, and that have not been told of as they are.
    fn news(
        &mut self,
        candidates: impl FnOnce(&Store) -> Result<Vec<Overview>, StoreError>,
    ) -> Result<Vec<Overview>, StoreError> {
        if self.filter.asks_for_deeds() {
            for (heading, piece) in self.reader.new_pieces()? {
                if !self.matching.contains(&*heading.session_id)
                    && !self.reader.entries(&piece)?.is_empty()
                {
                    self.matching.insert(heading.session_id.to_string());
                }
            }
        }
        if self.told.len() > KNOWN_LIMIT {
            self.told.retain(|_, (has_ended, ..)| !*has_ended);
            self.matching.retain(|it| self.told.contains_key(it));
        }
        let mut sessions = candidates(self.store)?;
        sessions.retain(|it| {
            let standing = (it.ended.is_some(), it.stopped, it.alerts);
            self.filter.takes_session(it)
                && (!self.filter.asks_for_deeds() || self.matching.contains(&it.session_id))
                && self.told.insert(it.session_id.clone(), standing) != Some(standing)
        });
        sessions.sort_by(|left, right| left.began.cmp(&right.began));
        Ok(sessions)
    }
}

pub fn list(place: &Place, whose: &Whose, what: &What, as_json: bool) -> anyhow::Result<()> {
    let (store, replies) = place.open()?;
    replies.warn();
    let filter = whose.narrow(what.filter()?, &store)?;
    let reader = Reader::new(&store, &filter);
    let mut lister = Lister {
        store: &store,
        filter: &filter,
        reader,
        matching: HashSet::new(),
        told: HashMap::new(),
    };
    let overviews =
        |records: Vec<SessionRecord>| records.into_iter().map(|it| it.overview).collect::<Vec<_>>();
    let mut looked = clock::now();
    let mut sessions = lister.news(|store| {
        // The service's sessions run too, where this is a user's own store.
        let mut all = overviews(store.sessions()?);
        let known: HashSet<String> = all.iter().map(|it| it.session_id.clone()).collect();
        all.extend(
            replies
                .sessions
                .iter()
                .map(|it| it.1.clone())
                .filter(|it| !known.contains(&it.session_id)),
        );
        // One whose sensor has gone is active no longer than it was stored.
        let lately = filter.since.map(|it| store.sessions_active_since(it)).transpose()?;
        all.retain(|it| {
            replies.state_of(it).is_live()
                || lately.as_ref().is_none_or(|ids| ids.contains(&it.session_id))
        });
        Ok(all)
    })?;
    if filter.asks_for_deeds() {
        warn_of_missing_trails(&store, &filter)?;
    }
    let (mut sink, mut table) = (Sink::open(None)?, Table::new(TITLES));
    if sessions.is_empty() && !as_json && !what.follow {
        sink.write("no sessions\n");
    }
    loop {
        if as_json {
            sessions.iter().all(|it| {
                sink.write(json::to_line(&Listed { session: it, state: replies.state_of(it) }))
            });
        } else if !sessions.is_empty() {
            sink.write(
                table.lay_out(&sessions.iter().map(|it| row(it, &replies)).collect::<Vec<_>>()),
            );
        }
        if !(what.follow && sink.flush() && wait_for_more()) {
            return Ok(sink.close()?);
        }
        // A transaction may have been open at the last look.
        let since = std::mem::replace(&mut looked, clock::now()).minus(Span::seconds(15));
        sessions = lister.news(|store| store.sessions_stored_since(since).map(overviews))?;
    }
}

fn warn_of_missing_trails(store: &Store, filter: &Filter) -> Result<(), StoreError> {
    let mut missing = 0;
    for it in store.sessions()?.iter().map(|it| &it.overview).filter(|it| filter.takes_session(it))
    {
        missing +=
            u64::from(it.ended.is_some() && store.kept_actions(&it.session_id)? < it.action_count);
    }
    if missing > 0 {
        console::say(format_args!(
            "the audit trail lacks some or all actions of {}, so more may fit",
            counted(missing, "session")
        ));
    }
    Ok(())
}

/// For as long as that is known.
pub fn lasted(session: &Overview, state: State) -> Option<String> {
    let end = session
        .ended
        .as_ref()
        .and_then(|it| it.parse().ok())
        .or(state.is_live().then(clock::now))?;
    // An earlier release has stored only when it last looked.
    Some(end.since(session.began.parse().ok().filter(|it| *it != end)?).roughly())
}

fn row(it: &Overview, replies: &SensorReplies) -> [String; TITLES.len()] {
    let state = replies.state_of(it);
    [
        short_id(&it.session_id),
        it.agent.clone(),
        it.user.clone(),
        second_of(&it.began),
        lasted(it, state).unwrap_or_default(),
        name_of(state),
        if it.turns == 0 { String::new() } else { it.turns.to_string() },
        it.action_count.to_string(),
        format!("{:.2}", it.risk.combined),
        it.severity.map_or_else(
            || it.alerts.to_string(),
            |worst| format!("{} {}", it.alerts, name_of(worst)),
        ),
        whereabouts(it).collect::<Vec<_>>().join(", "),
    ]
}
