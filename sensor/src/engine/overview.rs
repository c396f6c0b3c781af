//! A session as operators are shown it.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::Followed;
use crate::{
    action::name_of,
    capture::Halt,
    config::Mode,
    detect::{Band, Matrices, Risk, Severity},
    event::ProcessRecord,
    export::Extent,
    hints::Hints,
    lineage::is_housekeeping,
    text::{counted, short_id, shorten},
    trail::tree::Process,
};

/// A line of `agent-sensor sessions`. It is stored too: fields may be added; none may change or go.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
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
    pub skimmed_events: u64,
    pub alerts: u64,
    pub risk: Risk,
    pub band: Band,
    pub mode: Mode,
    pub stopped: Option<Halt>,
    pub coverage: Extent,
    pub handed_over_by: BTreeSet<Arc<str>>,
    pub host: String,
    pub ended: Option<String>,
    pub turns: u64,
    /// That of its worst alert.
    pub severity: Option<Severity>,
}

fn skimming(count: u64) -> String {
    format!("{} of ordinary files, only counted in a flood", counted(count, "read"))
}

impl Overview {
    /// What its audit trail lacks, given how many actions that has.
    pub fn gaps(&self, kept_actions: u64) -> Vec<String> {
        let handed_over = self.handed_over_by.iter().map(|it| format!("work handed over by {it}"));
        let missing = self.action_count.saturating_sub(kept_actions);
        let gaps = [
            self.adopted.then(|| "what it did before the sensor found it".into()),
            (self.lost_events > 0).then(|| {
                format!("{} that the sensor had no room for", counted(self.lost_events, "event"))
            }),
            (self.skimmed_events > 0).then(|| skimming(self.skimmed_events)),
            (missing > 0).then(|| {
                format!("{} that the audit trail does not hold", counted(missing, "action"))
            }),
        ];
        gaps.into_iter().flatten().chain(handed_over).collect()
    }
}

/// What `top` shows of one running session.
#[derive(Default, Serialize, Deserialize)]
pub struct Detail {
    pub matrices: Matrices,
    /// The oldest first.
    pub processes: Vec<Process>,
}

impl Followed {
    pub fn detail(&self) -> Detail {
        const PROCESSES: usize = 500;
        const COMMAND_WIDTH: usize = 400;
        let mut running: Vec<_> = self.session.lineage.processes().collect();
        running.retain(|it| {
            it.is_agent()
                || it.is_server()
                || it.image.command.is_some()
                || !is_housekeeping(it.turn)
        });
        let shown: HashSet<u32> = running.iter().map(|it| it.actor.pid).collect();
        running.sort_unstable_by_key(|it| (it.actor.start, it.actor.pid));
        let root = running.first().map(|it| it.actor.pid);
        let describe = |it: &crate::lineage::Process| {
            let pid = it.actor.pid;
            // An orphan stands beneath the nearest of its forebears that still runs.
            let mut above = [it.actor.ppid].into_iter().chain(it.image.ancestry().map(|it| it.pid));
            let parent = above.find(|it| *it != pid && shown.contains(it)).or(root);
            Process { pid, parent, command: shorten(&it.image.command_line(), COMMAND_WIDTH) }
        };
        let processes = running.into_iter().take(PROCESSES).map(describe).collect();
        Detail { matrices: *self.session.detector.matrices(), processes }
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
            skimmed_events: session.counts().skimmed,
            alerts: self.incidents,
            risk: session.detector.status().risk,
            band: session.detector.status().band,
            mode: self.mode(),
            stopped: self.halt,
            coverage: Extent::of(!session.handed_over_by().is_empty()),
            handed_over_by: session.handed_over_by().clone(),
            host: start.host.clone(),
            ended: self.ended.map(|it| it.to_string()),
            turns: session.detector.status().turns,
            severity: self.worst,
        }
    }

    /// A few lines on the session.
    pub fn summary(&self, hints: &Hints) -> Vec<String> {
        let (counts, status) = (self.session.counts(), self.session.detector.status());
        let fingerprint = self.session.detector.fingerprint();
        let mut lines = vec![format!(
            "{} ({}): {} in {}, {:.1} s; session {}",
            self.start.agent,
            self.start.user,
            counted(counts.actions, "action"),
            counted(status.turns, "turn"),
            self.reached.since(self.began).as_seconds(),
            short_id(&self.start.session_id),
        )];
        lines.push(match self.worst {
            None => "no alerts".into(),
            Some(worst) => {
                let mode = if self.mode() == Mode::Shadow { " in shadow mode" } else { "" };
                format!(
                    "{}{mode}, the worst {}; see `{}`",
                    counted(self.incidents, "alert"),
                    name_of(worst),
                    hints.command("alerts list")
                )
            }
        });
        let maturity = if fingerprint.mature {
            "mature"
        } else {
            "still learning, so only critical rules, secrets sent away and widened permissions alert"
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
        lines.extend(
            (counts.skimmed > 0).then(|| format!("not listed: {}", skimming(counts.skimmed))),
        );
        if counts.lost > 0 {
            lines.push(format!(
                "incomplete: {} lost; raise `bulk_ring_kib` and `priority_ring_kib` under [capture]",
                counted(counts.lost, "event")
            ));
        }
        lines
    }
}
