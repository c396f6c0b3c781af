//! One session in the engine's hands.

use std::{collections::BTreeSet, sync::Arc};

use sensor_common::SessionNumber;
use serde::{Deserialize, Serialize};

use crate::{
    action::name_of,
    capture::Halt,
    config::Mode,
    detect::{Band, Risk, Severity},
    event::{ProcessRecord, Start},
    export::{ActionRecord, Extent, Records},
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
    #[serde(default)]
    pub halt: Option<Halt>,
}

/// A line of `agent-sensor sessions`. Fields may be added; none may change or go.
#[derive(Serialize, Deserialize)]
pub struct Overview {
    pub session_id: String,
    pub agent: String,
    pub user: String,
    pub pid: Option<u32>,
    pub began: String,
    pub adopted: bool,
    pub container: Option<String>,
    pub workspace: Option<String>,
    pub ancestry: Vec<ProcessRecord>,
    pub processes: usize,
    pub action_count: u64,
    pub lost_events: u64,
    pub alerts: u64,
    pub risk: Risk,
    pub band: Band,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub stopped: Option<Halt>,
    #[serde(default)]
    pub coverage: Extent,
    #[serde(default)]
    pub handed_over_by: BTreeSet<Arc<str>>,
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
            halt: None,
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
            halt: self.halt,
        })
    }

    pub fn mode(&self) -> Mode {
        self.records.mode
    }

    pub fn overview(&self) -> Overview {
        let (start, session) = (&self.start, &self.session);
        let is_running = |pid: &u32| session.lineage.contains(*pid);
        Overview {
            session_id: start.session_id.clone(),
            agent: start.agent.clone(),
            user: start.user.clone(),
            pid: session.lineage.root().map(|it| it.pid).filter(is_running),
            began: self.began.to_string(),
            adopted: start.adopted,
            container: start.container.clone(),
            workspace: session.classifier.places.workspace().map(str::to_owned),
            ancestry: start.ancestry.clone(),
            processes: session.lineage.count(),
            action_count: session.counts().actions,
            lost_events: session.counts().lost,
            alerts: self.incidents,
            risk: session.detector.status().risk,
            band: session.detector.status().band,
            mode: self.mode(),
            stopped: self.halt,
            coverage: Extent::of(!session.handed_over_by().is_empty()),
            handed_over_by: session.handed_over_by().clone(),
        }
    }

    /// A few lines on the session.
    pub fn summary(&self) -> Vec<String> {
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
                let mode = if self.mode() == Mode::Shadow { " in shadow mode" } else { "" };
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
        lines.extend(self.halt.map(|halt| format!("the session was {}", name_of(halt))));
        let handed_over_by: Vec<&str> =
            self.session.handed_over_by().iter().map(|it| &**it).collect();
        if !handed_over_by.is_empty() {
            lines.push(format!(
                "partial: work handed over by {} was not watched",
                handed_over_by.join(", ")
            ));
        }
        if counts.lost > 0 {
            lines.push(format!(
                "incomplete: {} lost; raise `bulk_ring_kib` and `priority_ring_kib` under [capture]",
                counted(counts.lost, "event")
            ));
        }
        lines
    }
}
