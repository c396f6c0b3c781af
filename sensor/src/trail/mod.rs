//! The audit trail: what is stored of each session's actions, and the ways to read it.

pub mod chain;
pub mod commands;
mod entry;
mod filter;
mod reader;
pub mod tree;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::{
    entry::{Entry, Source, Traits},
    filter::{Filter, ResourcePattern},
    reader::{Reader, Sighted},
};
use crate::{
    detect::{Fingerprint, Matrices, Risk},
    engine::Overview,
    export::{Heading, SnapshotRecord, Tags},
    lineage::TurnId,
    time::Time,
};

/// Consecutive actions of one turn: a row of the trail.
#[derive(Clone, Debug)]
pub struct Piece {
    pub number: i64,
    pub turn: TurnId,
    /// The times of its earliest action and of its latest.
    pub first: Time,
    pub last: Time,
    /// Where the session stood as the turn ended. Only a turn's last piece has it.
    pub risk: Option<Risk>,
}

/// Its JSON form is stored: a new field needs a default, and no name may change.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionRecord {
    pub overview: Overview,
    pub tags: Arc<Tags>,
    pub matrices: Matrices,
    /// None where a release before the trail has stored the session.
    pub yardstick: Option<Yardstick>,
}

/// What a session was last judged against.
#[derive(Clone, Serialize, Deserialize)]
pub struct Yardstick {
    pub learned_turns: u64,
    pub is_mature: bool,
    pub matrices: Matrices,
    pub authorization_limit: f64,
    pub trajectory_limit: f64,
}

impl Yardstick {
    pub fn new(fingerprint: &Fingerprint, settings: &crate::config::SrmSettings) -> Self {
        Self {
            learned_turns: fingerprint.turns,
            is_mature: fingerprint.mature,
            matrices: fingerprint.shape.matrices(),
            authorization_limit: *settings.authorization_limit,
            trajectory_limit: *settings.trajectory_limit,
        }
    }
}

impl SessionRecord {
    /// Earlier releases kept a session's last snapshot, and nothing else.
    pub fn from_snapshot(snapshot: SnapshotRecord) -> Self {
        let SnapshotRecord { envelope, flow_matrix, resource_flows, depth_profile, .. } = snapshot;
        let overview = Overview {
            session_id: envelope.session_id.to_string(),
            host: envelope.host.to_string(),
            agent: envelope.agent.to_string(),
            user: envelope.user.to_string(),
            ended: (snapshot.is_final && !snapshot.interrupted).then(|| envelope.time.clone()),
            began: envelope.time,
            adopted: snapshot.adopted,
            container: snapshot.container,
            action_count: snapshot.action_count,
            lost_events: snapshot.lost_events,
            risk: snapshot.risk,
            band: snapshot.band,
            stopped: snapshot.stopped,
            coverage: snapshot.coverage,
            ..Overview::default()
        };
        let matrices = Matrices { flow: flow_matrix, resource_flows, depth_profile };
        Self { overview, tags: snapshot.tags, matrices, yardstick: None }
    }

    pub fn heading(&self) -> Heading {
        let it = &self.overview;
        Heading {
            host: it.host.as_str().into(),
            agent: it.agent.as_str().into(),
            user: it.user.as_str().into(),
            session_id: it.session_id.as_str().into(),
            container: it.container.clone(),
            adopted: it.adopted,
            tags: self.tags.clone(),
        }
    }
}
