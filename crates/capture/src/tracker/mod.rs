//! Which processes are of which session, and turning their records into messages.
//!
//! All work is a queue of steps, done in order. A step that needs a user's filesystem asks for a
//! look-up. One that is slow holds up only its own lane: see `lookups` and `runner`.

mod adoption;
mod candidates;
mod census;
mod handovers;
mod held;
mod helpers;
mod launched;
mod lookups;
mod permissions;
mod records;
mod runner;
mod sent;
mod settings;
mod surveys;

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        mpsc::{Receiver, SyncSender},
    },
    time::{Duration, Instant},
};

use foldhash::HashMap;
use sensor_common::SessionNumber;
use sensor_host::{clock::boot_time, console, losses::LossSite, waker::Waker};
use sensor_model::{
    event::{Actor, Event, Start, What},
    heartbeat::Coverage,
    time::Time,
};

pub use self::runner::run;
use self::{
    adoption::Sweep,
    candidates::Admission,
    census::CensusState,
    handovers::Handovers,
    helpers::Helpers,
    lookups::{Finish, Lane, Lookups},
    records::Routing,
};
use crate::{
    Capture, Pins, Record,
    discovery::Discovery,
    guard::{Guard, GuardedSession},
    messages::MessageSender,
    named_files::NamedFiles,
    permission_files::{FileSnapshot, PermissionFiles},
    protocol::{Message, Status},
};

const TRIM_INTERVAL: Duration = Duration::from_secs(60);
/// Deferred work waits this long at most for lanes that are held back. A running session's look-up
/// is given up sooner. Those of a paused agent and of a sweep can take longer.
const LANE_WAIT: Duration = Duration::from_secs(3);

pub enum Command {
    /// With the boot time at which it was asked for.
    Sync(u64),
    Revert(SessionNumber, Arc<str>),
    ApplySettings,
    WatchedEnded,
    Stop,
    Exit,
    /// A look-up that was set aside has returned.
    Late(u64, Finish),
}

#[derive(Clone)]
pub struct CommandSender {
    pub sender: SyncSender<Command>,
    /// That of the drain.
    pub waker: Waker,
}

impl CommandSender {
    pub fn send(&self, command: Command) {
        // The tracker may have ended.
        let _ = self.sender.send(command);
        self.waker.wake();
    }
}

enum Step {
    Record(Record),
    Send(SessionNumber, Box<Message>),
    Task(Lane, Finish),
    /// The result of a look-up that was set aside, by its id.
    Late(u64, Finish),
}

/// What is done once all records up to a boot time have been handled.
struct Deferred {
    time: u64,
    /// When the records up to that time had all been fetched.
    fetched_at: Option<Instant>,
    work: Finish,
}

struct Tracked {
    start: Arc<Start>,
    processes: HashMap<u32, Actor>,
    /// The boot time of its last record.
    heard: u64,
    /// The boot time at which it last took in a process that was running already.
    found: u64,
    /// Whether every fork and exit has been seen, so that `processes` tells when it ends.
    is_exact: bool,
    /// The sweep that is under way has yet to find all of its processes.
    awaits_sweep: bool,
    /// The launcher may have yet to start its first process.
    awaits_command: bool,
    /// It has its share of processes, and has been alerted for.
    is_crowded: bool,
    /// It is from before a restart, and none of its processes has been found yet.
    awaits_helper: bool,
    /// A filesystem hung as it began, so its symlinks and sensitive files may not be known.
    lacks_lookups: bool,
    has_own_survey: bool,
    guarded: Option<Arc<GuardedSession>>,
}

impl Tracked {
    fn new(start: Start, is_exact: bool) -> Self {
        Self {
            start: start.into(),
            processes: HashMap::default(),
            heard: 0,
            found: 0,
            is_exact,
            awaits_sweep: !is_exact,
            awaits_command: false,
            is_crowded: false,
            awaits_helper: false,
            lacks_lookups: false,
            has_own_survey: false,
            guarded: None,
        }
    }

    fn user(&self) -> u32 {
        self.start.uid.unwrap_or(0)
    }
}

#[derive(PartialEq, Eq)]
enum State {
    Watching,
    /// It only waits for the main process to go.
    Stopped,
    Ended,
}

pub struct Tracker {
    pub capture: Capture,
    /// None under `run`, like `pins`.
    pub discovery: Option<Arc<Discovery>>,
    pins: Option<Pins>,
    /// None where no mode refused as this process started.
    pub guard: Option<Arc<Guard>>,
    /// What the settings ask of the guard, and it cannot do.
    pub guard_problems: Vec<String>,
    coverage: Coverage,
    named_files: Arc<NamedFiles>,
    own_files: Arc<[String]>,
    messages: MessageSender,
    commands: Receiver<Command>,
    steps: VecDeque<Step>,
    /// Results of slow look-ups. They run after the next batch of records, so that one slow lane
    /// cannot keep the tracker from fetching the others'.
    late: Vec<Step>,
    deferred: VecDeque<Deferred>,
    unreported: Vec<sent::Increase>,
    lookups: Lookups,
    sessions: HashMap<SessionNumber, Tracked>,
    routing: Routing,
    admission: Admission,
    handovers: Handovers,
    helpers: Helpers,
    sweep: Sweep,
    census: CensusState,
    permissions: PermissionFiles,
    trimmed: Instant,
    state: State,
}

impl Tracker {
    pub(crate) fn new(
        capture: Capture,
        coverage: Coverage,
        named_files: Arc<NamedFiles>,
        messages: MessageSender,
        commands: Receiver<Command>,
    ) -> Self {
        let own_files = named_files.protected();
        messages.send_now(&Message::Attached { own_files: own_files.to_vec() });
        Self {
            capture,
            discovery: None,
            pins: None,
            guard: None,
            guard_problems: Vec::new(),
            coverage,
            named_files,
            own_files,
            messages,
            commands,
            steps: VecDeque::new(),
            late: Vec::new(),
            deferred: VecDeque::new(),
            unreported: Vec::new(),
            lookups: Lookups::default(),
            sessions: HashMap::default(),
            routing: Routing::new(),
            admission: Admission::new(),
            handovers: Handovers::new(),
            helpers: Helpers::default(),
            sweep: Sweep::default(),
            census: CensusState::new(),
            permissions: PermissionFiles::new(),
            trimmed: Instant::now(),
            state: State::Watching,
        }
    }

    /// Works until a look-up is needed. None where the process is to end.
    fn advance(&mut self) -> Option<lookups::Lookup> {
        while self.state != State::Ended && !self.messages.is_closed {
            if let Some(lookup) = self.lookups.wanted.take() {
                return Some(lookup);
            }
            match self.steps.pop_front() {
                Some(step) => self.perform(step),
                None => self.find_work(),
            }
        }
        None
    }

    fn perform(&mut self, step: Step) {
        match self.hold_back(step) {
            Some(Step::Record(record)) => self.take(record),
            Some(Step::Send(_, message)) => self.messages.send(&message),
            Some(Step::Task(_, work)) => work(self),
            Some(Step::Late(id, finish)) => self.take_late(id, finish),
            None => {}
        }
    }

    /// Puts these before all other steps.
    fn do_next(&mut self, steps: impl IntoIterator<Item = Step, IntoIter: DoubleEndedIterator>) {
        steps.into_iter().rev().for_each(|step| self.steps.push_front(step));
    }

    fn is_busy(&self) -> bool {
        !self.steps.is_empty() || self.lookups.wanted.is_some() || self.state != State::Watching
    }

    /// Each of these runs only once all earlier steps are done or held back.
    fn find_work(&mut self) {
        if self.state == State::Stopped {
            self.messages.flush();
            if matches!(self.commands.recv(), Ok(Command::Exit) | Err(_)) {
                self.state = State::Ended;
            }
            return;
        }
        let duties = [
            Self::take_commands,
            Self::give_up_hung_lookups,
            Self::check_due_permissions,
            Self::tick,
            Self::count,
            Self::sweep_if_due,
            Self::do_deferred,
            Self::fetch_records,
        ];
        for duty in duties {
            if !self.is_busy() {
                duty(self);
            }
        }
    }

    fn take_commands(&mut self) {
        while !self.is_busy()
            && let Ok(command) = self.commands.try_recv()
        {
            match command {
                Command::Sync(time) => self.report_after(time, Message::Synced),
                Command::Revert(session, path) => self.revert(session, path),
                Command::ApplySettings => self.apply_settings(),
                Command::WatchedEnded => self.note_command_end(),
                Command::Stop => self.stop(),
                Command::Exit => self.state = State::Ended,
                Command::Late(id, finish) => {
                    self.late.push(Step::Late(id, finish));
                    self.capture.waker().wake();
                }
            }
        }
    }

    /// Waits up to a second where there are none.
    fn fetch_records(&mut self) {
        self.messages.flush();
        let has_timer =
            !self.deferred.is_empty() || self.lookups.holds_any() || self.permissions.is_polling();
        self.capture.let_doze(!has_timer);
        self.lookups.forget_caught_up();
        let records = self.capture.next_records();
        // First: a session that has lost a fork must not be taken to have ended.
        let first = records.iter().map(|record| self.capture.time_of(record)).min();
        let time = first.into_iter().fold(self.capture.reached(), Ord::min);
        for (number, count) in self.capture.take_losses() {
            // It may have been an agent's exec, or a child for which the kernel had no room.
            self.sweep.is_needed = true;
            self.count_losses(number, count, time);
        }
        self.census.has_activity |= !records.is_empty();
        self.steps.extend(records.into_iter().map(Step::Record).chain(self.late.drain(..)));
    }

    /// Tells the main process that a session has begun.
    fn announce(
        &mut self,
        session: SessionNumber,
        start: Start,
        permissions: Vec<FileSnapshot>,
        time: Time,
        lacks_agent: bool,
    ) {
        self.take_surveyed_permissions(permissions);
        self.messages.send(&Message::Began { session, start: start.into(), time, lacks_agent });
    }

    /// A session that has overtaken others is ahead of the time that all have reached.
    fn send_event(&mut self, session: SessionNumber, mut event: Event) {
        if let Some(tracked) = self.sessions.get(&session) {
            event.time = event.time.max(self.capture.time_at(tracked.heard));
        }
        self.perform(Step::Send(session, Message::Event(session, event).into()));
    }

    fn tick(&mut self) {
        if !self.capture.take_tick() {
            return;
        }
        let time = self.capture.reached();
        self.report_sent_soon();
        self.expire_handovers();
        self.retry_missed_lookups();
        for session in self.sessions.keys().copied().collect::<Vec<_>>() {
            self.send_event(session, Event { time, what: What::Tick });
        }
        self.messages.send(&Message::Tick(self.status()));
        if let Some(discovery) = &self.discovery {
            self.sweep.is_needed |= discovery.forget_ended_runs(&self.capture.probes.queries());
            if self.sessions.is_empty() {
                discovery.forget_surveys();
            }
        }
        if self.trimmed.elapsed() >= TRIM_INTERVAL {
            self.trimmed = Instant::now();
            self.steps.shrink_to_fit();
            sensor_host::heap::trim();
        }
    }

    fn status(&self) -> Box<Status> {
        let faults = [&self.admission.fault, &self.census.fault, &self.lookups.fault];
        let problems = faults.into_iter().filter_map(console::OngoingFault::current);
        let of_guard = self.guard.iter().filter_map(|guard| guard.problem());
        Box::new(Status {
            reached: self.capture.reached(),
            coverage: self.coverage.clone(),
            lost_in_rings: LossSite::Ring.lost(),
            lost_in_queue: LossSite::Queue.lost(),
            queued_bytes: self.capture.queued_bytes(),
            refused_sessions: self.admission.refused,
            tables: self.capture.probes.fill(self.census.counted).into(),
            problems: problems.chain(self.guard_problems.clone()).chain(of_guard).collect(),
        })
    }

    fn defer(&mut self, time: u64, work: impl FnOnce(&mut Self) + Send + 'static) {
        self.deferred.push_back(Deferred { time, fetched_at: None, work: Box::new(work) });
        self.capture.waker().wake();
    }

    fn report_after(
        &mut self,
        time: u64,
        message: impl FnOnce(Box<Status>) -> Message + Send + 'static,
    ) {
        self.defer(time, |tracker| tracker.messages.send(&message(tracker.status())));
    }

    fn do_deferred(&mut self) {
        for deferred in &mut self.deferred {
            if self.capture.has_reached(deferred.time) {
                deferred.fetched_at.get_or_insert_with(Instant::now);
            }
        }
        while !self.is_busy()
            && let Some(Deferred { work, .. }) = self.deferred.pop_front_if(|deferred| {
                let is_due =
                    |then: Instant| !self.lookups.holds_any() || then.elapsed() > LANE_WAIT;
                deferred.fetched_at.is_some_and(is_due)
            })
        {
            work(self);
        }
    }

    /// Ends the sessions whose processes have. The kernel goes on knowing the others'.
    fn stop(&mut self) {
        self.sessions.values_mut().for_each(|tracked| tracked.awaits_command = false);
        let census = self.take_census();
        self.defer(census.ended, move |tracker| {
            tracker.settle(&census);
            tracker.check_permissions(|_| true, true);
            tracker.defer(boot_time(), Self::finish_stopping);
        });
    }

    fn finish_stopping(&mut self) {
        if self.lookups.holds_any() {
            // What they hold back would be lost.
            self.lookups.is_out_of_time = true;
            return self.defer(0, Self::finish_stopping);
        }
        if let Some(pins) = self.pins.as_ref().filter(|_| self.sessions.is_empty())
            && let Err(error) = pins.remove()
        {
            let folder = pins.folder().display();
            console::say(format_args!("cannot unpin the probes: {error}. Remove {folder}"));
        }
        self.report_widenings(|_, _| true);
        self.report_sent_now(|_| true, self.capture.reached());
        self.messages.send(&Message::Stopped(self.status()));
        self.state = State::Stopped;
    }
}
