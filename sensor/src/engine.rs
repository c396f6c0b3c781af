//! A session with its store and its outputs: the same for a live run and for a replay.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Context;

use crate::{
    action::name_of,
    config::{Config, Mode},
    console,
    detect::{Alert, Severity},
    event::{Event, FileId, Start, What},
    export::{Outputs, Records},
    session::{Output, Session, Snapshot},
    store::{MarkCursor, Store, StoreError},
    text::counted,
    time::Time,
};

pub struct Engine<'a> {
    config: Arc<Config>,
    start: Arc<Start>,
    store: &'a mut Store,
    outputs: &'a mut Outputs,
    records: Records,
    session: Session,
    cursor: MarkCursor,
    trusted_run: bool,
    store_failed: bool,
    began: Time,
    reached: Time,
    incidents: u64,
    severities: BTreeSet<Severity>,
}

impl<'a> Engine<'a> {
    pub fn begin(
        start: Start,
        time: Time,
        config: Arc<Config>,
        trusted_run: bool,
        store: &'a mut Store,
        outputs: &'a mut Outputs,
    ) -> anyhow::Result<Self> {
        let start = Arc::new(start);
        let baseline = store.baseline(&start.agent, &start.user)?;
        let session = Session::new(start.clone(), time, config.clone(), baseline, trusted_run)
            .context("the path rules are too many to compile; merge some of them")?;
        let mut engine = Self {
            records: Records::new(start.clone(), config.clone(), store.key()?),
            cursor: MarkCursor::default(),
            store_failed: false,
            began: time,
            reached: time,
            incidents: 0,
            severities: BTreeSet::new(),
            config,
            start,
            store,
            outputs,
            session,
            trusted_run,
        };
        engine.exchange_marks()?;
        Ok(engine)
    }

    pub fn handle(&mut self, event: &Event) {
        self.reached = event.time;
        for output in self.session.handle(event) {
            match output {
                Output::Actions(actions) if self.outputs.wants_actions() => {
                    actions
                        .iter()
                        .for_each(|action| self.outputs.action(self.records.action(action)));
                }
                Output::Actions(_) => {}
                Output::Alert(alert) => self.raise(&alert),
                Output::Snapshot(snapshot) => self.commit(&snapshot),
            }
        }
        if matches!(event.what, What::Tick | What::End) {
            let exchanged = self.exchange_marks();
            self.tolerate(exchanged);
            self.outputs.flush();
        }
    }

    /// The files that have become sensitive, or have ceased to be, since the last call.
    pub fn take_sensitive_files(&mut self) -> Vec<(FileId, bool)> {
        let known = &mut self.session.classifier.places.known_files;
        let labels = self.session.detector.labels();
        let changed = [known.take_unannounced(), labels.take_unannounced()].concat();
        changed
            .into_iter()
            .map(|file| (file, known.get(file).is_some() || labels.get(file).is_some()))
            .collect()
    }

    fn raise(&mut self, alert: &Alert) {
        let record = self.records.alert(alert, self.session.classifier.places.workspace());
        self.incidents += u64::from(alert.revision == 1);
        self.severities.insert(alert.severity);
        self.outputs.alert(&record);
        let stored = self.store.add_alert(&record, alert.time, &alert.facts);
        // Last, since a terminal can be stopped.
        self.outputs.tell(&record);
        self.tolerate(stored);
    }

    fn commit(&mut self, snapshot: &Snapshot) {
        let record = self.records.snapshot(snapshot);
        let lesson = self.session.detector.lesson();
        let committed = self.store.commit(&record, snapshot.time, lesson, &self.config.learning);
        // A lesson that could not be stored is kept for the next try.
        let rebased = committed.map(|baseline| self.session.detector.rebase(baseline));
        self.tolerate(rebased);
        self.outputs.snapshot(record);
    }

    fn exchange_marks(&mut self) -> Result<(), StoreError> {
        let known_files = &mut self.session.classifier.places.known_files;
        self.store.exchange_marks(&mut self.cursor, self.session.detector.labels(), known_files)
    }

    /// Watching and alerting go on without the store, and say so once.
    fn tolerate(&mut self, result: Result<(), StoreError>) {
        if let Err(error) = result
            && !std::mem::replace(&mut self.store_failed, true)
        {
            console::say(format_args!("{error}. Watching goes on"));
        }
    }

    pub fn has_failed(&self) -> bool {
        self.store_failed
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
        lines.push(match self.severities.last() {
            None => "no alerts".into(),
            Some(worst) => {
                let mode = if self.config.mode == Mode::Shadow { " in shadow mode" } else { "" };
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
