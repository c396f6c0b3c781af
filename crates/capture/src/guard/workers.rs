//! The threads that take held calls. Each sees one call through, so a slow one holds up no other.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Instant,
};

use nix::{
    poll::{PollFlags, PollTimeout},
    sys::signal::Signal,
};
use sensor_common::{
    DNS_PORT, LAUNCHED, Member,
    call::{Call, Shape},
};
use sensor_host::pidfd;
use sensor_model::{
    event::{Deed, HeldCall, Open, Operation},
    text,
};

use super::{
    Guard, GuardedSession, SensitiveCall, Stake,
    caller::Caller,
    listener::{Calls, Listener, Opens},
    slots::{Received, Slot},
    sockets::address_in,
    verdicts::{Question, Verdict},
};
use crate::procfs;

pub trait Held: Listener {
    /// None where the judge has no need to see the call.
    fn decide(guard: &Guard, received: &Received, slot: &Slot) -> Option<Verdict>;
}

struct Pool<L> {
    guard: Arc<Guard>,
    listener: Arc<L>,
    started: AtomicUsize,
    idle: AtomicUsize,
}

pub fn start(guard: &Arc<Guard>, listener: Arc<impl Held>) -> io::Result<()> {
    add_worker(&Arc::new(Pool {
        guard: guard.clone(),
        listener,
        started: 0.into(),
        idle: 0.into(),
    }))
}

fn add_worker<L: Held>(pool: &Arc<Pool<L>>) -> io::Result<()> {
    let Some(slot) =
        pool.listener.slots(pool.guard.slots.shared).get(pool.started.fetch_add(1, SeqCst))
    else {
        return Ok(());
    };
    let pool = pool.clone();
    thread::Builder::new().name("guard".into()).spawn(move || work(&pool, slot)).map(drop)
}

fn work<L: Held>(pool: &Arc<Pool<L>>, slot: &Slot) {
    let Pool { guard, listener, idle, .. } = &**pool;
    loop {
        idle.fetch_add(1, SeqCst);
        let taken = listener.receive(slot);
        if idle.fetch_sub(1, SeqCst) == 1 && taken.is_ok() {
            // Without one, further calls wait their turn.
            let _ = add_worker(pool);
        }
        if taken.is_ok() {
            let received = slot.received();
            let verdict = L::decide(guard, &received, slot).unwrap_or(Verdict::Allow);
            listener.answer(&received, verdict == Verdict::Allow);
            // First, since the descriptor's number is another call's once it is closed.
            slot.clear();
            listener.release(&received);
        } else if listener.poll(PollTimeout::ZERO).contains(PollFlags::POLLHUP) {
            return;
        }
    }
}

fn is_exec(call: &Call) -> bool {
    (call.shape, call.operation) == (Shape::Names, Operation::FailedExec)
}

impl Held for Calls {
    fn decide(guard: &Guard, received: &Received, slot: &Slot) -> Option<Verdict> {
        let (taken, caller) = (Instant::now(), Caller::new(&received.into(), &guard.table)?);
        let session = guard.session(LAUNCHED)?;
        let call = match caller.call.shape {
            Shape::Open => session.describe_open(&caller),
            _ if is_exec(&caller.call) => session.describe_exec(&caller),
            Shape::Names => session.describe_change(&caller),
            Shape::Signal | Shape::Trace | Shape::Process => session.describe_control(&caller),
            _ => session.describe_send(&caller),
        }?;
        call.deeds.iter().for_each(|deed| session.keep_permissions(caller.thread, deed));
        Some(guard.judge(&guard.asker(caller.thread)?, call, (taken, slot), false))
    }
}

impl Held for Opens {
    fn decide(guard: &Guard, received: &Received, slot: &Slot) -> Option<Verdict> {
        let (taken, (thread, _)) = (Instant::now(), Self::opener(received));
        // No process outside a guarded session is described, or waits for the judge.
        let asker = guard.asker(thread)?;
        let call = match Self::is_for_exec(received) {
            true => asker.session.describe_exec(&Caller::waiting(thread, &guard.table, is_exec)?),
            false => asker.session.describe_held_open(thread, Self::file(received)?, &guard.table),
        }?;
        let made = match &call.deeds[..] {
            [Deed::Open(Open { name, creates: true, .. })] => Some(name.path.clone()),
            _ => None,
        };
        let verdict = guard.judge(&asker, call, (taken, slot), true);
        if let Some(path) = made.filter(|_| verdict != Verdict::Allow) {
            asker.session.remove_refused_file(thread, &path);
        }
        Some(verdict)
    }
}

/// A thread of a guarded session, whose call is held.
struct Asker {
    thread: u32,
    process: OwnedFd,
    member: Member,
    session: Arc<GuardedSession>,
}

impl Guard {
    fn asker(&self, thread: u32) -> Option<Asker> {
        // Most callers are their process's first thread.
        let process =
            pidfd::open(thread).or_else(|| pidfd::open(procfs::process_of_thread(thread)?))?;
        let (member, session) = self.member(process.as_fd())?;
        Some(Asker { thread, process, member, session })
    }

    fn judge(
        &self,
        Asker { thread, process, member, session }: &Asker,
        SensitiveCall { stake, deeds }: SensitiveCall,
        (taken, slot): (Instant, &Slot),
        is_shared: bool,
    ) -> Verdict {
        let is_go = || {
            let program = procfs::link(*thread, "exe");
            program.is_some_and(|program| {
                session.inspector.is_go(*thread, &text::from_bytes(&program))
            })
        };
        let asks_names =
            deeds.iter().filter_map(address_in).any(|(_, address)| address.port() == DNS_PORT);
        let call = HeldCall {
            actor: member.into(),
            deeds,
            may_ask_unheld: asks_names && is_go(),
            decides_datagrams: stake == Stake::Secret && !session.has_filter,
        };
        let question = Question { session, number: member.session, stake, taken, slot, is_shared };
        let ask = || self.verdicts.ask(&question, call);
        let verdict =
            if stake == Stake::Secret { session.sends.while_opening_secret(ask) } else { ask() };
        if verdict == Verdict::Kill {
            // It may have ended. Otherwise its call fails all the same.
            let _ = pidfd::signal(process, Signal::SIGKILL);
        }
        if session.marks.are_due() {
            session.apply_marks(&session.inspector.view_of(*thread));
        }
        verdict
    }
}
