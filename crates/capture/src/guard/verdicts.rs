//! Asking the judge about a held call, and deciding without it where it does not answer in time.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::Ordering::SeqCst,
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    time::{Duration, Instant},
};

use foldhash::HashMap;
use sensor_common::{LAUNCHED, SessionNumber};
use sensor_host::console::OngoingFault;
use sensor_model::{
    event::{Deed, Endpoint, HeldCall, Operation},
    recent::Recent,
};

use super::{
    Stake,
    slots::{Slot, Slots, WORKER_LIMIT},
    sockets::address_in,
};
use crate::protocol::HeldId;

/// From when a worker has taken the call. The standby waits a little longer.
pub const VERDICT_WAIT: Duration = Duration::from_millis(1500);
/// For the agent to be told why, before its call fails.
const TELLING_WAIT: Duration = Duration::from_millis(500);
/// For so long, further datagrams to an address go as over a connected socket.
const DATAGRAMS_PASS: Duration = Duration::from_secs(1);
const CLEARED_LIMIT: usize = 4096;

/// Sends a call on its way to the judge. Returns whether there was room.
pub type Forward = Box<dyn Fn(HeldId, SessionNumber, HeldCall) -> bool + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Allow,
    Refuse,
    /// The process is ended in place of its call.
    Kill,
}

struct Waiter {
    deadline: Instant,
    stake: Stake,
    sender: SyncSender<Verdict>,
}

/// A process by its id and start time, and the address, name or file that it has asked for.
type CallKey = (u32, u64, String);

struct State {
    last_id: HeldId,
    waiting: HashMap<HeldId, Waiter>,
    /// When the main process last sent anything.
    heard: Instant,
    /// It has sent nothing since before a call that got no verdict.
    is_silent: bool,
    /// When the judge last let each through.
    cleared: Recent<CallKey, Instant>,
}

pub struct Verdicts {
    state: Mutex<State>,
    forward: Forward,
    slots: Arc<Slots>,
    fails_closed: bool,
    fault: OngoingFault,
}

/// None for a call whose repeat is no safer than its first time.
fn key_of(HeldCall { actor, deeds, .. }: &HeldCall) -> Option<CallKey> {
    let name = |deed: &Deed| match deed {
        Deed::Open(open) if !open.writes => Some(open.name.path.to_string()),
        Deed::Lookup(lookup) => Some(lookup.name.clone()),
        Deed::Socket(socket) => Some(match &socket.endpoint {
            Endpoint::Inet(address) => address.to_string(),
            Endpoint::Unix(name) => name.path.to_string(),
            Endpoint::Abstract(name) => format!("@{name}"),
        }),
        _ => None,
    };
    Some((actor.pid, actor.start, deeds.iter().map(name).collect::<Option<Vec<_>>>()?.join("\0")))
}

impl Verdicts {
    pub(super) fn new(forward: Forward, slots: Arc<Slots>, fails_closed: bool) -> Self {
        let state = State {
            last_id: 0,
            waiting: HashMap::default(),
            heard: Instant::now(),
            is_silent: false,
            cleared: Recent::new(CLEARED_LIMIT),
        };
        Self { state: state.into(), forward, slots, fails_closed, fault: OngoingFault::default() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn sends_need_verdict(&self) -> bool {
        self.slots.shared.sends_need_verdict.load(SeqCst)
    }

    /// Waits for the verdict on a call that a worker took at `taken`, and has in its slot.
    pub(super) fn ask(
        &self,
        number: SessionNumber,
        call: HeldCall,
        stake: Stake,
        taken: Instant,
        slot: &Slot,
    ) -> Verdict {
        let (key, (sender, verdicts)) = (key_of(&call), sync_channel(2));
        let is_datagram = matches!(&call.deeds[..], [deed] if matches!(address_in(deed), Some((Operation::Datagram, _))));
        let mut state = self.lock();
        let cleared = key.as_ref().and_then(|key| state.cleared.get(key).copied());
        if is_datagram && cleared.is_some_and(|then| then.elapsed() < DATAGRAMS_PASS) {
            return Verdict::Allow;
        }
        // A candidate may yet turn out to be no process of the session.
        let needs_verdict = number == LAUNCHED && (self.fails_closed || cleared.is_none());
        // The last worker for opens stays free for those of outsiders.
        let opens = state.waiting.values().filter(|waiter| waiter.stake == Stake::Secret);
        if stake == Stake::Secret && opens.count() + 1 >= WORKER_LIMIT {
            return if needs_verdict { Verdict::Refuse } else { Verdict::Allow };
        }
        slot.must_refuse.store(needs_verdict && stake >= Stake::Send, SeqCst);
        state.last_id += 1;
        let (id, is_silent, deadline) = (state.last_id, state.is_silent, taken + VERDICT_WAIT);
        state.waiting.insert(id, Waiter { deadline, stake, sender });
        drop(state);

        let is_asked = !is_silent && (self.forward)(id, number, call);
        let verdict = self.await_verdict(id, is_asked.then_some(deadline), &verdicts, slot);
        let mut state = self.lock();
        if let Some(verdict) = verdict {
            key.into_iter()
                .filter(|_| verdict == Verdict::Allow)
                .for_each(|key| state.cleared.insert(key, Instant::now()));
            return verdict;
        }
        state.is_silent |= state.heard < taken;
        // An agent can overload the judge but not stop it. So overload refuses, and a stop allows.
        let is_refused = self.fails_closed
            || match stake {
                Stake::Routine => false,
                Stake::Change => !state.is_silent,
                Stake::Send => !state.is_silent || self.sends_need_verdict(),
                Stake::Secret | Stake::Sensor => true,
            };
        if !(needs_verdict && is_refused) {
            return Verdict::Allow;
        }
        // Logging waits for a main process that is stopped.
        let is_silent = state.is_silent;
        drop(state);
        if !is_silent {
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
            let _ = verdicts.recv_timeout(TELLING_WAIT);
        }
        self.lock().waiting.remove(&id);
        verdict
    }

    /// The main process is at work.
    pub fn hear(&self) {
        let mut state = self.lock();
        (state.heard, state.is_silent) = (Instant::now(), false);
    }

    pub fn set_sends_need_verdict(&self, has_any: bool) {
        self.slots.shared.sends_need_verdict.store(has_any, SeqCst);
    }

    pub fn allow(&self, id: HeldId) {
        self.give(id, Verdict::Allow);
    }

    /// Returns whether the call still waited. It then does so until `release`.
    pub fn refuse(&self, id: HeldId, ends_process: bool) -> bool {
        self.give(id, if ends_process { Verdict::Kill } else { Verdict::Refuse })
    }

    pub fn release(&self, id: HeldId) {
        self.lock().waiting.remove(&id);
    }

    fn give(&self, id: HeldId, verdict: Verdict) -> bool {
        let state = self.lock();
        let waiter = state.waiting.get(&id).filter(|waiter| Instant::now() < waiter.deadline);
        waiter.is_some_and(|waiter| waiter.sender.try_send(verdict).is_ok())
    }
}
