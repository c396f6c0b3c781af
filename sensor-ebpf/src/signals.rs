//! Signals, ptrace and memory access aimed at other processes.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use sensor_common::{
    Member,
    call::{Operation, Shape},
    field::Field,
    record::{Tag, Target},
};

use crate::{
    arguments::Syscall,
    descriptors, halts,
    kernel::{Object, pid_level, pid_number, pid_of_descriptor, process_id},
    maps::{current_tgid, is_watched, member},
    paths::push_file_path,
    record::{Probe, Record},
};

/// What the kernel passes in place of a `siginfo`.
const INFO_OF_USER: u64 = 0;
const INFO_OF_KERNEL: u64 = 1;
const SI_USER: i32 = 0;
const SI_QUEUE: i32 = -1;
const SI_TKILL: i32 = -6;
const SIGCONT: u32 = 18;
const PTRACE_ATTACH: u64 = 16;
const PTRACE_SEIZE: u64 = 0x4206;

/// This hook names each receiver, where the syscall may only name a group.
#[raw_tracepoint(tracepoint = "signal_generate")]
pub fn on_signal(context: RawTracePointContext) {
    let (signal, info, receiver) = (context.arg(0), Object(context.arg(1)), Object(context.arg(2)));
    let is_planned = || {
        info.0 > INFO_OF_KERNEL
            && !matches!(info.get(Field::SignalCode), SI_USER | SI_QUEUE | SI_TKILL)
    };
    if signal as u32 == SIGCONT && info.0 != INFO_OF_KERNEL {
        halts::note_defiance(if is_planned() { receiver } else { Object::current_task() });
    }
    report_delivery(signal, info, receiver);
}

#[inline(always)]
fn report_delivery(signal: u64, info: Object, receiver: Object) -> Option<()> {
    let sender = member(current_tgid())?;
    // The kernel also raises signals of its own while this process happens to run.
    let is_users = info.0 == INFO_OF_USER
        || (info.0 != INFO_OF_KERNEL && matches!(info.get(Field::SignalCode), SI_USER | SI_TKILL));
    let syscall =
        Syscall::running().filter(|syscall| is_users && syscall.shape() == Shape::Signal)?;
    if !is_watched(&sender)
        || member(receiver.get(Field::TaskTgid))
            .is_some_and(|member| member.session == sender.session)
    {
        return None;
    }
    let record = Record::begin(Probe::Signal, &sender, Operation::Signal)?;
    record.header().detail = signal;
    let broadcast = (syscall.has_argument(0) && syscall.argument(0) as i32 <= 0).into();
    record.push(Tag::Target, Target { pid: process_id(receiver, sender.pid_level), broadcast });
    push_file_path(record, receiver.follow(Field::TaskMemory).follow(Field::MemoryProgram));
    record.submit();
    Some(())
}

/// Reports the signals that `on_signal` cannot: those refused, and those with the sender's own code.
#[inline(always)]
pub fn report_signal(record: &mut Record, syscall: &Syscall, sender: &Member) {
    let only_asks = record.header().detail as u32 == 0;
    if !only_asks && (syscall.result < 0 || syscall.argument(2) != 0) {
        report_target(record, syscall, sender);
    }
}

/// Every other ptrace request needs one of these first.
#[inline(always)]
pub fn report_trace(record: &mut Record, syscall: &Syscall, tracer: &Member) {
    if matches!(record.header().detail, PTRACE_ATTACH | PTRACE_SEIZE) {
        report_target(record, syscall, tracer);
    }
}

/// Memory access, and `pidfd_getfd`, which also yields a descriptor.
#[inline(always)]
pub fn report_reach(record: &mut Record, syscall: &Syscall, caller: &Member) {
    report_target(record, syscall, caller);
    if record.header().operation == Operation::TakeDescriptor && syscall.result >= 0 {
        descriptors::report_received(record, syscall.result as u32);
    }
}

#[inline(never)]
fn report_target(record: &mut Record, syscall: &Syscall, caller: &Member) {
    let target = if syscall.has_argument(1) {
        let pid = pid_of_descriptor(syscall.argument(1) as u32);
        Target { pid: pid_number(pid, caller.pid_level), broadcast: 0 }
    } else if pid_level(Object::current_task()) == caller.pid_level {
        let pid = syscall.argument(0) as i32;
        Target { pid: pid.unsigned_abs(), broadcast: (pid <= 0).into() }
    } else {
        // The id holds in a PID namespace that the session made or was seen to join.
        return;
    };
    record.push(Tag::Target, target);
    record.submit();
}
