//! The hooks that only refuse. They are attached once some agent is under `enforce`.

use aya_ebpf::{macros::lsm, programs::LsmContext};

use crate::{
    halts::{self, REFUSED},
    kernel::{Object, hook_argument, loaded, process_id},
    maps::{current_tgid, member},
};

/// The sensor's two processes, as numbered in their PID namespace.
#[unsafe(no_mangle)]
static CAPTURE_PID: u32 = 0;
#[unsafe(no_mangle)]
static MAIN_PID: u32 = 0;

/// Tracing, memory access and taking descriptors ask for this. Reading `/proc/PID/stat` does not.
const PTRACE_MODE_ATTACH: u64 = 0x2;

/// Refuses a process under `enforce`, where it is aiming at the sensor or at no task at all.
#[inline(always)]
fn guard(target: Option<Object>) -> i32 {
    let is_refused = member(current_tgid()).is_some_and(|member| {
        halts::restraint(&member).is_some()
            && target.is_none_or(|task| {
                let pid = process_id(task, member.pid_level);
                pid == loaded(&CAPTURE_PID) || pid == loaded(&MAIN_PID)
            })
    });
    if is_refused { REFUSED } else { 0 }
}

#[lsm(hook = "bprm_check_security")]
pub fn refuse_exec(_: LsmContext) -> i32 {
    halts::verdict()
}

/// The kernel knows only some secrets, and a stopped session needs no file at all.
#[lsm(hook = "file_open")]
pub fn refuse_open(_: LsmContext) -> i32 {
    halts::verdict()
}

#[lsm(hook = "task_kill")]
pub fn refuse_signal(context: LsmContext) -> i32 {
    let only_asks = hook_argument(&context, 2).0 as u32 == 0;
    match halts::verdict() {
        0 if !only_asks => guard(Some(hook_argument(&context, 0))),
        verdict => verdict,
    }
}

#[lsm(hook = "ptrace_access_check")]
pub fn refuse_trace(context: LsmContext) -> i32 {
    let attaches = hook_argument(&context, 1).0 & PTRACE_MODE_ATTACH != 0;
    if attaches { guard(Some(hook_argument(&context, 0))) } else { 0 }
}

/// Every command, since the mere use of a map could take a session out of the sensor's tables.
#[lsm(hook = "bpf")]
pub fn refuse_bpf(_: LsmContext) -> i32 {
    guard(None)
}
