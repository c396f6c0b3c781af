//! Held signals, and other calls that reach into a process.

use std::{
    fs,
    os::{fd::AsFd, unix::fs::MetadataExt},
};

use nix::unistd::{Pid, getpgid};
use sensor_common::{NO_SESSION, call::Shape};
use sensor_host::pidfd;
use sensor_model::{
    event::{Control, Deed, Outcome},
    text,
};

use super::{Guard, SensitiveCall, Stake, caller::Caller};
use crate::procfs;

/// So many outsiders stand for all that a signal to a group would reach.
const RECEIVER_LIMIT: usize = 16;

/// The processes that the call names, and whether it names them as a group.
fn targets_of(caller: &Caller) -> Option<(Vec<u32>, bool)> {
    if let Some(descriptor) = caller.argument(1).filter(|_| caller.argument(0).is_none()) {
        return Some((vec![procfs::process_behind(caller.thread, descriptor as i32)?], false));
    }
    // In a PID namespace that the session has made, an id can name only its own processes.
    if procfs::namespace(caller.thread, "pid") != procfs::namespace("self", "pid") {
        return None;
    }
    let group_of = |pid: u32| getpgid(Some(Pid::from_raw(pid as i32))).ok().map(Pid::as_raw);
    let group = match caller.argument(0)? as i32 {
        pid @ 1.. => return Some((vec![procfs::process_of_thread(pid as u32)?], false)),
        -1 => None,
        0 => Some(group_of(caller.thread)?),
        negative => Some(negative.checked_neg()?),
    };
    let mut all = procfs::processes(None);
    all.retain(|pid| group.is_none() || group_of(*pid) == group);
    Some((all, true))
}

fn runs_sensor(pid: u32) -> bool {
    let program = |process: &str| {
        fs::metadata(format!("/proc/{process}/exe")).ok().map(|file| (file.dev(), file.ino()))
    };
    program(&pid.to_string()).is_some_and(|theirs| Some(theirs) == program("self"))
}

impl Guard {
    /// None where it reaches no process outside the session.
    pub(super) fn describe_control(&self, caller: &Caller) -> Option<SensitiveCall> {
        let (targets, broadcast) = targets_of(caller)?;
        let is_outsider = |pid: &u32| {
            let member = pidfd::open(*pid)
                .and_then(|process| self.inspector.queries().inspect(process.as_fd()));
            member.is_some_and(|member| member.session == NO_SESSION)
        };
        // The kernel refuses the rest by itself.
        let is_in_reach = |pid: &u32| {
            let credentials = procfs::credentials(caller.thread).zip(procfs::credentials(*pid));
            credentials.is_some_and(|(own, theirs)| {
                own.capabilities != 0 || theirs.uids.iter().any(|uid| own.uids.contains(uid))
            })
        };
        let describe = |target: u32| Control {
            operation: caller.call.operation,
            target,
            program: procfs::link(target, "exe").map(|program| text::from_bytes(&program)),
            signal: (caller.call.shape == Shape::Signal).then(|| caller.detail() as u32),
            broadcast,
            is_sensor: runs_sensor(target),
            outcome: Outcome::Ok,
        };
        let mut controls: Vec<Control> =
            targets.into_iter().filter(is_outsider).filter(is_in_reach).map(describe).collect();
        controls.sort_by_key(|control| !control.is_sensor);
        let stake = if controls.first()?.is_sensor { Stake::Sensor } else { Stake::Change };
        Some(SensitiveCall {
            stake,
            deeds: controls.into_iter().take(RECEIVER_LIMIT).map(Deed::Control).collect(),
        })
    }
}
