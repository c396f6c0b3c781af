//! Sessions with their store and their outputs: the same for the daemon, a run and a replay.

mod enforce;
mod followed;
mod overview;
mod record_builder;
pub mod seeds;
mod sharing;
mod tally;
mod trail_buffer;

use std::{io, mem, sync::Arc, time::Instant};

use sensor_capture::SessionStopper;
use sensor_core::{
    detect::Alert,
    lineage::Roster,
    session::{Output, Session, Snapshot},
};
use sensor_export::{Outputs, Publisher};
use sensor_host::console::OngoingFault;
use sensor_model::{
    action::Action,
    baseline::Baseline,
    capability::Capability,
    config::{Config, Mode},
    event::{Event, Start, What},
    graph::Report,
    heartbeat::Heartbeat,
    indicators::Indicators,
    json,
    marks::Marks,
    outbox::{OutboxItem, Routes},
    time::Time,
    trail::TrailEntry,
    turn::TurnId,
    verdict::Risk,
};
use sensor_store::{Raised, Store, StoreWriter};

use self::seeds::Seeds;
pub use self::{
    followed::{Checkpoint, Followed, KernelSession},
    overview::Detail,
    record_builder::Records,
    tally::Tally,
};

/// So many actions wait at most to be posted together.
const UNPOSTED_LIMIT: usize = 256;
const RESTING_SNAPSHOTS: u64 = 30;

pub struct Engine {
    pub config: Arc<Config>,
    pub store_writer: Arc<StoreWriter>,
    pub outputs: Outputs,
    pub marks: Marks,
    /// None in a replay, which stops nothing.
    pub stopper: Option<SessionStopper>,
    stop_fault: OngoingFault,
    seeds: Seeds,
    indicators: Arc<Indicators>,
    next_recall: Instant,
    pub tally: Tally,
    events_at_tick: u64,
    routes: Routes,
    publisher: Option<Publisher>,
    unposted: Vec<OutboxItem>,
    /// How many records the outbox had shed when it was last looked at.
    shed: u64,
    shedding: OngoingFault,
}

impl Engine {
    pub fn new(
        config: Arc<Config>,
        seeds: Seeds,
        store_writer: StoreWriter,
        outputs: Outputs,
    ) -> Self {
        let (store_writer, marks) = (Arc::new(store_writer), Marks::default());
        let (shed, shedding) = (store_writer.backlog().shed(), OngoingFault::default());
        let mut engine = Self {
            config,
            store_writer,
            outputs,
            marks,
            stopper: None,
            stop_fault: OngoingFault::default(),
            seeds,
            indicators: Arc::default(),
            next_recall: Instant::now(),
            tally: Tally::default(),
            events_at_tick: 0,
            routes: Routes::default(),
            publisher: None,
            unposted: Vec::new(),
            shed,
            shedding,
        };
        engine.exchange_marks();
        engine
    }

    /// From now on records go to the NATS server and the webhook of the settings, where they name any.
    pub fn start_publishing(&mut self) -> io::Result<()> {
        let aside = "Watching goes on, and records wait in the outbox";
        self.routes = Routes::of(&self.config);
        let start = || Publisher::start(&self.config, self.store_writer.clone(), aside);
        self.publisher = self.routes.any().then(start).transpose()?;
        Ok(())
    }

    pub fn reconfigure<'a>(
        &mut self,
        config: Arc<Config>,
        seeds: Seeds,
        sessions: impl Iterator<Item = &'a mut Followed>,
    ) -> io::Result<()> {
        (self.config, self.seeds) = (config, seeds);
        for followed in sessions {
            followed.session.reconfigure(self.config.clone(), &followed.start);
            let before = mem::replace(&mut followed.records, self.records(&followed.start)).mode;
            if before != Mode::Enforce {
                followed.arm();
            }
            self.restrain(followed);
        }
        self.start_publishing()
    }

    fn records(&self, start: &Arc<Start>) -> Records {
        Records::new(start.clone(), &self.config, self.key())
    }

    fn key(&self) -> [u8; 32] {
        self.seeds.key.unwrap_or_else(|| self.store_writer.key())
    }

    pub fn begin(&mut self, start: Start, time: Time, trusted_run: bool) -> Followed {
        let start = Arc::new(start);
        self.recall_indicators();
        let session = Session::new(
            start.clone(),
            time,
            self.config.clone(),
            Baseline { key: Some(self.key()), ..self.baseline(&start) },
            trusted_run,
        );
        Followed::new(self.records(&start), start, session, time, trusted_run)
    }

    fn baseline(&self, Start { agent, user, .. }: &Start) -> Baseline {
        let stored = || self.store_writer.attempt(|store| store.baseline(agent, user));
        let baseline = stored().unwrap_or_default();
        match self
            .seeds
            .baseline_of(agent)
            .filter(|seed| baseline.fingerprint.yields_to(&seed.fingerprint))
        {
            None => baseline,
            Some(seed) => {
                let seed = seed.baseline();
                let seeded =
                    self.store_writer.attempt(|store| store.seed_baseline(agent, user, &seed));
                seeded.and_then(|()| stored()).unwrap_or(seed)
            }
        }
    }

    pub fn resume(
        &mut self,
        checkpoint: Checkpoint,
        sensor_paths: &[String],
        now: Time,
    ) -> Followed {
        let (sensor_pid, sensor_paths) = (std::process::id(), sensor_paths.to_vec());
        let mut followed =
            self.begin(Start { sensor_pid, sensor_paths, ..checkpoint.start }, now, false);
        followed.session.resume(checkpoint.progress);
        (followed.began, followed.kernel_session) =
            (checkpoint.began, Some(checkpoint.kernel_session));
        (followed.incidents, followed.worst) = (checkpoint.incidents, checkpoint.worst);
        followed.halt = checkpoint.halt;
        followed.arm();
        followed
    }

    pub fn handle(&mut self, followed: &mut Followed, event: &Event) {
        self.advance(followed, event, None);
        match event.what {
            What::Process(..) => self.tally.events += 1,
            What::Tick => {
                if followed.halt.is_some() {
                    self.restrain(followed);
                }
                self.keep_trail(followed);
            }
            What::End if followed.kernel_session.is_some() => {
                self.lift(followed);
                self.store_writer
                    .attempt(|store| store.remove_checkpoint(&followed.start.session_id));
            }
            _ => {}
        }
    }

    /// Sends a session's last snapshot, and leaves the session for the next daemon.
    pub fn interrupt(&mut self, followed: &mut Followed, time: Time) {
        let roster = followed.session.lineage.roster();
        self.advance(followed, &Event { time, what: What::End }, Some(&roster));
    }

    /// `living` are the processes that outlive the watching, where it is being interrupted.
    fn advance(&mut self, followed: &mut Followed, event: &Event, living: Option<&Roster>) {
        followed.reached = event.time;
        if matches!(event.what, What::End) && living.is_none() {
            followed.ended = Some(event.time);
        }
        self.remind(followed);
        let outputs = followed.session.handle(event, &mut self.marks);
        let verdicts = mem::take(&mut followed.session.detector.verdicts);
        self.tally.verdicts.iter_mut().zip(verdicts).for_each(|(sum, count)| *sum += count);
        // Before anything is written: the session runs on until this is done.
        if outputs.iter().any(|output| matches!(output, Output::Alert(_))) {
            self.enforce(followed);
        }
        for output in outputs {
            match output {
                Output::Actions { turn, actions, risk } => {
                    self.finish_turn(followed, turn, &actions, risk);
                }
                Output::Notice(action) => self.consider_notice(followed, &action),
                Output::Alert(alert) => self.raise(followed, *alert),
                Output::Snapshot(snapshot) => {
                    // First, so that no successor gives another snapshot this one's number.
                    self.save_with(followed, living);
                    self.commit(followed, &snapshot, living.is_some());
                }
            }
        }
    }

    fn finish_turn(
        &mut self,
        followed: &mut Followed,
        turn: TurnId,
        actions: &[Action],
        risk: Option<Risk>,
    ) {
        let first = followed.pending.len();
        for action in actions {
            let entry = self.entry(followed, action);
            self.tally.actions[action.capability as usize] += 1;
            if self.config.export.sensitive_actions && entry.is_staging() {
                self.give_notice(followed, &entry);
            }
            if let Some(file) = &mut self.outputs.files.actions {
                file.write(&followed.records.heading.action(&entry));
            }
            followed.pending.push(entry);
        }
        followed.trail_buffer.finish(turn, followed.reached, first..followed.pending.len(), risk);
    }

    fn consider_notice(&mut self, followed: &Followed, action: &Action) {
        let (entry, export) = (self.entry(followed, action), &self.config.export);
        if (export.commands && entry.capability == Capability::Exec)
            || (export.sensitive_actions && entry.is_sensitive() && !entry.is_staging())
        {
            self.give_notice(followed, &entry);
        }
    }

    fn give_notice(&mut self, followed: &Followed, entry: &TrailEntry) {
        let record = followed.records.heading.action(entry);
        self.outputs.notice(&record, entry);
        self.unposted.extend(self.routes.action(&record));
        if self.unposted.len() >= UNPOSTED_LIMIT {
            self.post_actions();
        }
    }

    fn post_actions(&mut self) {
        self.store_writer.post(&mem::take(&mut self.unposted), &self.config.retention);
    }

    /// Stores what the next daemon needs to pick the session up.
    pub fn save(&mut self, followed: &mut Followed) {
        self.save_with(followed, None);
    }

    fn save_with(&mut self, followed: &mut Followed, living: Option<&Roster>) {
        let Some(mut checkpoint) = followed.checkpoint() else { return };
        if let Some(living) = living {
            checkpoint.progress.roster = living.clone();
        }
        followed.session.has_unsaved_changes = false;
        let body = json::to_bytes(&checkpoint);
        self.store_writer.attempt(|store| store.save_checkpoint(&followed.start.session_id, &body));
    }

    fn raise(&mut self, followed: &mut Followed, alert: Alert) {
        let mut record = followed.records.alert(&alert, &followed.session, followed.halt);
        record.decisions =
            self.store_writer.attempt(|store| store.decisions_like(&record)).unwrap_or_default();
        followed.incidents += u64::from(alert.revision == 1);
        match record.mode {
            Mode::Shadow => self.tally.shadow_alerts += 1,
            Mode::Alert | Mode::Enforce => self.tally.alerts[alert.severity as usize] += 1,
        }
        followed.worst = followed.worst.max(Some(alert.severity));
        followed.session.has_unsaved_changes = true;
        self.outputs.alert(&record);
        let items = self.routes.alert(&record);
        let raised = Raised {
            record: record.clone(),
            time: alert.time,
            facts: alert.facts,
            is_posted: !items.is_empty(),
        };
        self.store_writer.add_alert(raised, &items, &self.config.retention);
        self.outputs.tell(&record);
    }

    fn commit(&mut self, followed: &mut Followed, snapshot: &Snapshot, interrupted: bool) {
        // A session at rest is stored now and then, so that retention keeps it.
        if snapshot.is_final || snapshot.sequence.is_multiple_of(RESTING_SNAPSHOTS) {
            self.store_trail(followed);
        } else {
            self.keep_trail(followed);
        }
        followed.trail_buffer.forget_pending();
        let (mut record, pending) =
            (followed.records.snapshot(snapshot), mem::take(&mut followed.pending));
        (record.interrupted, record.stopped) = (interrupted, followed.halt);
        if self.routes.nats || self.outputs.files.snapshots.is_some() {
            record.actions =
                pending.iter().map(|entry| followed.records.heading.action(entry)).collect();
        }
        self.outputs.snapshot(&record);
        if !self.config.export.names_in_snapshots {
            record.actions.iter_mut().for_each(|action| action.names = None);
        }
        let item = self.routes.nats.then(|| OutboxItem::of_snapshot(&record));
        record.actions = Vec::new();
        let (lesson, version) = (followed.session.detector.lesson(), followed.version);
        let commit = |store: &mut Store, items: &[OutboxItem]| {
            store.commit(&record, lesson, version, items, &self.config)
        };
        // A lesson that could not be stored is kept for the next try.
        let Some(committed) = self.store_writer.store_and_post(item.as_slice(), commit) else {
            return;
        };
        if let Some((baseline, version)) = committed {
            followed.session.detector.rebase(baseline);
            followed.version = Some(version);
        }
        if !pending.is_empty() || snapshot.sequence == 0 {
            let report = Report::of(&record, &pending, snapshot.time);
            self.store_writer.attempt(|store| store.change_graph(|graph| graph.add(&report)));
        }
        self.share_fingerprint(followed, snapshot);
    }

    pub fn heartbeat(&mut self, heartbeat: &Heartbeat) {
        self.outputs.heartbeat(heartbeat);
        self.store_writer.post(&self.routes.heartbeat(heartbeat), &self.config.retention);
    }

    pub fn exchange_marks(&mut self) {
        self.store_writer.attempt(|store| store.exchange_marks(&mut self.marks));
    }

    /// Goes on with no marks but the stored ones, as another sensor would.
    pub fn reload_marks(&mut self) {
        self.marks = Marks::default();
        self.store_writer.attempt(|store| {
            store.rewind_marks();
            store.exchange_marks(&mut self.marks)
        });
    }

    /// What is due each second, and when a session has ended.
    pub fn tick(&mut self) {
        self.store_writer.mend(&self.config.retention);
        self.exchange_marks();
        self.recall_indicators();
        self.outputs.files.flush();
        self.post_actions();
        let has_grown =
            mem::replace(&mut self.events_at_tick, self.tally.events) < self.tally.events;
        if has_grown
            && self.store_writer.attempt(|store| store.is_overfull(&self.config.retention))
                == Some(true)
        {
            self.retain();
        }
        if self.routes.any() {
            self.note_shedding();
        }
    }

    fn note_shedding(&mut self) {
        let backlog = self.store_writer.backlog();
        if mem::replace(&mut self.shed, backlog.shed()) < self.shed {
            self.shedding.report("the outbox is shedding records. Raise `outbox_mib` under [retention], or see to whatever refuses them: the server's payload limit, or the webhook".into());
        } else if backlog.waiting == 0 {
            self.shedding.clear();
        }
    }

    pub fn retain(&self) {
        self.store_writer.retain(&self.config.retention);
    }

    pub fn problems(&mut self) -> Vec<String> {
        let delivery = self.publisher.iter().flat_map(Publisher::problems);
        self.store_writer
            .problems()
            .chain(delivery)
            .chain(self.shedding.current())
            .chain(self.stop_fault.current())
            .chain(self.outputs.files.problems())
            .collect()
    }

    pub fn close(mut self) -> Closing {
        self.tick();
        self.retain();
        let undelivered = self.publisher.take().map_or(0, |publisher| {
            publisher.finish(Publisher::CLOSING_WAIT);
            self.note_shedding();
            self.store_writer.backlog().waiting
        });
        Closing {
            is_whole: self.outputs.files.close() && !self.store_writer.has_failed(),
            undelivered,
        }
    }
}

pub struct Closing {
    /// Whether the store and every file got all of their records.
    pub is_whole: bool,
    pub undelivered: u64,
}
