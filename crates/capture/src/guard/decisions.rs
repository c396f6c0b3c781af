//! What a worker does with a held call: it describes the call, and asks the judge if that is sensitive.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use sensor_common::{
    DNS_PORT, LAUNCHED, Member,
    call::{Call, Shape},
};
use sensor_host::pidfd;
use sensor_model::{
    event::{HeldCall, Open, Operation, ProcessEvent},
    text,
};

use super::{
    CallKind, Guard, GuardedSession, SensitiveCall,
    caller::Caller,
    listener::{FanotifyGroup, SeccompListener},
    pool::{Held, Taken},
    sockets::address_in,
    verdicts::{Question, Verdict},
};
use crate::procfs::{self, ThreadState};

/// So long a held thread may wait for a CPU before its call is refused unread.
const STARVATION_LIMIT: Duration = Duration::from_secs(30);
/// Between two looks at such a thread.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

fn is_exec(call: &Call) -> bool {
    (call.shape, call.operation) == (Shape::Names, Operation::FailedExec)
}

fn is_open(call: &Call) -> bool {
    call.shape == Shape::Open
}

impl Held for SeccompListener {
    fn decide(guard: &Guard, taken: &Taken) -> Option<Verdict> {
        let caller = Caller::new(&taken.received.into(), &guard.table)?;
        let session = guard.session(LAUNCHED)?;
        let call = match caller.call.shape {
            Shape::Open => session.describe_open(&caller),
            _ if is_exec(&caller.call) => session.describe_exec(&caller),
            Shape::Names => session.describe_change(&caller),
            Shape::Signal | Shape::Trace | Shape::Process => session.describe_control(&caller),
            _ => session.describe_socket_call(&caller),
        }?;
        call.process_events
            .iter()
            .for_each(|process_event| session.keep_permissions(caller.thread, process_event));
        Some(guard.judge(&guard.held_thread(caller.thread)?, call, taken, false))
    }
}

impl Held for FanotifyGroup {
    fn decide(guard: &Guard, taken: &Taken) -> Option<Verdict> {
        let (received, (thread, _)) = (taken.received, Self::opener(taken.received));
        // No process outside a guarded session is described, or waits for the judge.
        let held = guard.held_thread(thread)?;
        let raw_call = match guard.await_sleep(&held, taken) {
            Some(ThreadState::AsleepIn(raw_call)) => Some(raw_call),
            Some(ThreadState::Runnable) if held.session.is_confirmed(held.member.session) => {
                return Some(Verdict::Refuse);
            }
            _ => None,
        };
        let held_since = taken.time;
        // The verdict's deadline starts now.
        let taken = &Taken { time: Instant::now(), ..*taken };
        let caller =
            |fits: fn(&Call) -> bool| Caller::waiting(thread, raw_call?, &guard.table, fits);
        let call = match Self::is_for_exec(received) {
            true => held.session.describe_exec(&caller(is_exec)?),
            false => {
                held.session.describe_held_open(caller(is_open), Self::file(received)?, held_since)
            }
        }?;
        let made = match &call.process_events[..] {
            [ProcessEvent::Open(Open { name, creates: true, .. })] => Some(name.path.clone()),
            _ => None,
        };
        let verdict = guard.judge(&held, call, taken, true);
        if let Some(path) = made.filter(|_| verdict != Verdict::Allow) {
            held.session.remove_refused_file(thread, &path);
        }
        Some(verdict)
    }
}

/// A thread of a guarded session, whose call is held.
struct HeldThread {
    thread: u32,
    process: OwnedFd,
    member: Member,
    session: Arc<GuardedSession>,
}

impl Guard {
    fn held_thread(&self, thread: u32) -> Option<HeldThread> {
        // Most callers are their process's first thread.
        let process =
            pidfd::open(thread).or_else(|| pidfd::open(procfs::process_of_thread(thread)?))?;
        let (member, session) = self.member(process.as_fd())?;
        Some(HeldThread { thread, process, member, session })
    }

    /// fanotify does not tell a call's arguments, and `/proc` shows them only while the thread sleeps.
    /// Each answer wakes all held threads, and one on a busy CPU can take seconds to sleep again.
    /// Waiting does not delay it, since it could not run anyway.
    fn await_sleep(&self, held: &HeldThread, taken: &Taken) -> Option<ThreadState> {
        let (deadline, mut pause) = (taken.time + STARVATION_LIMIT, FIRST_PAUSE);
        let (mut state, mut reserved) = (procfs::thread_state(held.thread), None);
        while state == Some(ThreadState::Runnable) && Instant::now() < deadline {
            if pause > FIRST_PAUSE {
                (taken.hand_over)();
            }
            if pause == LONGEST_PAUSE {
                reserved =
                    reserved.or_else(|| self.verdicts.reserve_worker(&held.session, deadline));
                if reserved.is_none() {
                    break;
                }
            }
            // It may need this very CPU.
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(2 * pause);
            taken.slot.note_progress();
            state = procfs::thread_state(held.thread);
        }
        reserved.into_iter().for_each(|id| self.verdicts.release(id));
        state
    }

    fn judge(
        &self,
        HeldThread { thread, process, member, session }: &HeldThread,
        SensitiveCall { kind, process_events }: SensitiveCall,
        taken: &Taken,
        is_shared: bool,
    ) -> Verdict {
        let is_go = || {
            let program = procfs::link(*thread, "exe");
            program.is_some_and(|program| {
                session.inspector.is_go(*thread, &text::from_bytes(&program))
            })
        };
        let asks_names = process_events
            .iter()
            .filter_map(address_in)
            .any(|(_, address)| address.port() == DNS_PORT);
        let call = HeldCall {
            actor: member.into(),
            process_events,
            may_send_unchecked_dns: asks_names && is_go(),
            decides_datagrams: kind == CallKind::Secret && !session.has_filter,
        };
        (taken.hand_over)();
        let question = Question {
            session,
            number: member.session,
            kind,
            taken: taken.time,
            slot: taken.slot,
            is_shared,
        };
        let ask = || self.verdicts.ask(&question, call);
        let verdict =
            if kind == CallKind::Secret { session.sends.while_opening_secret(ask) } else { ask() };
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
