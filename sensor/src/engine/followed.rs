//! One session in the engine's hands.

use std::sync::Arc;

use sensor_common::SessionNumber;
use sensor_core::session::{Progress, Session};
use sensor_model::{
    config::Mode,
    event::Start,
    time::Time,
    trail::TrailEntry,
    verdict::{Halt, Severity},
};
use sensor_store::BaselineVersion;
use serde::{Deserialize, Serialize};

use super::{Records, trail_buffer::TrailBuffer};

const CHECKPOINT_VERSION: u32 = 1;

/// A session's keys in the BPF maps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelSession {
    pub boot_id: String,
    pub number: SessionNumber,
}

/// Its JSON form is stored: a new field needs a default, and no name may change.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    version: u32,
    #[serde(rename = "footing")]
    pub kernel_session: KernelSession,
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
        serde_json::from_slice(body)
            .ok()
            .filter(|checkpoint: &Self| checkpoint.version <= CHECKPOINT_VERSION)
    }
}

pub struct Followed {
    pub start: Arc<Start>,
    pub session: Session,
    /// None where no daemon will pick it up.
    pub kernel_session: Option<KernelSession>,
    pub began: Time,
    pub incidents: u64,
    pub worst: Option<Severity>,
    pub halt: Option<Halt>,
    pub(super) records: Records,
    /// The actions since the last snapshot.
    pub(super) pending: Vec<TrailEntry>,
    pub(super) trail_buffer: TrailBuffer,
    /// That of the stored baseline which the session has.
    pub(super) version: Option<BaselineVersion>,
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
            kernel_session: None,
            began,
            incidents: 0,
            worst: None,
            halt: None,
            records,
            pending: Vec::new(),
            trail_buffer: TrailBuffer::default(),
            version: None,
            ended: None,
            reached: began,
            trusted_run,
        }
    }

    pub(super) fn checkpoint(&self) -> Option<Checkpoint> {
        Some(Checkpoint {
            version: CHECKPOINT_VERSION,
            kernel_session: self.kernel_session.clone()?,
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
