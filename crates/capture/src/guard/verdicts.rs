//! Asking the judge about a held call, and deciding without it where it does not answer in time.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::Ordering::SeqCst,
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    time::{Duration, Instant},
};

use foldhash::HashMap;
use sensor_common::{SessionNumber, connect};
use sensor_host::{clock::boot_time, console::OngoingFault};
use sensor_model::{
    event::{Actor, Endpoint, HeldCall, Operation, ProcessEvent},
    recent::Recent,
};

use super::{
    CallKind, GuardedSession,
    slots::{Slot, WORKER_LIMIT},
    sockets::address_in,
};
use crate::{
    drain::HeldCallSender,
    held_sends::{ConnectKey, HeldSends},
    protocol::HeldId,
};

/// From when a worker has taken the call. The standby waits a little longer.
pub const VERDICT_WAIT: Duration = Duration::from_millis(connect::WAIT_MILLISECONDS as u64);
/// For the agent to be told why, before its call fails.
const EXPLANATION_TIMEOUT: Duration = Duration::from_millis(500);
/// For so long, further datagrams to an address go as over a connected socket.
const DATAGRAMS_PASS: Duration = Duration::from_secs(1);
const ALLOWED_LIMIT: usize = 4096;
/// So many of the workers that outsiders need too may wait for one of the daemon's sessions.
const WORKERS_PER_SESSION: usize = WORKER_LIMIT / 4;
/// Once in so many held calls, those that are long past their deadline are forgotten.
const CALLS_PER_SWEEP: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Allow,
    Refuse,
    /// The process is ended in place of its call.
    Kill,
}

#[derive(Clone, Copy)]
pub(super) struct Datagram {
    pub sender: Actor,
    pub destination: SocketAddr,
}

/// What waits for a verdict.
pub(super) enum Waiting {
    Worker {
        sender: SyncSender<Verdict>,
        /// It is one of those that take outsiders' opens too.
        is_shared: bool,
    },
    /// A shared worker waits for its caller to get a CPU. The judge has not been asked yet.
    StarvedCaller,
    Connect(ConnectKey),
    /// It has failed already, and only its explanation is still to come.
    RefusedDatagram(Datagram),
    /// The connect has gone on. The judge hears of it for the sake of later opens.
    ReportedConnect,
}

struct Waiter {
    session: Arc<GuardedSession>,
    deadline: Instant,
    waiting: Waiting,
    is_refused: bool,
    /// The boot time of its call.
    time: u64,
}

/// A call as a worker has taken it.
pub(super) struct Question<'a> {
    pub session: &'a Arc<GuardedSession>,
    /// The caller's number in the kernel.
    pub number: SessionNumber,
    pub kind: CallKind,
    pub taken: Instant,
    pub slot: &'a Slot,
    /// See `Waiting::Worker`.
    pub is_shared: bool,
}

/// A process by its id and start time, and the address, name or file that it has asked for.
type CallKey = (u32, u64, String);

struct State {
    last_id: HeldId,
    waiting: HashMap<HeldId, Waiter>,
    /// When the main process last sent anything.
    heard: Instant,
    /// It has sent nothing since before a call that got no verdict.
    is_judge_unresponsive: bool,
    /// When the judge last let each through.
    allowed_at: Recent<CallKey, Instant>,
}

pub struct Verdicts {
    state: Mutex<State>,
    judge: HeldCallSender,
    sends: Option<Arc<HeldSends>>,
    fault: OngoingFault,
}

/// None for a call whose repeat is no safer than its first time.
fn key_of(HeldCall { actor, process_events, .. }: &HeldCall) -> Option<CallKey> {
    let name = |process_event: &ProcessEvent| match process_event {
        ProcessEvent::Open(open) if !open.writes => Some(open.name.path.to_string()),
        ProcessEvent::Lookup(lookup) => Some(lookup.name.clone()),
        ProcessEvent::Socket(socket) => Some(match &socket.endpoint {
            Endpoint::Inet(address) => address.to_string(),
            Endpoint::Unix(name) => name.path.to_string(),
            Endpoint::Abstract(name) => format!("@{name}"),
        }),
        _ => None,
    };
    Some((
        actor.pid,
        actor.start,
        process_events.iter().map(name).collect::<Option<Vec<_>>>()?.join("\0"),
    ))
}

impl State {
    fn add(
        &mut self,
        session: &Arc<GuardedSession>,
        time: u64,
        deadline: Instant,
        waiting: Waiting,
    ) -> HeldId {
        self.last_id += 1;
        if self.last_id.is_multiple_of(CALLS_PER_SWEEP) {
            self.waiting.retain(|_, waiter| waiter.deadline.elapsed() < EXPLANATION_TIMEOUT);
        }
        let waiter =
            Waiter { session: session.clone(), deadline, waiting, is_refused: false, time };
        self.waiting.insert(self.last_id, waiter);
        self.last_id
    }

    /// The last shared worker stays free for outsiders.
    fn has_spare_worker(&self, session: &GuardedSession) -> bool {
        let shared = self.waiting.values();
        let shared = shared.filter(|waiter| {
            matches!(
                waiter.waiting,
                Waiting::Worker { is_shared: true, .. } | Waiting::StarvedCaller
            )
        });
        let own = shared.clone().filter(|waiter| waiter.session.number == session.number);
        shared.count() + 1 < WORKER_LIMIT
            && (session.has_filter || own.count() < WORKERS_PER_SESSION)
    }
}

impl Verdicts {
    pub(super) fn new(judge: HeldCallSender, sends: Option<Arc<HeldSends>>) -> Self {
        let state = State {
            last_id: 0,
            waiting: HashMap::default(),
            heard: Instant::now(),
            is_judge_unresponsive: false,
            allowed_at: Recent::new(ALLOWED_LIMIT),
        };
        Self { state: state.into(), judge, sends, fault: OngoingFault::default() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the verdict.
    pub(super) fn ask(&self, question: &Question, call: HeldCall) -> Verdict {
        let &Question { session, number, kind, taken, slot, is_shared } = question;
        let (key, (sender, verdicts)) = (key_of(&call), sync_channel(2));
        let is_datagram = matches!(&call.process_events[..], [process_event] if matches!(address_in(process_event), Some((Operation::Datagram, _))));
        let (fails_closed, mut state) = (session.config().guard.fail_closed, self.lock());
        let allowed_at = key.as_ref().and_then(|key| state.allowed_at.get(key).copied());
        if is_datagram && allowed_at.is_some_and(|then| then.elapsed() < DATAGRAMS_PASS) {
            return Verdict::Allow;
        }
        let needs_verdict = session.is_confirmed(number) && (fails_closed || allowed_at.is_none());
        if is_shared && !state.has_spare_worker(session) {
            let is_refused = needs_verdict && (fails_closed || kind > CallKind::Routine);
            return if is_refused { Verdict::Refuse } else { Verdict::Allow };
        }
        slot.must_refuse.store(needs_verdict && kind >= CallKind::Send, SeqCst);
        let (is_asked, deadline) = (!state.is_judge_unresponsive, taken + VERDICT_WAIT);
        let id = state.add(session, boot_time(), deadline, Waiting::Worker { sender, is_shared });
        drop(state);

        if is_asked {
            self.judge.send(id, number, call);
        }
        let verdict = self.await_verdict(id, is_asked.then_some(deadline), &verdicts, slot);
        let mut state = self.lock();
        if let Some(verdict) = verdict {
            key.into_iter()
                .filter(|_| verdict == Verdict::Allow)
                .for_each(|key| state.allowed_at.insert(key, Instant::now()));
            return verdict;
        }
        state.is_judge_unresponsive |= state.heard < taken;
        // An agent can overload the judge but not stop it. So overload refuses, and a stop allows.
        let is_refused = fails_closed
            || match kind {
                CallKind::Routine => false,
                CallKind::Change => !state.is_judge_unresponsive,
                CallKind::Send => !state.is_judge_unresponsive || session.sends.need_verdict(),
                CallKind::Secret | CallKind::Sensor => true,
            };
        if !(needs_verdict && is_refused) {
            return Verdict::Allow;
        }
        // Logging waits for a main process that is stopped.
        let is_judge_unresponsive = state.is_judge_unresponsive;
        drop(state);
        if !is_judge_unresponsive {
            self.fault.report("the sensor is too far behind to judge the agent's calls in time, and refuses the sensitive ones meanwhile. Ask the agent to try again".into());
        }
        Verdict::Refuse
    }

    fn await_verdict(
        &self,
        id: HeldId,
        deadline: Option<Instant>,
        verdicts: &Receiver<Verdict>,
        slot: &Slot,
    ) -> Option<Verdict> {
        let limit = deadline
            .map_or(Duration::ZERO, |deadline| deadline.saturating_duration_since(Instant::now()));
        let verdict = verdicts.recv_timeout(limit).ok().or_else(|| {
            // Verdicts are sent under the lock, so none can come after this.
            let _state = self.lock();
            verdicts.try_recv().ok()
        });
        if verdict.is_some_and(|verdict| verdict != Verdict::Allow) {
            slot.must_refuse.store(true, SeqCst);
            // `release` ends this wait.
            let _ = verdicts.recv_timeout(EXPLANATION_TIMEOUT);
        }
        self.lock().waiting.remove(&id);
        verdict
    }

    /// Counts a shared worker as that session's until `release`. None where it may have no more.
    pub(super) fn reserve_worker(
        &self,
        session: &Arc<GuardedSession>,
        deadline: Instant,
    ) -> Option<HeldId> {
        let mut state = self.lock();
        state
            .has_spare_worker(session)
            .then(|| state.add(session, boot_time(), deadline, Waiting::StarvedCaller))
    }

    /// The main process is at work.
    pub fn note_keepalive(&self) {
        let mut state = self.lock();
        (state.heard, state.is_judge_unresponsive) = (Instant::now(), false);
    }

    /// For a send that the probes have met at that boot time.
    pub(super) fn add_send(
        &self,
        session: &Arc<GuardedSession>,
        waiting: Waiting,
        time: u64,
    ) -> HeldId {
        let left =
            VERDICT_WAIT.saturating_sub(Duration::from_nanos(boot_time().saturating_sub(time)));
        self.lock().add(session, time, Instant::now() + left, waiting)
    }

    /// The call's session and boot time, with the datagram where one has been refused.
    pub(super) fn waiting_call(
        &self,
        id: HeldId,
    ) -> Option<(Arc<GuardedSession>, u64, Option<Datagram>)> {
        let state = self.lock();
        let Waiter { session, waiting, time, .. } = state.waiting.get(&id)?;
        let datagram =
            if let Waiting::RefusedDatagram(datagram) = waiting { Some(*datagram) } else { None };
        Some((session.clone(), *time, datagram))
    }

    pub(super) fn refused_session_of(&self, id: HeldId) -> Option<Arc<GuardedSession>> {
        let state = self.lock();
        state
            .waiting
            .get(&id)
            .filter(|waiter| waiter.is_refused)
            .map(|waiter| waiter.session.clone())
    }

    pub fn allow(&self, id: HeldId) {
        let mut state = self.lock();
        match state.waiting.remove(&id).map(|waiter| waiter.waiting) {
            // It may have given up.
            Some(Waiting::Worker { sender, .. }) => drop(sender.try_send(Verdict::Allow)),
            Some(Waiting::Connect(key)) => self.decide_connect(key, true),
            _ => {}
        }
    }

    /// Returns whether the call has had no effect. It then waits until `release`.
    pub fn refuse(&self, id: HeldId, ends_process: bool) -> bool {
        let mut state = self.lock();
        let Some(waiter) = state.waiting.get_mut(&id) else { return false };
        let verdict = if ends_process { Verdict::Kill } else { Verdict::Refuse };
        waiter.is_refused = match &waiter.waiting {
            Waiting::Worker { sender, .. } => {
                Instant::now() < waiter.deadline && sender.try_send(verdict).is_ok()
            }
            Waiting::Connect(_) | Waiting::RefusedDatagram(_) => true,
            Waiting::StarvedCaller | Waiting::ReportedConnect => false,
        };
        waiter.is_refused
    }

    pub fn release(&self, id: HeldId) {
        if let Some(Waiter { waiting: Waiting::Connect(key), .. }) = self.lock().waiting.remove(&id)
        {
            self.decide_connect(key, false);
        }
    }

    fn decide_connect(&self, key: ConnectKey, allows: bool) {
        self.sends.iter().for_each(|sends| sends.decide(key, allows));
    }
}
