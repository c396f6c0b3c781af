//! The way that data took from a secret, through files, to a socket.

use std::{collections::HashSet, sync::Arc};

use sensor_model::{
    capability::Capability,
    event::{FileId, Operation, Outcome},
    path,
    records::{ActionRecord, AlertRecord},
    time::Time,
    trail::TrailEntry,
    turn::TurnId,
};
use sensor_store::{Store, StoreError};

/// Labels pass through 16 files by default.
const HOP_LIMIT: usize = 32;
const EARLIER_CALLS: TurnId = 100;
const SECRETS_SHOWN: usize = 8;

/// One step of the data.
#[derive(PartialEq)]
pub struct Link {
    pub time: Time,
    pub session_id: Arc<str>,
    pub turn: TurnId,
    pub program: String,
    pub capability: Capability,
    pub operation: Operation,
    pub resource: String,
}

pub struct Chain {
    pub secret: Arc<str>,
    pub links: Vec<Link>,
    /// Whether the first link is the reading of the secret. Otherwise that could not be traced.
    pub is_whole: bool,
    /// The model saw the secret, and the files that it then wrote may hold it.
    pub is_inferred: bool,
}

impl Link {
    fn of_entry(entry: &TrailEntry, session_id: &Arc<str>) -> Self {
        Self {
            time: entry.time,
            session_id: session_id.clone(),
            turn: entry.turn,
            program: entry.program().into(),
            capability: entry.capability,
            operation: entry.operation,
            resource: entry.resource.to_string(),
        }
    }

    fn of_record(action: &ActionRecord) -> Option<Self> {
        let names = action.names.as_ref()?;
        let resource = match &names.host_name {
            Some(name) if *name != names.resource => format!("{name} ({})", names.resource),
            _ => names.resource.to_string(),
        };
        Some(Self {
            time: action.envelope.time.parse().ok()?,
            session_id: action.envelope.session_id.clone(),
            turn: action.turn,
            program: path::file_name(&names.exe).into(),
            capability: action.capability,
            operation: action.operation,
            resource,
        })
    }

    pub fn is_way_out(&self) -> bool {
        matches!(self.capability, Capability::Send | Capability::Ipc)
    }

    pub fn verb(&self) -> &'static str {
        match (self.operation, self.capability) {
            (Operation::Lookup, _) => "looked up",
            (Operation::Connect, _) => "connected to",
            (_, Capability::Send | Capability::Ipc) => "sent to",
            (_, Capability::Write | Capability::Persist) => "wrote",
            (_, Capability::Exec) => "ran",
            _ => "read",
        }
    }
}

/// One for each of the first few secrets that the alert has seen leave.
pub fn chains_of(alert: &AlertRecord, store: &Store) -> Result<Vec<Chain>, StoreError> {
    let (mut chains, mut seen) = (Vec::new(), HashSet::new());
    let crossings = alert.crossings.iter().filter(|crossing| seen.insert(&crossing.secret));
    for crossing in crossings.take(SECRETS_SHOWN) {
        let (sends, reads): (Vec<Link>, Vec<Link>) =
            alert.evidence.iter().filter_map(Link::of_record).partition(Link::is_way_out);
        let walk = Walk { store, secret: &crossing.secret };
        let (mut links, is_whole) = walk.back_from(reads)?;
        links.reverse();
        let send = sends.iter().position(|link| link.resource.contains(&*crossing.destination));
        links.extend(sends.into_iter().nth(send.unwrap_or(0)));
        chains.push(Chain {
            secret: crossing.secret.clone(),
            links,
            is_whole,
            is_inferred: crossing.inferred,
        });
    }
    Ok(chains)
}

struct Walk<'a> {
    store: &'a Store,
    secret: &'a Arc<str>,
}

impl Walk<'_> {
    /// How many files lie between the secret and this action's. None where it has nothing of it.
    fn hops(&self, entry: &TrailEntry) -> Option<u8> {
        let label = entry.details.made_from.iter().find(|source| source.secret == *self.secret);
        let is_secret = entry.details.learned_as.as_ref() == Some(self.secret);
        is_secret
            .then_some(0)
            .or(label.map(|source| source.hops))
            .filter(|_| entry.outcome == Outcome::Ok)
    }

    /// The actions of a turn that touch the secret, or a file that was made from it.
    fn carriers(&self, session: &str, turn: TurnId) -> Result<Vec<TrailEntry>, StoreError> {
        let mut found = Vec::new();
        for number in self.store.pieces_of_turn(session, turn)? {
            let entries = self.store.entries(number)?.into_iter();
            found.extend(entries.filter(|entry| self.hops(entry).is_some()));
        }
        Ok(found)
    }

    /// Those of a write's turn. What the agent itself writes may come from its earlier tool calls.
    fn sources_of(&self, session: &str, write: &TrailEntry) -> Result<Vec<TrailEntry>, StoreError> {
        let mut found = self.carriers(session, write.turn)?;
        let is_read = |entry: &TrailEntry| {
            entry.depth == 0 && matches!(entry.capability, Capability::Read | Capability::Auth)
        };
        for turn in (write.turn.saturating_sub(EARLIER_CALLS)..write.turn).rev() {
            if write.depth > 0
                || found
                    .iter()
                    .any(|entry| is_read(entry) && entry.details.file != write.details.file)
            {
                break;
            }
            found.extend(self.carriers(session, turn)?.into_iter().filter(is_read));
        }
        Ok(found)
    }

    /// The links from the last read back to the first, and whether that is of the secret itself.
    fn back_from(&self, reads: Vec<Link>) -> Result<(Vec<Link>, bool), StoreError> {
        // By its name alone, where the trail has gone or was never here.
        let is_secret =
            |link: &Link| link.resource.ends_with(self.secret.trim_start_matches(['~', '.']));
        let mut ranked = Vec::new();
        for read in reads {
            let carriers = self.carriers(&read.session_id, read.turn)?;
            let own = carriers.iter().find(|entry| *entry.resource == read.resource);
            let hops = own.and_then(|entry| self.hops(entry)).or(is_secret(&read).then_some(0));
            ranked.push((hops.unwrap_or(u8::MAX), own.and_then(|entry| entry.details.file), read));
        }
        let Some((mut hops, mut file, last)) =
            ranked.into_iter().min_by_key(|candidate| candidate.0)
        else {
            return Ok((Vec::new(), false));
        };
        let (mut time, mut links, mut passed) = (last.time, vec![last], Vec::new());
        while let Some(own) = file.filter(|_| hops > 0 && passed.len() < HOP_LIMIT) {
            let Some((session, write)) = self.last_write(own, time)? else { break };
            links.push(Link::of_entry(&write, &session));
            passed.push(own);
            let feeds = |entry: &TrailEntry| {
                matches!(entry.capability, Capability::Read | Capability::Auth | Capability::Exec)
                    && entry.details.file.is_none_or(|file| !passed.contains(&file))
            };
            let sources = self.sources_of(&session, &write)?.into_iter().filter(feeds);
            let Some(source) = sources.min_by_key(|entry| self.hops(entry)) else { break };
            links.push(Link::of_entry(&source, &session));
            (hops, file, time) =
                (self.hops(&source).unwrap_or(hops), source.details.file, source.time);
        }
        Ok((links, hops == 0))
    }

    /// The one that brought the secret in: by any session, since labels outlast theirs.
    fn last_write(
        &self,
        file: FileId,
        before: Time,
    ) -> Result<Option<(Arc<str>, TrailEntry)>, StoreError> {
        let writes = |entry: &TrailEntry| {
            matches!(entry.capability, Capability::Write | Capability::Persist)
                && (entry.details.file == Some(file)
                    && entry.time < before
                    && self.hops(entry).is_some())
        };
        let brings_it = |entry: &TrailEntry| entry.details.file != Some(file);
        for (session, number) in self.store.labelled_pieces(before)? {
            if let Some(write) = self.store.entries(number)?.into_iter().rfind(writes)
                && self.sources_of(&session, &write)?.iter().any(brings_it)
            {
                return Ok(Some((session.into(), write)));
            }
        }
        Ok(None)
    }
}
