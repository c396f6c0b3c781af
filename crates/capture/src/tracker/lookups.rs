//! Look-ups in users' filesystems, which may be slow or hang, as a FUSE or NFS mount can.
//!
//! While one is slow, the steps of its lane are held back and all others go on. One that hangs is
//! given up: it and the lane's later look-ups are done without files, until it returns.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use sensor_common::SessionNumber;
use sensor_host::console::OngoingFault;
use sensor_model::event::Operation;

use super::{Step, Tracker};
use crate::inspector::Inspector;

/// A lane whose look-ups have taken this long together, and the last one over `QUICK`, has its
/// next one moved to another thread at once.
const LANE_BUDGET: Duration = Duration::from_millis(20);
const QUICK: Duration = Duration::from_millis(1);
/// Counted from when a session was first held back, so that many slow look-ups gain it nothing.
const GIVE_UP_AFTER: Duration = Duration::from_secs(2);
/// A look-up is also given up once its lane holds back this much.
const HELD_BYTES: usize = 8 << 20;
/// What a step costs besides its record.
const STEP_BYTES: usize = 256;
/// Each has a thread. With so many, the next is waited for.
const SLOW_LIMIT: usize = 64;
/// With so many slow ones, a user's further look-ups are done without files.
const SLOW_PER_USER: usize = 16;
/// With so many hanging, no further look-up is made for that user, or for anyone.
const HUNG_PER_USER: usize = 4;
const HUNG_LIMIT: usize = 256;

/// Steps that must keep their order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    /// A session, or a candidate that is not decided on.
    Session(SessionNumber),
    Sweep,
    /// What concerns no session.
    Host,
}

/// Whose files a look-up is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Subject {
    pub lane: Lane,
    /// In a sweep, so that one process which hangs hides no other.
    pub process: Option<u32>,
    pub user: Option<u32>,
}

impl Subject {
    pub const HOST: Self = Self { lane: Lane::Host, process: None, user: None };

    pub fn session(number: SessionNumber, user: u32) -> Self {
        Self { lane: Lane::Session(number), process: None, user: Some(user) }
    }
}

pub type Finish = Box<dyn FnOnce(&mut Tracker) + Send>;

pub struct Lookup {
    pub id: u64,
    /// It is run a second time where it is given up.
    pub job: Arc<dyn Fn(&Inspector) -> Finish + Send + Sync>,
    is_useful_late: bool,
    subject: Subject,
    started_at: Instant,
}

struct Slow {
    lookup: Lookup,
    held_since: Instant,
    held: Vec<Step>,
    bytes: usize,
}

/// What a lane's look-ups have taken since it last had nothing waiting.
#[derive(Default)]
struct Load {
    total: Duration,
    last: Duration,
    held_since: Option<Instant>,
}

#[derive(Default)]
pub struct Lookups {
    /// The sensor is stopping, and waits for no filesystem any more.
    pub is_out_of_time: bool,
    loads: HashMap<Lane, Load>,
    /// The one that the last step has asked for.
    pub wanted: Option<Lookup>,
    count: u64,
    slow: HashMap<Lane, Slow>,
    /// The candidates that were started from a lane which is held back, and wait with it.
    followers: HashMap<SessionNumber, Lane>,
    hung: HashMap<u64, Lookup>,
    pub fault: OngoingFault,
}

impl Lookups {
    pub fn holds_any(&self) -> bool {
        !self.slow.is_empty()
    }

    /// Has the pending look-up's result used even if it comes after the timeout.
    pub fn keep_late_result(&mut self) {
        if let Some(lookup) = &mut self.wanted {
            lookup.is_useful_late = true;
        }
    }

    /// Whether the tracker may go on without this one.
    pub fn may_set_aside(&self, lookup: &Lookup) -> bool {
        self.slow.len() < SLOW_LIMIT || lookup.started_at.elapsed() > GIVE_UP_AFTER
    }

    pub fn expects_slow(&self, lookup: &Lookup) -> bool {
        self.loads
            .get(&lookup.subject.lane)
            .is_some_and(|load| load.total > LANE_BUDGET && load.last > QUICK)
    }

    /// Holds its lane back from now on.
    pub fn set_aside(&mut self, lookup: Lookup) {
        let lane = lookup.subject.lane;
        let first =
            *self.loads.entry(lane).or_default().held_since.get_or_insert_with(Instant::now);
        // A sweep is long on any large host. It holds up only the sessions that it has yet to complete.
        let held_since = if lane == Lane::Sweep { Instant::now() } else { first };
        self.slow.insert(lane, Slow { lookup, held_since, held: Vec::new(), bytes: 0 });
    }

    /// For when no step is left but those that are held back.
    pub fn forget_caught_up(&mut self) {
        self.loads.retain(|lane, _| self.slow.contains_key(lane));
    }

    pub fn hangs(&self, subject: Subject) -> bool {
        let hung = || self.hung.values().map(|lookup| lookup.subject);
        let of_user = hung().filter(|hung| hung.user.is_some() && hung.user == subject.user);
        let slow_of_user =
            self.slow.values().filter(|slow| slow.lookup.subject.user == subject.user);
        self.is_out_of_time
            || slow_of_user.count() >= SLOW_PER_USER
            || self.hung.len() >= HUNG_LIMIT
            || of_user.count() >= HUNG_PER_USER
            || hung().any(|hung| hung == subject)
    }
}

impl Tracker {
    /// Has `work` done, and then `finish`, before any further step of that lane. This must be the
    /// last thing that a step of that lane does.
    pub(super) fn look_up<I: Send + Sync + 'static, T: Send + 'static>(
        &mut self,
        subject: Subject,
        input: I,
        work: fn(&Inspector, &I) -> T,
        finish: fn(&mut Self, &I, T),
    ) {
        if self.lookups.hangs(subject) {
            let result = work(&self.capture.without_files, &input);
            return finish(self, &input, result);
        }
        let input = Arc::new(input);
        let job = Arc::new(move |inspector: &Inspector| -> Finish {
            let (started_at, result, input) =
                (Instant::now(), work(inspector, &input), input.clone());
            let taken = started_at.elapsed();
            Box::new(move |tracker| {
                let load = tracker.lookups.loads.entry(subject.lane).or_default();
                (load.total, load.last) = (load.total + taken, taken);
                finish(tracker, &input, result);
            })
        });
        self.lookups.count += 1;
        let (id, started_at) = (self.lookups.count, Instant::now());
        self.lookups.wanted = Some(Lookup { id, job, is_useful_late: false, subject, started_at });
    }

    /// The lane in which the steps of one of the kernel's numbers are held back, if they are.
    pub(super) fn holding_lane(&self, number: SessionNumber) -> Option<Lane> {
        let session = self.routing.session_of(number).unwrap_or(number);
        let awaits_sweep = self.sessions.get(&session).is_some_and(|tracked| tracked.awaits_sweep);
        let lanes = [
            self.lookups.followers.get(&number).copied(),
            Some(Lane::Session(session)),
            awaits_sweep.then_some(Lane::Sweep),
        ];
        lanes.into_iter().flatten().find(|lane| self.lookups.slow.contains_key(lane))
    }

    /// The request for what a server has started may be among any session's steps that are held back.
    fn lane_that_may_hand_over(&self) -> Option<Lane> {
        let is_running = |number| self.sessions.contains_key(&number) && !self.is_paused(number);
        let mut lanes = self.lookups.slow.keys().copied();
        lanes.find(|lane| matches!(lane, Lane::Session(number) if is_running(*number)))
    }

    /// Returns the step where it can be done now.
    pub(super) fn hold_back(&mut self, step: Step) -> Option<Step> {
        if !self.lookups.holds_any() {
            return Some(step);
        }
        let (lane, bytes) = match &step {
            Step::Record(record) => {
                let header = &record.header;
                let former = (header.operation == Operation::Candidate).then_some(header.detail);
                let followed = former.and_then(|former| {
                    let may_be_handed_over = || record.starter().is_known();
                    self.holding_lane(former)
                        .or_else(|| self.lane_that_may_hand_over().filter(|_| may_be_handed_over()))
                });
                self.lookups.followers.extend(followed.map(|lane| (header.session, lane)));
                (self.holding_lane(header.session), record.bytes.len())
            }
            Step::Send(session, _) | Step::Task(Lane::Session(session), _) => {
                (self.holding_lane(*session), 0)
            }
            Step::Task(lane, _) => (Some(*lane), 0),
            Step::Late(..) => (None, 0),
        };
        let Some(slow) = lane.and_then(|lane| self.lookups.slow.get_mut(&lane)) else {
            return Some(step);
        };
        slow.bytes += bytes + STEP_BYTES;
        slow.held.push(step);
        None
    }

    fn release(&mut self, lane: Lane, finish: Finish, held: Vec<Step>) {
        self.lookups.followers.retain(|_, followed| *followed != lane);
        self.do_next(held);
        finish(self);
    }

    pub(super) fn take_late(&mut self, id: u64, finish: Finish) {
        let slow = self.lookups.slow.extract_if(|_, slow| slow.lookup.id == id).next();
        if let Some((lane, Slow { held, .. })) = slow {
            self.release(lane, finish, held);
        } else if let Some(lookup) = self.lookups.hung.remove(&id) {
            if self.lookups.hung.is_empty() {
                self.lookups.fault.resolve("every filesystem answers again");
            }
            if lookup.is_useful_late {
                finish(self);
            }
        }
    }

    /// One at a time, since each may ask for another look-up.
    pub(super) fn give_up_hung_lookups(&mut self) {
        let is_out_of_time = self.lookups.is_out_of_time;
        // Letting a paused agent go before its look-ups are done would leave it unguarded.
        let is_paused =
            |lane: &Lane| matches!(lane, Lane::Session(number) if self.is_paused(*number));
        let can_wait: Vec<Lane> = self.lookups.slow.keys().copied().filter(is_paused).collect();
        let is_hung = |lane: &Lane, slow: &mut Slow| {
            let is_overdue = slow.held_since.elapsed() > GIVE_UP_AFTER && !can_wait.contains(lane);
            is_out_of_time || is_overdue || slow.bytes > HELD_BYTES
        };
        let hung = self.lookups.slow.extract_if(is_hung).next();
        let Some((lane, Slow { lookup, held, held_since, .. })) = hung else { return };
        if held_since.elapsed() > GIVE_UP_AFTER {
            let whose =
                lookup.subject.user.map(|uid| format!(" for user {uid}")).unwrap_or_default();
            self.lookups.fault.report(format!(
                "a filesystem does not answer in time{whose}, so symlinks in some names are not followed. Look for a FUSE or network mount that is slow or hangs"
            ));
        }
        let finish = (lookup.job)(&self.capture.without_files);
        self.lookups.hung.insert(lookup.id, lookup);
        self.release(lane, finish, held);
    }
}
