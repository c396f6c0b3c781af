//! The live sessions, and which of them each record belongs to.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use sensor_capture::{Capture, Origin, Record, links, procfs};
use sensor_common::{NO_SESSION, SessionNumber};
use sensor_host::console::OngoingFault;
use sensor_model::{
    capability::PROCESS_SHARE,
    config::Config,
    event::{Deed, Event, Operation, Outcome, Start, What},
    recent::Recent,
    time::Time,
};

use super::{
    describe::{Candidate, Describer},
    runs::Takeover,
};
use crate::engine::{Engine, Followed, KernelSession};

const AWAITED_LIMIT: usize = 1024;
/// So many sessions of one user are taken even beyond the limit, so that no user can hide another.
const SESSIONS_OF_RIGHT: usize = 8;
/// All sessions together hold about this much for their next snapshots.
const WAITING_BYTES: usize = 64 << 20;

pub struct Live {
    pub followed: Followed,
    /// The boot time of its last record.
    pub heard: u64,
    /// The boot time at which it last took in a process that was running already.
    pub found: u64,
    /// Whether lineage has seen every fork and exit, and so knows when the session ends.
    pub is_exact: bool,
}

impl Live {
    /// Whether it has as many processes as one session may.
    pub fn is_full(&self, config: &Config) -> bool {
        self.followed.session.lineage.count() >= *config.daemon.process_limit as usize
    }
}

pub struct Sessions {
    pub capture: Capture,
    pub engine: Engine,
    pub describer: Describer,
    pub live: HashMap<SessionNumber, Live>,
    /// From each of the kernel's numbers to its session. An agent's first commands get their own.
    pub routes: HashMap<SessionNumber, SessionNumber>,
    /// Candidates whose exec is the next record, each with the number that it had before.
    awaited: Recent<SessionNumber, (Origin, SessionNumber)>,
    /// Lost records of numbers that are not decided on yet.
    uncharged: Recent<SessionNumber, u64>,
    pub boot_id: String,
    /// The boot time from which forks have been reported.
    pub attached: u64,
    pub lost_events: u64,
    pub refused: u64,
    /// The processes and the session numbers that the kernel had at the last census.
    pub counted: (usize, usize),
    /// Whether anything has happened since the last census began.
    pub has_stirred: bool,
    /// The sessions that have their share of processes.
    pub crowded: HashSet<SessionNumber>,
    pub crowding: OngoingFault,
    pub full_table: OngoingFault,
    /// An agent may be running unwatched.
    pub needs_sweep: bool,
    pub takeovers: Vec<Takeover>,
}

impl Sessions {
    pub fn new(
        capture: Capture,
        engine: Engine,
        describer: Describer,
        boot_id: String,
        attached: u64,
    ) -> Self {
        Self {
            capture,
            engine,
            describer,
            live: HashMap::default(),
            routes: HashMap::default(),
            awaited: Recent::new(AWAITED_LIMIT),
            uncharged: Recent::new(AWAITED_LIMIT),
            boot_id,
            attached,
            lost_events: 0,
            refused: 0,
            counted: (0, 0),
            has_stirred: true,
            crowded: HashSet::default(),
            crowding: OngoingFault::default(),
            full_table: OngoingFault::default(),
            needs_sweep: false,
            takeovers: Vec::new(),
        }
    }

    /// Handles the next records. Waits up to a second where there are none.
    pub fn advance(&mut self) {
        let records = self.capture.next_records();
        // First: a session that has lost a fork must not be taken to have ended.
        let time = records
            .first()
            .map_or_else(|| self.capture.reached(), |record| self.capture.time_of(record));
        for (number, count) in self.capture.take_losses() {
            // It may have been an agent's exec, or a child for which the kernel had no room.
            (self.lost_events, self.needs_sweep) = (self.lost_events + count, true);
            self.charge(number, count, time);
        }
        records.iter().for_each(|record| self.take(record));
        self.settle_permissions(None);
        self.has_stirred |= !records.is_empty();
        self.crowded.retain(|number| {
            self.live.get(number).is_some_and(|live| live.is_full(&self.engine.config))
        });
        self.capture.prioritise(&mut self.engine.marks);
    }

    fn settle_permissions(&mut self, ending: Option<SessionNumber>) {
        for (number, event) in self.capture.settle_permissions(ending) {
            if let Some(live) = self.live.get_mut(&number) {
                self.engine.handle(&mut live.followed, &event);
            }
        }
    }

    /// Counts lost records against their session, or keeps the count until there is one.
    fn charge(&mut self, number: SessionNumber, count: u64, time: Time) {
        if number == NO_SESSION {
            // Too many have lost records to tell them apart.
            return self.live.values_mut().for_each(|live| live.is_exact = false);
        }
        match self.routes.get(&number).and_then(|session| self.live.get_mut(session)) {
            Some(live) => {
                live.is_exact = false;
                self.engine.handle(&mut live.followed, &Event { time, what: What::Lost(count) });
            }
            None => {
                let earlier = self.uncharged.remove(&number).unwrap_or(0);
                self.uncharged.insert(number, earlier + count);
            }
        }
    }

    fn take(&mut self, record: &Record) {
        let header = &record.header;
        if header.operation == Operation::Candidate {
            let origin = Origin::of(record);
            return origin
                .into_iter()
                .for_each(|origin| self.awaited.insert(header.session, (origin, header.detail)));
        }
        if header.operation == Operation::Exec
            && let Some((origin, former)) = self.awaited.remove(&header.session)
        {
            if self.keep(record, origin, former).is_none() {
                self.capture.probes.membership.drop_session(header.session);
            } else if let Some(count) = self.uncharged.remove(&header.session) {
                self.charge(header.session, count, self.capture.time_of(record));
            }
        }
        // What a dropped candidate did meanwhile is not even decoded.
        let Some(&number) = self.routes.get(&header.session) else { return };
        let Some((live, event)) = self.live.get_mut(&number).zip(self.capture.event(record)) else {
            return;
        };
        live.heard = header.time;
        self.engine.handle(&mut live.followed, &event);
        self.capture.follow_permissions(number, &event);
        if header.operation == Operation::Fork
            && (header.error != 0 || live.is_full(&self.engine.config))
            && let What::Process(actor, _) = event.what
            && self.crowded.insert(number)
        {
            // What it forks from now on goes unseen, and so this is a way to hide.
            let subject = PROCESS_SHARE.into();
            let deed = Deed::Kernel { operation: Operation::Fork, subject, outcome: Outcome::Ok };
            self.engine
                .handle(&mut live.followed, &Event { what: What::Process(actor, deed), ..event });
        }
        if live.is_exact && live.followed.session.lineage.count() == 0 {
            self.end(number, event.time);
        }
    }

    /// Confirms a candidate as part of a session, or as a new one. None where it is neither.
    fn keep(&mut self, record: &Record, origin: Origin, former: SessionNumber) -> Option<()> {
        let exec_in = |event: Event| match event.what {
            What::Process(actor, Deed::Exec(exec)) => Some((actor, exec)),
            _ => None,
        };
        let (number, (actor, exec)) =
            (record.header.session, exec_in(self.capture.glance(record)?)?);
        let holder = self.routes.get(&former).copied().or_else(|| {
            // A child that a full session was refused must not come back in by running a shell.
            let may_adopt = |live: &Live| !live.is_exact && !live.is_full(&self.engine.config);
            let mut adopted = self.live.iter().filter(|(_, live)| may_adopt(live));
            adopted
                .find(|(_, live)| live.followed.session.lineage.has_or_forked(actor))
                .map(|(number, _)| *number)
        });
        if let Some(session) = holder {
            return self.route(number, session).then_some(());
        }
        let mut candidate = Candidate { actor, exec: *exec, origin, adopted: false };
        let agent = self.describer.recognise(&candidate, &self.engine.config, &self.capture)?;
        candidate.exec = *exec_in(self.capture.event(record)?)?.1;
        self.begin(number, &candidate, agent, self.capture.time_of(record)).then_some(())
    }

    /// Returns whether the kernel had room for that.
    pub fn route(&mut self, number: SessionNumber, session: SessionNumber) -> bool {
        let is_confirmed = self.capture.probes.membership.confirm(number, session);
        self.routes.extend(is_confirmed.then_some((number, session)));
        is_confirmed
    }

    /// Returns whether it has begun.
    pub fn begin(
        &mut self,
        number: SessionNumber,
        candidate: &Candidate,
        agent: String,
        time: Time,
    ) -> bool {
        if self.is_watched_by_run(candidate.actor) {
            return false;
        }
        let (config, user) = (self.engine.config.clone(), self.describer.user_of(candidate));
        let limit = *config.daemon.session_limit as usize;
        let has_right = || {
            self.live.values().filter(|live| live.followed.start.user == user).count()
                < SESSIONS_OF_RIGHT
        };
        let has_room = self.live.len() < limit || has_right();
        let described = has_room
            .then(|| self.describer.describe(candidate, agent, (&config, &self.capture), time));
        let Some(Ok((start, known_files))) =
            described.filter(|description| description.is_ok() && self.route(number, number))
        else {
            self.refused += u64::from(!candidate.adopted);
            self.needs_sweep = true;
            self.crowding.report(format!("{} sessions are running, and more agents go unwatched until some end. Raise `session_limit` under [daemon]", self.live.len()));
            return false;
        };
        let view = self.capture.view(candidate.actor.pid, candidate.origin.mount_namespace);
        self.capture.survey_permissions(&start, &view);
        let mut followed = self.engine.begin(start, time, false);
        followed.kernel_session = Some(KernelSession { boot_id: self.boot_id.clone(), number });
        followed.session.has_unsaved_changes = true;
        self.engine.restrain(&mut followed);
        known_files.iter().for_each(|event| self.engine.handle(&mut followed, event));
        self.live.insert(
            number,
            Live { followed, heard: number, found: 0, is_exact: !candidate.adopted },
        );
        true
    }

    /// Follows the symlinks in rules that are newer than a session.
    pub fn refresh_links(&mut self) {
        for Live { followed, .. } in self.live.values_mut() {
            let member = followed.session.lineage.actors().next().map_or(0, |actor| actor.pid);
            let view = self.capture.view(member, procfs::namespace(member, "mnt"));
            let links = links::in_rules(&self.engine.config, &followed.start, &view);
            followed.start = Arc::new(Start { links, ..Start::clone(&followed.start) });
            followed.session.reconfigure(self.engine.config.clone(), &followed.start);
        }
    }

    pub fn end(&mut self, session: SessionNumber, time: Time) {
        self.settle_permissions(Some(session));
        for (number, _) in self.routes.extract_if(|_, to| *to == session) {
            self.capture.probes.membership.drop_session(number);
        }
        if let Some(mut live) = self.live.remove(&session) {
            self.engine.handle(&mut live.followed, &Event { time, what: What::End });
        }
    }

    /// Stores the checkpoints of the sessions that have changed, and the marks that those have left.
    pub fn save_changes(&mut self) {
        if self.engine.store_writer.take_recovery() {
            self.live
                .values_mut()
                .for_each(|live| live.followed.session.has_unsaved_changes = true);
        }
        let changed =
            self.live.values_mut().filter(|live| live.followed.session.has_unsaved_changes);
        if changed.map(|live| self.engine.save(&mut live.followed)).count() > 0 {
            self.engine.exchange_marks();
        }
    }

    pub fn tick(&mut self) {
        let waiting: usize =
            self.live.values().map(|live| live.followed.session.waiting_bytes).sum();
        let (share, event) = (
            waiting / self.live.len().max(1),
            Event { time: self.capture.reached(), what: What::Tick },
        );
        for Live { followed, .. } in self.live.values_mut() {
            if waiting > WAITING_BYTES && followed.session.waiting_bytes >= share {
                followed.session.hasten_snapshot();
            }
            self.engine.handle(followed, &event);
        }
        self.engine.tick();
        self.forget_ended_runs();
        if self.live.is_empty() {
            self.engine.marks.known_files.forget_reusable();
            self.describer.forget_surveys();
        }
    }

    /// Sends each session's last snapshot. The kernel goes on knowing their processes.
    pub fn interrupt(&mut self) {
        let time = self.capture.reached();
        self.live.values_mut().for_each(|live| self.engine.interrupt(&mut live.followed, time));
    }
}
