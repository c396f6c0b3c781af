//! What the guard knows of one session.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, atomic::Ordering::SeqCst};

use sensor_common::{ConnectHold, LAUNCHED, SessionNumber};
use sensor_host::clock::boot_time;
use sensor_model::{
    config::{Config, PathRules},
    event::{Event, ProcessEvent, Start, What},
    recent::Recent,
};

use super::{
    Guard, listener::Groups, marks::Marks, programs::ProgramKey, reverts::EarlierVersions,
    slots::Slots, sockets::BoundSockets,
};
use crate::{held_sends::HeldSends, inspector::Inspector};

const ALIAS_LIMIT: usize = 16_384;
const PROGRAM_LIMIT: usize = 256;
const BOUND_SOCKET_LIMIT: usize = 1024;

pub struct GuardedSession {
    pub(super) number: SessionNumber,
    pub(super) start: Arc<Start>,
    pub(super) inspector: Inspector,
    pub(super) rules: PathRules,
    /// Only under `run`.
    pub(super) has_filter: bool,
    pub(super) groups: Option<Arc<Groups>>,
    pub(super) marks: Arc<Marks>,
    /// The boot time from which it has had its initial marks.
    pub(super) marked_at: OnceLock<u64>,
    /// Where it has moved or linked files that are not ordinary.
    pub(super) aliases: Arc<Mutex<Recent<Arc<str>>>>,
    /// Those whose execs need no look at their arguments.
    pub(super) plain_programs: Mutex<Recent<ProgramKey>>,
    pub(super) bound_sockets: Mutex<BoundSockets>,
    pub(super) earlier_versions: Arc<EarlierVersions>,
    pub(super) sends: Arc<SendState>,
    /// Under which the probes know its allowed destinations. None with no deny rule on sends.
    pub(super) destinations_key: Option<u64>,
}

impl GuardedSession {
    pub(super) fn new(
        guard: &Guard,
        number: SessionNumber,
        start: Arc<Start>,
        inspector: Inspector,
    ) -> Self {
        let kernel = guard.held_sends().cloned();
        let state = Mutex::default();
        let is_restricted =
            inspector.config().deny.iter().any(|rule| rule.restricts_sends_of(&start));
        Self {
            number,
            start,
            destinations_key: is_restricted.then(boot_time),
            rules: PathRules::new(inspector.config().clone()),
            inspector,
            has_filter: guard.daemon.is_none(),
            groups: guard.groups.clone(),
            marks: Marks::new(guard.sensitive.clone()).into(),
            marked_at: OnceLock::new(),
            aliases: Arc::new(Recent::new(ALIAS_LIMIT).into()),
            plain_programs: Recent::new(PROGRAM_LIMIT).into(),
            bound_sockets: Recent::new(BOUND_SOCKET_LIMIT).into(),
            earlier_versions: EarlierVersions::new().into(),
            sends: SendState { session: number, state, kernel, slots: guard.slots.clone() }.into(),
        }
    }

    /// For a reload: it has new settings, and keeps what it has come to know.
    pub(super) fn with_state_from(self, earlier: &Self) -> Self {
        Self {
            marks: earlier.marks.clone(),
            aliases: earlier.aliases.clone(),
            earlier_versions: earlier.earlier_versions.clone(),
            sends: earlier.sends.clone(),
            ..self
        }
    }

    pub(super) fn config(&self) -> &Config {
        self.inspector.config()
    }

    /// `number` is a process's in the kernel. Under `run`, a candidate may yet turn out to be no
    /// process of the session.
    pub(super) fn is_confirmed(&self, number: SessionNumber) -> bool {
        number == LAUNCHED || !self.has_filter
    }

    /// Notes the names of the files that are sensitive, or that the judge may come to label.
    pub fn observe(&self, event: &Event, may_be_sensitive: bool) {
        match &event.what {
            What::KnownFile { path, file } => {
                self.marks.note_name(*file, path.as_str().into(), false);
                self.marks.want(*file);
            }
            What::Process(_, ProcessEvent::Open(open)) if open.writes || may_be_sensitive => {
                let note = |file| self.marks.note_name(file, open.name.path.clone(), open.writes);
                open.file.into_iter().for_each(note);
            }
            What::Process(_, ProcessEvent::Change(change)) => {
                let note = |file| self.marks.note_name(file, change.name.path.clone(), true);
                change.file.into_iter().for_each(note);
            }
            _ => {}
        }
        if let What::Process(_, process_event) = &event.what
            && !self.has_filter
        {
            self.note_new_file(process_event);
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Sends {
    /// As of the judge's last verdict.
    need_verdict: bool,
    /// The boot time of that verdict's call.
    judged_until: u64,
    /// How many opens of secrets are being judged.
    opening: usize,
    /// It grows with each, so that no connect that was allowed before counts as allowed after.
    secrets_opened: u32,
    has_ended: bool,
}

/// Whether a session's sends could carry something sensitive. The standby and the probes are told too.
pub struct SendState {
    session: SessionNumber,
    state: Mutex<Sends>,
    kernel: Option<Arc<HeldSends>>,
    slots: Arc<Slots>,
}

impl SendState {
    fn lock(&self) -> MutexGuard<'_, Sends> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Sends)) {
        let mut sends = self.lock();
        if sends.has_ended {
            return;
        }
        change(&mut sends);
        self.slots.shared.sends_need_verdict.store(sends.need_verdict, SeqCst);
        if let Some(kernel) = &self.kernel {
            let holds = sends.need_verdict || sends.opening > 0;
            let generation = if holds { sends.secrets_opened.wrapping_add(1).max(1) } else { 0 };
            let hold = ConnectHold { judged_until: sends.judged_until, generation, reserved: 0 };
            kernel.set_session(self.session, (!sends.has_ended).then_some(hold));
        }
    }

    pub fn need_verdict(&self) -> bool {
        self.lock().need_verdict
    }

    pub fn set_need_verdict(&self, need_verdict: bool) {
        self.change(|sends| sends.need_verdict = need_verdict);
    }

    /// Takes in the verdict on a call of that boot time.
    pub fn note_verdict(&self, need_verdict: bool, time: u64) {
        self.change(|sends| (sends.need_verdict, sends.judged_until) = (need_verdict, time));
    }

    /// Connects wait from before the judge hears of the open, so that none falls between the two.
    pub fn while_opening_secret<T>(&self, judge: impl FnOnce() -> T) -> T {
        self.change(|sends| {
            (sends.opening, sends.secrets_opened) =
                (sends.opening + 1, sends.secrets_opened.wrapping_add(1));
        });
        let verdict = judge();
        self.change(|sends| sends.opening -= 1);
        verdict
    }

    pub fn end(&self) {
        self.change(|sends| sends.has_ended = true);
    }
}
