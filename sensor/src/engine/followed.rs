//! One session in the engine's hands.

use std::sync::Arc;

use sensor_common::SessionNumber;
use sensor_core::session::{Progress, Session};
use sensor_model::{
    config::Mode,
    event::Start,
    time::Time,
    trail::Entry,
    verdict::{Halt, Severity},
};
use sensor_store::Edition;
use serde::{Deserialize, Serialize};

use super::{Records, ledger::Ledger};

const CHECKPOINT_VERSION: u32 = 1;

/// How the kernel knows one of the daemon's sessions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Footing {
    pub boot_id: String,
    pub number: SessionNumber,
}

/// Its JSON form is stored: a new field needs a default, and no name may change.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    pub footing: Footing,
    pub start: Start,
    pub began: Time,
    pub incidents: u64,
    pub worst: Option<Severity>,
    pub progress: Progress,
    #[serde(default)]
    pub halt: Option<Halt>,
}

impl Checkpoint {
    pub fn read(body: &[u8]) -> Option<Self> {
        serde_json::from_slice(body).ok().filter(|it: &Self| it.version <= CHECKPOINT_VERSION)
    }
}

pub struct Followed {
    pub start: Arc<Start>,
    pub session: Session,
    /// None where no daemon will pick it up.
    pub footing: Option<Footing>,
    pub began: Time,
    pub incidents: u64,
    pub worst: Option<Severity>,
    pub halt: Option<Halt>,
    pub(super) records: Records,
    /// The actions since the last snapshot.
    pub(super) pending: Vec<Entry>,
    pub(super) ledger: Ledger,
    /// That of the stored baseline which the session has.
    pub(super) edition: Option<Edition>,
    pub(super) ended: Option<Time>,
    pub(super) reached: Time,
    pub(super) trusted_run: bool,
}

impl Followed {
    pub(super) fn new(
        records: Records,
        start: Arc<Start>,
        session: Session,
        began: Time,
        trusted_run: bool,
    ) -> Self {
        Self {
            start,
            session,
            footing: None,
            began,
            incidents: 0,
            worst: None,
            halt: None,
            records,
            pending: Vec::new(),
            ledger: Ledger::default(),
            edition: None,
            ended: None,
            reached: began,
            trusted_run,
        }
    }

    pub(super) fn checkpoint(&self) -> Option<Checkpoint> {
        Some(Checkpoint {
            version: CHECKPOINT_VERSION,
            footing: self.footing.clone()?,
            start: Start::clone(&self.start),
            began: self.began,
            incidents: self.incidents,
            worst: self.worst,
            progress: self.session.progress(),
            halt: self.halt,
        })
    }

    pub fn mode(&self) -> Mode {
        self.records.mode
    }
}
