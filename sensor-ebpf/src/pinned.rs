//! Keeping membership right while no daemon runs. These two are pinned.
//!
//! They report nothing and use no ring, so a stopped daemon leaves only its tables behind.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::raw_tracepoint, programs::RawTracePointContext};
use sensor_common::field::Field;

use crate::{
    kernel::{Object, has_ended},
    maps::{MEMBERS, current_tgid, dismiss, is_watched, member},
    processes::heir,
    shares,
};

#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn keep_fork(context: RawTracePointContext) {
    let (parent_tgid, child) = (current_tgid(), Object(context.arg(1)));
    let tgid = child.get::<u32>(Field::TaskTgid);
    if tgid != parent_tgid
        && let Some(parent) = member(parent_tgid).filter(is_watched)
        && let Ok(account) = shares::place_child(parent_tgid, &parent)
        // While the daemon runs, its own probe has done this already.
        && MEMBERS.insert(tgid, heir(&parent, child), BPF_NOEXIST.into()).is_ok()
    {
        shares::seat(tgid, account);
    }
}

/// Attached after `on_exit`, which needs the entry that this removes.
#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn keep_exit(context: RawTracePointContext) {
    let tgid = current_tgid();
    if member(tgid).is_some() && has_ended(Object(context.arg(0))) {
        dismiss(tgid);
    }
}
