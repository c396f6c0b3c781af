//! What memory holds, and how it is asked.

mod decisions;
mod entry;
pub mod from_alerts;
mod query;
mod vector;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::{
    decisions::Decisions,
    entry::{Entry, Kind, LIST_LIMIT, Origin},
    query::Query,
    vector::{SCALE, Vector, WIDTH},
};

/// What a consolidation has done, in entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Consolidation {
    pub decayed: u64,
    pub reinforced: u64,
    pub archived: u64,
    pub merged: u64,
}

/// Counts of entries. All but `archived` leave the archived ones out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    pub entries: u64,
    pub embedded: u64,
    pub archived: u64,
    pub types: BTreeMap<String, u64>,
    pub engagements: BTreeMap<String, u64>,
}
