//! Which session each record belongs to, and what it does to that session.

use foldhash::HashMap;
use sensor_common::{
    NO_SESSION, SessionNumber,
    record::{Source, Urgency},
};
use sensor_model::{
    capability::PROCESS_SHARE,
    event::{Event, Operation, Outcome, ProcessEvent, What},
    recent::Recent,
    time::Time,
};

use super::{
    Step, Tracked, Tracker,
    lookups::{Lane, Subject},
};
use crate::{Record, inspector::Inspector, protocol::Message};

const AWAITED_LIMIT: usize = 1024;
/// How a header gives `ERESTARTSYS` and its kin.
const INTERRUPTED: u8 = u8::MAX;

pub struct Routing {
    /// From each of the kernel's numbers to its session. An agent's first commands get their own.
    pub routes: HashMap<SessionNumber, SessionNumber>,
    /// Candidates whose exec is the next record.
    awaited: Recent<SessionNumber, Record>,
    /// Lost records of numbers that are not decided on yet.
    unassigned_losses: Recent<SessionNumber, u64>,
    /// By a process's id and start: whether its last open that may be repeated was an event.
    repeating: Recent<(u32, u64), bool>,
}

impl Routing {
    pub fn new() -> Self {
        let (awaited, unassigned_losses) = (Recent::new(AWAITED_LIMIT), Recent::new(AWAITED_LIMIT));
        let repeating = Recent::new(AWAITED_LIMIT);
        Self { routes: HashMap::default(), awaited, unassigned_losses, repeating }
    }

    pub fn session_of(&self, number: SessionNumber) -> Option<SessionNumber> {
        self.routes.get(&number).copied()
    }
}

/// A record that takes a look-up to decode.
struct Named {
    session: SessionNumber,
    record: Record,
    time: Time,
    /// For an exec: the session's oldest process.
    agent: Option<u32>,
    /// For an exec by a child of the launcher: the homes that are known already.
    known_homes: Option<Vec<String>>,
}

impl Named {
    fn decode(inspector: &Inspector, named: &Self) -> Option<Event> {
        let mut event = inspector.event(&named.record, named.time, named.agent)?;
        // `env HOME=… agent` gives the agent another home than the launcher has.
        if let (What::Process(actor, ProcessEvent::Exec(exec)), Some(known)) =
            (&mut event.what, &named.known_homes)
        {
            let home =
                inspector.home(actor.pid, exec.credentials.uids[0], &inspector.view_of(actor.pid));
            exec.home = home.filter(|home| !known.contains(home));
            exec.secret_variables = inspector.secret_variables(actor.pid);
        }
        Some(event)
    }
}

impl Tracker {
    /// Whether it has as many processes as one session may. A `run` has no limit.
    pub(super) fn is_full(&self, tracked: &Tracked) -> bool {
        let limit = *self.capture.inspector.config().daemon.process_limit;
        self.discovery.is_some() && tracked.processes.len() >= limit as usize
    }

    /// Counts lost records against their session, or keeps the count until there is one.
    pub(super) fn count_losses(&mut self, number: SessionNumber, count: u64, time: Time) {
        if number == NO_SESSION && self.discovery.is_some() {
            // Too many have lost records to tell them apart.
            return self.sessions.values_mut().for_each(|tracked| tracked.is_exact = false);
        }
        let only = self.sessions.keys().next().copied().filter(|_| self.discovery.is_none());
        let session = self.routing.session_of(number).or(only);
        match session.and_then(|session| Some((session, self.sessions.get_mut(&session)?))) {
            Some((session, tracked)) => {
                tracked.is_exact = false;
                self.send_event(session, Event { time, what: What::Lost(count) });
            }
            None => {
                let earlier = self.routing.unassigned_losses.remove(&number).unwrap_or(0);
                self.routing.unassigned_losses.insert(number, earlier + count);
            }
        }
    }

    /// Returns whether the kernel had room for that.
    pub(super) fn route(&mut self, number: SessionNumber, session: SessionNumber) -> bool {
        let is_confirmed = self.capture.probes.membership.confirm(number, session);
        if is_confirmed {
            self.routing.routes.insert(number, session);
            self.capture.drain.route(number, Some(session));
        }
        is_confirmed
    }

    pub(super) fn drop_route(&mut self, number: SessionNumber) {
        self.routing.routes.remove(&number);
        self.capture.drain.route(number, None);
        self.capture.probes.membership.drop_session(number);
    }

    pub(super) fn take(&mut self, record: Record) {
        let header = record.header;
        if header.operation == Operation::Candidate {
            return self.routing.awaited.insert(header.session, record);
        }
        let time = self.capture.time_of(&record);
        if header.operation == Operation::Hold {
            return self.pass_on_held(record, time);
        }
        if header.operation == Operation::Exec {
            if let Some(candidate) = self.routing.awaited.remove(&header.session) {
                return self.consider_candidate(&candidate, record);
            }
            if self.routing.routes.contains_key(&header.session)
                && let Some(count) = self.routing.unassigned_losses.remove(&header.session)
            {
                self.count_losses(header.session, count, time);
            }
        }
        // What a dropped candidate did meanwhile is not even decoded.
        let Some(session) = self.routing.session_of(header.session) else { return };
        if header.repeats > 0 {
            self.pass_on_repeats(session, &record, time);
        }
        // A signal has ended its wait for a verdict, so the call was never made.
        let has_filter = self.guard.is_some() && self.discovery.is_none();
        if has_filter && (header.error, header.source) == (INTERRUPTED, Source::Call) {
            return;
        }
        if !record.needs_files() {
            let event = self.capture.without_files.event(&record, time, None);
            if header.may_repeat {
                self.routing.repeating.insert((header.pid, header.start), event.is_some());
            }
            return self.follow(session, &record, event);
        }
        let Some(tracked) = self.sessions.get(&session) else { return };
        let is_command = header.ppid != 0 && header.ppid == tracked.start.launcher_pid;
        let known_homes = is_command.then(|| tracked.start.homes.clone());
        let oldest = || Some(tracked.processes.values().min_by_key(|actor| actor.start)?.pid);
        let agent = (header.operation == Operation::Exec).then(oldest).flatten();
        self.look_up(
            Subject::session(session, tracked.user()),
            Named { session, record, time, agent, known_homes },
            Named::decode,
            |tracker, named, event| tracker.follow(named.session, &named.record, event),
        );
    }

    fn pass_on_repeats(&mut self, session: SessionNumber, record: &Record, time: Time) {
        let header = &record.header;
        match self.routing.repeating.remove(&(header.pid, header.start)) {
            Some(true) => {
                let what = What::Process(record.actor(), ProcessEvent::Repeats(header.repeats));
                self.messages.send(&Message::Event(session, Event { time, what }));
            }
            Some(false) => {}
            // The open that they repeat was lost, or went to an earlier daemon.
            None => self.count_losses(header.session, header.repeats.into(), time),
        }
    }

    fn follow(&mut self, session: SessionNumber, record: &Record, event: Option<Event>) {
        let Some(Event { time, what: What::Process(actor, mut process_event) }) = event else {
            return;
        };
        if let ProcessEvent::Exec(exec) = &mut process_event {
            exec.handed_over = self.handovers.take_joining(record.header.session);
        }
        let Some(tracked) = self.sessions.get_mut(&session) else { return };
        let header = &record.header;
        tracked.heard = header.time;
        if header.operation == Operation::Exit {
            tracked.processes.remove(&actor.pid);
        } else {
            tracked.processes.insert(actor.pid, actor);
        }
        let has_ended = tracked.is_exact && tracked.processes.is_empty() && !tracked.awaits_command;
        let guarded = tracked.guarded.clone();
        self.follow_handovers(session, record, &process_event);
        let event = Event { time, what: What::Process(actor, process_event) };
        self.follow_permissions(session, &event);
        if let Some(guarded) = guarded {
            guarded.observe(&event, header.urgency != Urgency::Bulk);
        }
        self.messages.send(&Message::Event(session, event));
        if header.operation == Operation::Fork && self.becomes_crowded(session, header.error != 0) {
            // What it forks from now on goes unseen, and so this is a way to hide.
            let subject = PROCESS_SHARE.into();
            let process_event =
                ProcessEvent::Kernel { operation: Operation::Fork, subject, outcome: Outcome::Ok };
            self.messages.send(&Message::Event(
                session,
                Event { time, what: What::Process(actor, process_event) },
            ));
        }
        if has_ended {
            self.end(session, time);
        }
    }

    fn becomes_crowded(&mut self, session: SessionNumber, is_refused: bool) -> bool {
        let is_full = self.sessions.get(&session).is_some_and(|tracked| self.is_full(tracked));
        let is_crowded = is_full || (is_refused && self.discovery.is_some());
        self.sessions
            .get_mut(&session)
            .is_some_and(|tracked| is_crowded && !std::mem::replace(&mut tracked.is_crowded, true))
    }

    /// A session that has shrunk is alerted for again when it is next full.
    pub(super) fn forget_crowding(&mut self) {
        let limit = *self.capture.inspector.config().daemon.process_limit as usize;
        self.sessions
            .values_mut()
            .for_each(|tracked| tracked.is_crowded &= tracked.processes.len() >= limit);
    }

    pub(super) fn end(&mut self, session: SessionNumber, time: Time) {
        self.report_sent_now(|other| other == session, time);
        let numbers = self.routing.routes.iter().filter(|(_, to)| **to == session);
        for number in numbers.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.drop_route(number);
        }
        self.guard.iter().for_each(|guard| guard.remove(session));
        if let Some(tracked) = self.sessions.remove(&session) {
            let time = time.max(self.capture.time_at(tracked.heard));
            let message = Message::Event(session, Event { time, what: What::End });
            let report_widenings = move |tracker: &mut Self| {
                tracker.report_widenings(|_, found| found.session == session);
            };
            self.do_next([
                Step::Task(Lane::Session(session), Box::new(report_widenings)),
                Step::Send(session, message.into()),
            ]);
            self.check_permissions(|waiting| waiting.session == session, true);
        }
    }
}
