//! The syscall probe. It runs at exit, where the outcome and any new descriptor are known, and
//! where the kernel has already paged in the names that it read.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use sensor_common::{
    Member,
    call::{Operation, Shape, is_no_action},
    record::Tag,
    switch,
};

use crate::{
    arguments::Syscall,
    dns, files, halts,
    kernel::{current_credentials, error_in, loaded},
    maps::{MEMBERS, current_tgid, is_on, is_watched, member},
    messages,
    once::checked_once,
    record::{Probe, Record},
    signals, sockets, stages,
};

#[raw_tracepoint(tracepoint = "sys_exit")]
pub fn on_syscall(context: RawTracePointContext) {
    halts::carry_out();
    report(context.arg(0), context.arg(1));
}

/// The table comes first, so that a call which it ignores costs no look-up.
#[inline(always)]
fn report(registers: u64, result: i64) -> Option<()> {
    let syscall = Syscall::ended(registers, result)?;
    // VERIFIER: Linux 6.1 has no room on the stack for a copy.
    // SAFETY: the map is preallocated, so the entry stays readable.
    let member = unsafe { MEMBERS.get(current_tgid()) }?;
    let (shape, operation) = (syscall.shape(), syscall.operation());
    let is_data = matches!(shape, Shape::Data | Shape::Vectors);
    if (is_data && member.speaks_dns == 0) || member.launching != 0 || !is_watched(member) {
        return None;
    }
    let record = Record::begin(Probe::Syscall, member, operation)?;
    record.header().error = error_in(result);
    let is_news = (shape == Shape::Open && !is_on(switch::HOOKS)) || !stages::end_call(record);
    match shape {
        _ if !is_action(record, &syscall) => {}
        Shape::Open if is_news => files::report_open(record, &syscall),
        Shape::Message | Shape::Messages => messages::report_call(record, &syscall, is_news),
        _ => report_rarer(record, registers, result, is_news),
    }
    Some(())
}

/// Also fills in the header.
#[inline(always)]
fn is_action(record: &mut Record, syscall: &Syscall) -> bool {
    let header = record.header();
    // An exec that worked has its own probe.
    let is_exec = header.operation == Operation::FailedExec && header.error == 0;
    // By the time a new thread returns, its maker has reused the memory that held the flags.
    let is_new_thread = syscall.shape() == Shape::Clone && syscall.result == 0;
    if is_no_action(header.error) || is_exec || is_new_thread {
        return false;
    }
    (header.detail, header.follows_link) = (syscall.detail(), loaded(&syscall.call.follows_link));
    let required_bits = loaded(&syscall.call.required_bits);
    required_bits == 0 || header.detail as u32 & required_bits != 0
}

checked_once! {
    /// Also keeps this frame off the stack of the messages' loops.
    pub fn report_rarer(record: &mut Record, registers: u64, result: i64, is_news: bool) {
        if let Some(syscall) = Syscall::ended(registers, result)
            && let Some(member) = member(current_tgid())
        {
            gather(record, &syscall, &member, is_news);
        }
    }
}

/// `is_news` is false where a probe that ran during the call has reported what it was aimed at.
#[inline(always)]
fn gather(record: &mut Record, syscall: &Syscall, member: &Member, is_news: bool) {
    match syscall.shape() {
        Shape::Names if is_news => files::report_names(record, syscall),
        Shape::Ignored
        | Shape::Packed
        | Shape::Open
        | Shape::Names
        | Shape::Message
        | Shape::Messages => {}
        Shape::Plain | Shape::Clone => record.submit(),
        Shape::Address => {
            if is_news {
                sockets::report_address(record, syscall);
            }
            dns::follow_address(record, syscall);
        }
        Shape::Data | Shape::Vectors => dns::report_data(record, syscall),
        Shape::Process => signals::report_reach(record, syscall, member),
        Shape::Trace => signals::report_trace(record, syscall, member),
        Shape::Signal => signals::report_signal(record, syscall, member),
        Shape::Credentials => {
            record.push(Tag::Credentials, current_credentials());
            record.submit();
        }
    }
}
