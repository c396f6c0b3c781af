//! The process that answers held calls where the capture process has stopped or died.
//!
//! A filter cannot be lifted, and its calls fail once nobody listens. So this process stays until
//! the last one with that filter has ended. Under the daemon it stays until the held connects have
//! failed. It has no capability, and reads no caller's memory.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::{Child, Command, Stdio},
    sync::{Arc, atomic::Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use borsh::{BorshDeserialize, BorshSerialize};
use nix::{
    poll::{PollFlags, PollTimeout},
    sys::{
        prctl,
        signal::{SigSet, Signal},
    },
};
use sensor_common::{
    LAUNCHED,
    call::{FIRST_32_BIT_CALL, Operation, Shape},
};
use sensor_host::{channel::Channel, rights, seccomp};

use super::{
    Guard,
    listener::{FanotifyGroup, Listener, Notification, SeccompListener},
    slots::{Received, Shared, Slot, Slots},
    verdicts::VERDICT_WAIT,
};
use crate::{architecture::NATIVE, syscalls};

/// The hidden subcommand that calls `serve`.
const SUBCOMMAND: &str = "internal-standby";
const SENDTO_ADDRESS: usize = 4;
const LOOK_MILLISECONDS: u8 = 100;
const LOOK_INTERVAL: Duration = Duration::from_millis(LOOK_MILLISECONDS as u64);
/// A call on which a worker has made no progress for so long is answered in its place.
const OVERDUE: Duration = VERDICT_WAIT.saturating_add(LOOK_INTERVAL);
/// Where a call has waited so long and no worker has made progress, the capture process has stopped.
const STALL: Duration = Duration::from_secs(1);

/// With it come the slots, the fanotify groups, and then the filter's listener or the probe's link.
#[derive(BorshSerialize, BorshDeserialize)]
struct Setup {
    groups: usize,
    has_filter: bool,
    fails_closed: bool,
}

/// Starts it, and again whenever it has died.
pub(super) fn keep_running(
    guard: &Arc<Guard>,
    calls: Option<Arc<SeccompListener>>,
) -> io::Result<()> {
    let (mut running, guard) = (Ok(spawn(guard, calls.as_deref())?), guard.clone());
    let keep = move || loop {
        // The end of that channel tells it that this process has gone.
        if let Ok((mut child, _channel)) = running {
            let _ = child.wait();
        }
        thread::sleep(LOOK_INTERVAL);
        running = spawn(&guard, calls.as_deref());
    };
    thread::Builder::new().name("standby".into()).spawn(keep).map(drop)
}

fn spawn(guard: &Guard, calls: Option<&SeccompListener>) -> io::Result<(Child, Channel)> {
    let (channel, stdin) = Channel::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("agent-sensor").arg(SUBCOMMAND).env_clear();
    let child = command.stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let groups: Vec<_> =
        guard.groups.iter().flat_map(|groups| groups.all()).map(AsFd::as_fd).collect();
    let last = calls.map(AsFd::as_fd).or(guard.held_sends().map(|sends| sends.packet_link.as_fd()));
    let setup = Setup {
        groups: groups.len(),
        has_filter: calls.is_some(),
        fails_closed: guard
            .session(LAUNCHED)
            .is_some_and(|session| session.config().guard.fail_closed),
    };
    channel.send(
        &setup,
        &[guard.slots.as_fd()].into_iter().chain(groups).chain(last).collect::<Vec<_>>(),
    )?;
    Ok((child, channel))
}

/// Its standard input leads to the capture process.
pub fn serve() -> anyhow::Result<()> {
    let capture = Channel::from_parent()?;
    let (Setup { groups, has_filter, fails_closed }, descriptors) =
        capture.receive().context("only the sensor itself runs this")?;
    let mut descriptors = descriptors.into_iter();
    let shared = Slots::map(descriptors.next().context("a descriptor is missing")?)?.shared;
    let groups = descriptors.by_ref().take(groups.min(shared.opens.len()));
    let groups: Vec<FanotifyGroup> = groups.enumerate().map(FanotifyGroup::from_group).collect();
    let last = descriptors.next();
    prctl::set_name(c"agent-sensor")?;
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    rights::keep_capabilities(&[])?;
    seccomp::deny_bpf_and_exec()?;

    let table = syscalls::table();
    let is_send = |received: &Received| {
        let Notification { number, architecture, arguments, .. } = received.into();
        let first = if architecture == NATIVE.audit_arch { 0 } else { FIRST_32_BIT_CALL };
        let call = table.get(first + number as usize);
        call.is_some_and(|call| match (call.shape, call.operation) {
            // With no address, it goes to a peer that has been judged.
            (Shape::Address, Operation::Datagram) => arguments[SENDTO_ADDRESS] != 0,
            (_, operation) => {
                matches!(operation, Operation::Connect | Operation::Datagram | Operation::Listen)
            }
        })
    };
    let allows = |received: &Received| {
        !(fails_closed || (shared.sends_need_verdict.load(SeqCst) && is_send(received)))
    };
    thread::scope(|scope| {
        for opens in groups {
            // It cannot tell an outsider's open from the session's. Closing the group ends all holding.
            let capture = &capture;
            thread::Builder::new()
                .spawn_scoped(scope, move || stand_by(&opens, shared, capture, |_| true))?;
        }
        match last {
            Some(listener) if has_filter => {
                let calls = SeccompListener::new(listener);
                stand_by(&calls, shared, &capture, allows);
                answer_all(&calls, fails_closed);
            }
            _link => {
                while !capture.is_ready_within(PollTimeout::NONE) {}
                thread::sleep(OVERDUE);
            }
        }
        Ok(())
    })
}

/// Returns once the capture process has gone, with all answered that it had taken.
fn stand_by<L: Listener>(
    listener: &L,
    shared: &Shared,
    capture: &Channel,
    allows: impl Fn(&Received) -> bool,
) {
    let slots = listener.slots(shared);
    // Each slot's progress count, and when its call stalled.
    let mut seen: Vec<(u64, Option<Instant>)> = vec![(0, None); slots.len()];
    let (mut waiting_since, mut has_taken_over) = (None, false);
    loop {
        let limit = if has_taken_over { PollTimeout::ZERO } else { LOOK_MILLISECONDS.into() };
        let is_gone = capture.is_ready_within(limit);
        for (slot, (progress, since)) in slots.iter().zip(&mut seen) {
            let (received, must_refuse) = (slot.received(), slot.must_refuse.load(SeqCst));
            if slot.progress() != *progress {
                (*progress, *since, waiting_since, has_taken_over) =
                    (slot.progress(), None, None, false);
            }
            let is_taken = received != Received::default();
            if is_taken && (since.get_or_insert_with(Instant::now).elapsed() > OVERDUE || is_gone) {
                listener.answer(&received, !must_refuse && allows(&received));
                *since = None;
            }
        }
        if is_gone {
            return;
        }
        let limit = if has_taken_over { LOOK_MILLISECONDS.into() } else { PollTimeout::ZERO };
        if !listener.poll(limit).contains(PollFlags::POLLIN) {
            waiting_since = None;
            // A listener that has hung up would end each wait at once.
            has_taken_over &= !listener.poll(PollTimeout::ZERO).contains(PollFlags::POLLHUP);
            continue;
        }
        // Where all workers wait for a slow judge, one is free again by its deadline.
        let are_all_busy = slots.iter().all(|slot| slot.received() != Received::default());
        let patience = if are_all_busy { OVERDUE } else { STALL };
        has_taken_over |= waiting_since.get_or_insert_with(Instant::now).elapsed() > patience;
        // A worker that has woken up meanwhile takes the call.
        let is_idle =
            || slots.iter().zip(&seen).all(|(slot, (progress, _))| slot.progress() == *progress);
        // The call may have gone since the poll. If this waited, it would receive a later call
        // that a worker should have judged.
        let slot = Slot::default();
        if has_taken_over && is_idle() && listener.try_receive(&slot).is_ok() {
            let received = slot.received();
            listener.answer(&received, allows(&received));
            listener.release(&received);
        }
    }
}

/// Returns once no process has the filter.
fn answer_all(calls: &SeccompListener, fails_closed: bool) {
    while !calls.poll(PollTimeout::NONE).contains(PollFlags::POLLHUP) {
        let slot = Slot::default();
        if calls.receive(&slot).is_ok() {
            calls.answer(&slot.received(), !fails_closed);
        }
    }
}

/// For the launcher, once its sensor has gone: answers the filter's calls if the standby goes too.
pub fn answer_if_standby_dies(listener: OwnedFd, fails_closed: bool) {
    const LOOKS: u32 = 50;
    let calls = SeccompListener::new(listener);
    let still_waits = |_| {
        thread::sleep(STALL / LOOKS);
        calls.poll(PollTimeout::ZERO).contains(PollFlags::POLLIN)
    };
    while !calls.poll(PollTimeout::NONE).contains(PollFlags::POLLHUP)
        && !(0..LOOKS).all(still_waits)
    {}
    answer_all(&calls, fails_closed);
}

#[cfg(test)]
mod tests {
    use std::{
        os::fd::BorrowedFd,
        sync::mpsc::{Sender, channel},
    };

    use super::*;
    use crate::guard::Groups;

    /// An empty group whose poll shows a call, as if a worker always took that first.
    struct AlwaysReadyGroup {
        group: Arc<FanotifyGroup>,
        tries: Sender<()>,
    }

    impl AsFd for AlwaysReadyGroup {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.group.as_fd()
        }
    }

    impl Listener for AlwaysReadyGroup {
        fn slots<'a>(&self, shared: &'a Shared) -> &'a [Slot] {
            self.group.slots(shared)
        }

        fn receive(&self, slot: &Slot) -> nix::Result<()> {
            self.group.receive(slot)
        }

        fn try_receive(&self, slot: &Slot) -> nix::Result<()> {
            self.tries.send(()).unwrap();
            self.group.try_receive(slot)
        }

        fn answer(&self, received: &Received, allows: bool) {
            self.group.answer(received, allows);
        }

        fn poll(&self, _: PollTimeout) -> PollFlags {
            PollFlags::POLLIN
        }
    }

    #[test]
    fn it_does_not_wait_for_a_call_that_a_worker_has_taken() {
        let ((tries, tried), (ends, ended)) = (channel(), channel());
        let listener = AlwaysReadyGroup { group: Groups::new(false).unwrap().files, tries };
        let (slots, (capture, captures_end)) = (Slots::create().unwrap(), Channel::pair().unwrap());
        thread::spawn(move || {
            stand_by(&listener, slots.shared, &capture, |_| true);
            ends.send(())
        });
        tried.recv_timeout(10 * STALL).expect("it takes over");
        drop(captures_end);
        ended.recv_timeout(10 * STALL).expect("it sees that the capture process has gone");
    }
}
