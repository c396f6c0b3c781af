//! One session in the engine's hands.

use std::sync::Arc;

use sensor_common::SessionNumber;
use serde::{Deserialize, Serialize};

use crate::{
    action::name_of,
    config::Mode,
    detect::Severity,
    event::Start,
    export::{ActionRecord, Records},
    session::{Progress, Session},
    text::counted,
    time::Time,
};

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
    pub(super) records: Records,
    /// The actions since the last snapshot.
    pub(super) pending: Vec<ActionRecord>,
    pub(super) reached: Time,
    trusted_run: bool,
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
            records,
            pending: Vec::new(),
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
        })
    }

    /// A few lines on the session.
    pub fn summary(&self, mode: Mode) -> Vec<String> {
        let (counts, status) = (self.session.counts(), self.session.detector.status());
        let fingerprint = self.session.detector.fingerprint();
        let mut lines = vec![format!(
            "{} ({}): {} in {}, {:.1} s",
            self.start.agent,
            self.start.user,
            counted(counts.actions, "action"),
            counted(status.turns, "turn"),
            self.reached.since(self.began).as_seconds(),
        )];
        lines.push(match self.worst {
            None => "no alerts".into(),
            Some(worst) => {
                let mode = if mode == Mode::Shadow { " in shadow mode" } else { "" };
                format!(
                    "{}{mode}, the worst {}; see `agent-sensor alerts list`",
                    counted(self.incidents, "alert"),
                    name_of(worst)
                )
            }
        });
        let maturity = if fingerprint.mature {
            "mature"
        } else {
            "still learning, so only floors and leaving secrets alert"
        };
        let trust = if self.trusted_run { "; this run was trusted" } else { "" };
        lines
            .push(format!("baseline of {}, {maturity}{trust}", counted(fingerprint.turns, "turn")));
        if counts.lost > 0 {
            lines.push(format!(
                "incomplete: {} lost; raise `bulk_ring_kib` and `priority_ring_kib` under [capture]",
                counted(counts.lost, "event")
            ));
        }
        lines
    }
}
