//! One session's way through lineage, classification and detection. It does no I/O and reads no
//! clock, so the same events always give the same results.

mod actions;
mod fold;
mod held;
mod receipt;
mod repeats;
mod tool_calls;
mod touches;

use std::{
    collections::{BTreeSet, HashSet},
    mem,
    sync::Arc,
};

use sensor_model::{
    action::Action,
    baseline::{Baseline, Matrices},
    capability::Capability,
    config::Config,
    event::{Actor, Event, Exec, ProcessEvent, Start, What},
    marks::{Marks, Owner},
    receipt::Receipt,
    time::Time,
    turn::TurnId,
    verdict::Risk,
    workspace::Activity,
};
use serde::{Deserialize, Serialize};

use self::{fold::Fold, held::HeldCalls, receipt::ReceiptBuilder, repeats::Repeating};
pub use self::{held::Refusal, touches::Touches};
use crate::{
    classify::{CarriedPlaces, Classifier},
    detect::{Alert, Carried, Judge, Status},
    lineage::{Lineage, Roster, SavedProcess, TurnChange},
};

/// A snapshot goes out early once the actions that wait for it take up this much. Other
/// sessions wait while it is made, for about a millisecond per MiB.
const SNAPSHOT_BYTES: usize = 3 << 20;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub actions: u64,
    /// Reads of installed software, opens of such devices as `/dev/null`, and repeats whose count
    /// has come after their turn.
    pub ignored: u64,
    pub lost: u64,
    /// Reads of ordinary files that were only counted, since the sensor was far behind.
    #[serde(default)]
    pub skimmed: u64,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub time: Time,
    pub sequence: u64,
    pub is_final: bool,
    pub matrices: Matrices,
    pub status: Status,
    pub counts: Counts,
    pub is_partial: bool,
    pub is_mature: bool,
}

#[derive(Debug)]
pub enum Output {
    /// Folded, and so complete. There is a risk where the turn has ended.
    Actions {
        turn: TurnId,
        actions: Vec<Action>,
        risk: Option<Risk>,
    },
    /// The first occurrence of an action that the operator may have asked to hear of.
    Notice(Box<Action>),
    Alert(Box<Alert>),
    /// Its actions are those that have come out since the last one.
    Snapshot(Box<Snapshot>),
}

/// What a session takes across a restart of the daemon. Its JSON form is stored.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub roster: Roster,
    places: CarriedPlaces,
    detection: Carried,
    counts: Counts,
    sequence: u64,
    #[serde(default)]
    handed_over_by: BTreeSet<Arc<str>>,
    #[serde(default)]
    receipt: Receipt,
}

pub struct Session {
    config: Arc<Config>,
    owner: Owner,
    pub lineage: Lineage,
    pub classifier: Classifier,
    pub judge: Judge,
    /// None where it has no workspace helper.
    pub touches: Option<Touches>,
    receipt_builder: ReceiptBuilder,
    fold: Fold,
    repeating: Repeating,
    held: HeldCalls,
    counts: Counts,
    sequence: u64,
    last_snapshot: Time,
    pub waiting_bytes: usize,
    /// Whether something sensitive has happened since this was last cleared.
    pub has_unsaved_changes: bool,
    outputs: Vec<Output>,
    /// Empty between events. It is kept for its room.
    actions: Vec<Action>,
}

impl Session {
    pub fn new(
        start: Arc<Start>,
        time: Time,
        config: Arc<Config>,
        baseline: Baseline,
        trusted_run: bool,
    ) -> Self {
        let owner = Owner::of(&start.session_id);
        Self {
            lineage: Lineage::new(&start.agent, config.clone()),
            judge: Judge::new(config.clone(), &start, time, baseline, trusted_run),
            classifier: Classifier::new(start, config.clone()),
            config,
            touches: None,
            receipt_builder: ReceiptBuilder::new(),
            fold: Fold::default(),
            repeating: Repeating::new(repeats::PROCESS_LIMIT),
            held: HeldCalls::new(),
            counts: Counts::default(),
            sequence: 0,
            last_snapshot: time,
            waiting_bytes: 0,
            has_unsaved_changes: false,
            outputs: Vec::new(),
            actions: Vec::new(),
            owner,
        }
    }

    pub fn reconfigure(&mut self, config: Arc<Config>, start: &Start) {
        self.lineage.config = config.clone();
        self.classifier.reconfigure(config.clone());
        self.judge.reconfigure(config.clone(), start);
        self.config = config;
    }

    pub fn progress(&self) -> Progress {
        let (roster, detection) = (self.lineage.roster(), self.judge.carried());
        Progress {
            roster,
            places: self.classifier.places.carried(),
            detection,
            counts: self.counts,
            sequence: self.sequence,
            handed_over_by: self.handed_over_by().clone(),
            receipt: self.receipt().clone(),
        }
    }

    pub fn receipt(&self) -> &Receipt {
        &self.receipt_builder.receipt
    }

    /// How much has gone to the destination of this send so far, if anything.
    pub fn bytes_sent(&self, send: &Action) -> Option<u64> {
        self.receipt_builder.bytes_to(send.resource.address?).filter(|bytes| *bytes > 0)
    }

    /// The programs through which work may have left the process tree.
    pub fn handed_over_by(&self) -> &BTreeSet<Arc<str>> {
        &self.classifier.handovers.programs
    }

    /// Whether some of its work has gone unseen.
    pub fn is_partial(&self) -> bool {
        self.counts.lost > 0 || !self.handed_over_by().is_empty()
    }

    /// Goes on from there. Its processes have yet to be found.
    pub fn resume(&mut self, progress: Progress) {
        self.lineage.resume(&progress.roster);
        self.classifier.places.resume(progress.places);
        self.classifier.handovers.programs = progress.handed_over_by;
        self.judge.resume(progress.detection);
        self.receipt_builder.receipt = progress.receipt;
        (self.counts, self.sequence) = (progress.counts, progress.sequence);
    }

    /// Takes in a process that was running already. It has done nothing yet.
    pub fn find(
        &mut self,
        actor: Actor,
        exec: &Exec,
        saved_process: Option<SavedProcess>,
        now: Time,
    ) {
        self.lineage.find(actor, exec, self.classifier.program(exec), saved_process, now);
        self.change_turns(now);
    }

    /// Makes the next event bring a snapshot.
    pub fn hasten_snapshot(&mut self) {
        self.waiting_bytes = SNAPSHOT_BYTES;
    }

    pub fn open_turns(&self) -> impl Iterator<Item = (TurnId, &[Action])> {
        self.fold.open()
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The stages hold the marks only for the length of an event.
    pub fn handle(&mut self, event: &Event, marks: &mut Marks) -> Vec<Output> {
        (marks.labels.writer, marks.known_files.writer) = (self.owner, self.owner);
        self.swap_marks(marks);
        self.advance(event);
        self.swap_marks(marks);
        mem::take(&mut self.outputs)
    }

    fn swap_marks(&mut self, marks: &mut Marks) {
        mem::swap(self.judge.labels(), &mut marks.labels);
        mem::swap(&mut self.classifier.places.known_files, &mut marks.known_files);
    }

    fn advance(&mut self, event: &Event) {
        let now = event.time;
        match &event.what {
            What::Start(_) => {}
            What::Tick => {
                let alerts = self.judge.settle_overdue_lookups(now);
                self.raise(alerts);
            }
            What::KnownFile { path, file } => self.classifier.places.note_file(path, *file, now),
            // It tells what a process has done, and begins no turn.
            What::Process(actor, ProcessEvent::Output(_)) => {
                let process =
                    self.lineage.get(actor.pid).filter(|known| known.actor.start == actor.start);
                let alerts = self.judge.judge_event(event, process);
                self.raise(alerts);
            }
            What::Process(actor, ProcessEvent::Repeats(count)) => self.count_repeats(actor, *count),
            What::Process(actor, process_event)
                if self.held.is_recorded_refusal(actor.pid, process_event, now) => {}
            What::Process(actor, process_event) => self.follow(*actor, process_event, now),
            What::Held(call) => self.preview_call(call, now),
            What::Reverted { path, has_worked } => {
                let revision = self.judge.note_revert(path, *has_worked, now);
                self.raise(revision);
            }
            What::Refused => self.note_refusal(now),
            What::Permitted { incident, term } => self.judge.permit(incident, *term),
            What::Widened(_) | What::WorkLost(_) => {
                let alerts = self.judge.judge_event(event, None);
                self.raise(alerts);
            }
            What::Changed(files) => self.receipt_builder.receipt.files = Some((**files).clone()),
            What::Sent { address, bytes } => {
                self.receipt_builder.count(*address, *bytes);
                let alerts = self.judge.judge_event(event, None);
                self.raise(alerts);
            }
            What::Lost(count) => {
                self.counts.lost = self.counts.lost.saturating_add(*count);
                self.tell_helper(Activity::Gap);
            }
            What::End => {
                self.lineage.end();
                self.change_turns(now);
            }
        }
        let is_final = matches!(event.what, What::End);
        if is_final
            || now.since(self.last_snapshot) >= self.config.export.snapshot_interval
            || self.waiting_bytes >= SNAPSHOT_BYTES
        {
            self.snapshot(now, is_final);
        }
    }

    fn tell_helper(&mut self, activity: Activity) {
        if let Some(touches) = &mut self.touches {
            touches.add(activity);
        }
    }

    /// The processes of the commands whose alerts nobody has accepted since the last release. It
    /// fails with the alert, where the agent's own process is sending.
    pub fn offenders(&self) -> Result<HashSet<u32>, &Alert> {
        let mut turns = HashSet::new();
        for alert in self.judge.unaccepted_alerts() {
            let actor = self.lineage.get(alert.action.pid);
            if alert.action.capability == Capability::Send
                && actor.is_some_and(|process| !process.is_in_command())
            {
                return Err(alert);
            }
            // After a pause or a restart, its processes are in another turn.
            turns.extend([alert.action.turn].into_iter().chain(actor.map(|process| process.turn)));
        }
        let offending = self
            .lineage
            .processes()
            .filter(|process| process.is_in_command() && turns.contains(&process.turn));
        Ok(offending.map(|process| process.actor.pid).collect())
    }

    fn raise(&mut self, alerts: impl IntoIterator<Item = Alert>) {
        for alert in alerts {
            self.outputs.push(Output::Alert(Box::new(alert)));
        }
    }

    fn change_turns(&mut self, now: Time) {
        for change in self.lineage.take_turn_changes() {
            let (alerts, risk) = self.judge.change_turn(change, &self.lineage, now);
            self.raise(alerts);
            if let TurnChange::Closed(turn, _) = change {
                self.tell_helper(Activity::TurnEnded(turn));
                self.outputs.push(Output::Actions {
                    turn,
                    actions: self.fold.take_turn(turn),
                    risk,
                });
            }
        }
    }

    fn snapshot(&mut self, time: Time, is_final: bool) {
        let revisions = self.judge.take_revisions();
        self.raise(revisions);
        let open = self.fold.take_all();
        self.outputs.extend(open.map(|(turn, actions)| Output::Actions {
            turn,
            actions,
            risk: None,
        }));
        self.outputs.push(Output::Snapshot(Box::new(Snapshot {
            time,
            sequence: self.sequence,
            is_final,
            matrices: *self.judge.matrices(),
            status: self.judge.status().clone(),
            counts: self.counts,
            is_mature: self.judge.fingerprint().mature,
            is_partial: self.is_partial(),
        })));
        self.classifier.places.rest();
        self.sequence += 1;
        (self.last_snapshot, self.waiting_bytes) = (time, 0);
    }
}
