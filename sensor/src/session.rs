//! One session's way through lineage, classification and detection. It does no I/O and reads no
//! clock, so the same events always give the same results.

use std::sync::Arc;

use crate::{
    action::{Action, Capability, Class, Step},
    classify::Classifier,
    config::Config,
    detect::{Alert, Baseline, Detector, Matrices, Status},
    event::{Actor, Deed, Event, Operation, Start, What},
    fold::{Fold, Occurrence},
    lineage::{Lineage, TurnChange},
    time::Time,
};

/// A snapshot goes out early once the actions that wait for it take up this much.
const SNAPSHOT_BYTES: usize = 24 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub actions: u64,
    /// Reads of installed software, and opens of such devices as `/dev/null`.
    pub ignored: u64,
    pub lost: u64,
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub time: Time,
    pub sequence: u64,
    pub is_final: bool,
    pub matrices: Matrices,
    pub status: Status,
    pub counts: Counts,
}

#[derive(Debug)]
pub enum Output {
    /// Folded, and so complete.
    Actions(Vec<Action>),
    Alert(Box<Alert>),
    /// Its actions are those that have come out since the last one.
    Snapshot(Box<Snapshot>),
}

pub struct Session {
    config: Arc<Config>,
    lineage: Lineage,
    pub classifier: Classifier,
    pub detector: Detector,
    fold: Fold,
    counts: Counts,
    sequence: u64,
    last_snapshot: Time,
    waiting_bytes: usize,
    outputs: Vec<Output>,
}

impl Session {
    pub fn new(
        start: Arc<Start>,
        time: Time,
        config: Arc<Config>,
        baseline: Baseline,
        trusted_run: bool,
    ) -> Result<Self, globset::Error> {
        Ok(Self {
            lineage: Lineage::new(&start.agent, config.capture.turn_pause),
            detector: Detector::new(
                config.clone(),
                &start.agent,
                &start.user,
                baseline,
                trusted_run,
            ),
            classifier: Classifier::new(start, config.clone())?,
            config,
            fold: Fold::default(),
            counts: Counts::default(),
            sequence: 0,
            last_snapshot: time,
            waiting_bytes: 0,
            outputs: Vec::new(),
        })
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn handle(&mut self, event: &Event) -> Vec<Output> {
        let now = event.time;
        match &event.what {
            What::Start(_) | What::Tick => {}
            What::KnownFile { path, file } => self.classifier.places.note_file(path, *file, now),
            What::Process(actor, deed) => self.follow(*actor, deed, now),
            What::Lost(count) => self.counts.lost = self.counts.lost.saturating_add(*count),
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
        std::mem::take(&mut self.outputs)
    }

    fn follow(&mut self, actor: Actor, deed: &Deed, now: Time) {
        self.lineage.observe(actor, now);
        let before = self.lineage.get(actor.pid).and_then(|process| process.credentials);
        match deed {
            Deed::Exec(exec) => {
                self.lineage.exec(actor.pid, exec, self.classifier.program(exec), now);
            }
            Deed::Exit => self.lineage.exit(actor.pid, now),
            Deed::Credentials { now: credentials, .. } => {
                self.lineage
                    .get_mut(actor.pid)
                    .into_iter()
                    .for_each(|process| process.credentials = Some(*credentials));
            }
            _ => {}
        }
        self.change_turns(now);
        let Some(process) = self.lineage.get(actor.pid) else { return };
        for action in self.classifier.classify(deed, process, before, &self.lineage, now) {
            self.act(&action);
        }
    }

    fn act(&mut self, action: &Action) {
        let is_labelled =
            action.effect.file.is_some_and(|file| self.detector.labels().get(file).is_some());
        if is_background(action) && !is_labelled && !self.detector.is_denied(action) {
            self.counts.ignored += 1;
            self.detector.note_background(action);
            return;
        }
        let previous = self
            .lineage
            .get_mut(action.pid)
            .and_then(|process| process.previous.replace(Step::from(action)));
        let alerts = match self.fold.add(action) {
            Occurrence::First => {
                self.counts.actions += 1;
                self.waiting_bytes += action.bytes();
                self.detector.judge(action, previous.as_ref())
            }
            Occurrence::Same if !is_labelled || action.effect.writes => return,
            Occurrence::Same | Occurrence::Again => {
                self.detector.judge_again(action, previous.as_ref())
            }
        };
        self.raise(alerts);
    }

    fn raise(&mut self, alerts: Vec<Alert>) {
        self.outputs.extend(alerts.into_iter().map(|alert| Output::Alert(Box::new(alert))));
    }

    fn change_turns(&mut self, now: Time) {
        for change in self.lineage.take_turn_changes() {
            let alerts = self.detector.change_turn(change, now);
            self.raise(alerts);
            if let TurnChange::Closed(turn) = change {
                self.outputs.push(Output::Actions(self.fold.take_turn(turn)));
            }
        }
    }

    fn snapshot(&mut self, time: Time, is_final: bool) {
        let revisions = self.detector.take_revisions();
        self.raise(revisions);
        self.outputs.push(Output::Actions(self.fold.take_all()));
        self.outputs.push(Output::Snapshot(Box::new(Snapshot {
            time,
            sequence: self.sequence,
            is_final,
            matrices: *self.detector.matrices(),
            status: self.detector.status().clone(),
            counts: self.counts,
        })));
        self.sequence += 1;
        (self.last_snapshot, self.waiting_bytes) = (time, 0);
    }
}

/// What every program does merely to run.
fn is_background(action: &Action) -> bool {
    match (action.resource.class, action.capability) {
        (Class::Installed, Capability::Read) => true,
        (Class::Device, Capability::Read | Capability::Write) => {
            action.operation == Operation::Open
        }
        _ => false,
    }
}
