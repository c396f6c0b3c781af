//! The threads that take held calls. Each sees one call through, so a slow one holds up no other.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Instant,
};

use nix::{
    libc,
    poll::{PollFlags, PollTimeout},
    sys::signal::Signal,
};
use sensor_common::{DNS_PORT, NO_SESSION, call::Shape};
use sensor_host::pidfd;
use sensor_model::{
    event::{Deed, HeldCall, Operation, PathName},
    text,
};

use super::{
    Guard, SensitiveCall, Stake,
    caller::Caller,
    files::plain_read,
    listener::{Calls, Listener, Opens},
    slots::{Received, Slot},
    sockets::address_in,
    verdicts::Verdict,
};
use crate::{decode::file_id, procfs};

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
    let Some(slot) = L::slots(pool.guard.slots.shared).get(pool.started.fetch_add(1, SeqCst))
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

impl Held for Calls {
    fn decide(guard: &Guard, received: &Received, slot: &Slot) -> Option<Verdict> {
        let (taken, caller) = (Instant::now(), Caller::new(&received.into(), &guard.table)?);
        let call = match caller.call.shape {
            Shape::Open => guard.describe_open(&caller),
            Shape::Names if caller.call.operation == Operation::FailedExec => {
                guard.describe_exec(&caller)
            }
            Shape::Names => guard.describe_change(&caller),
            Shape::Signal | Shape::Trace | Shape::Process => guard.describe_control(&caller),
            _ => guard.describe_send(&caller),
        }?;
        guard.ask_if_member(caller.thread, || Some(call), taken, slot)
    }
}

impl Held for Opens {
    fn decide(guard: &Guard, received: &Received, slot: &Slot) -> Option<Verdict> {
        let ((thread, _), file) = (Self::opener(received), Self::file(received)?);
        let describe = || {
            // The filter holds a write.
            if procfs::open_flags(thread)
                .is_some_and(|flags| flags & libc::O_ACCMODE == libc::O_WRONLY)
            {
                return None;
            }
            let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
            let name = PathName { path: text::from_path(&path).into(), resolved: true, cut: false };
            let id = guard.inspector.queries().identify(file).as_ref().map(file_id);
            Some(SensitiveCall::about(Deed::Open(plain_read(name, id)), Stake::Secret))
        };
        guard.ask_if_member(thread, describe, Instant::now(), slot)
    }
}

impl Guard {
    /// No process outside the session is described, or waits for the judge.
    fn ask_if_member(
        &self,
        thread: u32,
        describe: impl FnOnce() -> Option<SensitiveCall>,
        taken: Instant,
        slot: &Slot,
    ) -> Option<Verdict> {
        // Most callers are their process's first thread.
        let process =
            pidfd::open(thread).or_else(|| pidfd::open(procfs::process_of_thread(thread)?))?;
        let member = self.inspector.queries().inspect(process.as_fd());
        let member = member.filter(|member| member.session != NO_SESSION)?;
        let SensitiveCall { stake, deeds } = describe()?;
        let asks_names =
            deeds.iter().filter_map(address_in).any(|(_, address)| address.port() == DNS_PORT);
        let is_go_program = asks_names
            && procfs::link(thread, "exe")
                .is_some_and(|program| self.inspector.is_go(thread, &text::from_bytes(&program)));
        deeds.iter().for_each(|deed| self.keep_permissions(deed));
        let call = HeldCall { actor: (&member).into(), deeds, is_go_program };
        let verdict = self.verdicts.ask(member.session, call, stake, taken, slot);
        if verdict == Verdict::Kill {
            // It may have ended. Otherwise its call fails all the same.
            let _ = pidfd::signal(&process, Signal::SIGKILL);
        }
        self.apply_marks();
        Some(verdict)
    }
}
