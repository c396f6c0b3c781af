//! The syscall probe. It runs at exit, where the outcome and any new descriptor are known, and
//! where the kernel has already paged in the names that it read.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use sensor_common::{
    call::{ABSENT, CALL_COUNT, Call, NUMBER_REGISTER, Operation, RegisterOffsets, Shape},
    field::Field,
    record::Tag,
};

use crate::{
    files,
    kernel::{Object, current_credentials, loaded, read_kernel, read_user},
    maps::{current_tgid, is_watched, member},
    paths::AT_FDCWD,
    record::{Probe, Record},
    signals, sockets,
};

#[unsafe(no_mangle)]
static CALLS: [Call; CALL_COUNT] = [Call::IGNORED; CALL_COUNT];

#[unsafe(no_mangle)]
static REGISTER_OFFSETS: RegisterOffsets = [0; 7];

/// Set in `thread_info.status` during a 32-bit call, whose numbers mean something else.
const STATUS_32_BIT_CALL: u32 = 0x2;

/// Errors which say that the call named nothing, or changed nothing: ENOENT, ESRCH, EBADF, EFAULT,
/// EEXIST, ENOTDIR, EISDIR, EINVAL, ENAMETOOLONG, ENOSYS and ELOOP.
const ERRORS_OF_NO_ACTION: u64 = 1 << 2
    | 1 << 3
    | 1 << 9
    | 1 << 14
    | 1 << 17
    | 1 << 20
    | 1 << 21
    | 1 << 22
    | 1 << 36
    | 1 << 38
    | 1 << 40;

/// A syscall that has just ended.
pub struct Syscall {
    registers: u64,
    positions: [u8; 4],
    pub result: i64,
}

impl Syscall {
    #[inline(always)]
    pub fn has_argument(&self, role: usize) -> bool {
        self.positions[role] != ABSENT
    }

    /// The argument in this place of the call's shape, or zero where it has none.
    #[inline(always)]
    pub fn argument(&self, role: usize) -> u64 {
        register(self.registers, self.positions[role].into())
    }

    #[inline(always)]
    pub fn folder(&self, role: usize) -> i32 {
        if self.has_argument(role) { self.argument(role) as i32 } else { AT_FDCWD }
    }
}

#[inline(never)]
pub fn register(registers: u64, position: usize) -> u64 {
    match REGISTER_OFFSETS.get(position) {
        Some(offset) => read_kernel(registers + u64::from(loaded(offset))),
        None => 0,
    }
}

#[inline(always)]
pub fn call_in(registers: u64) -> Option<&'static Call> {
    // The kernel ignores the upper half of the number, so that half must hide nothing here.
    CALLS.get(register(registers, NUMBER_REGISTER) as u32 as usize)
}

#[raw_tracepoint(tracepoint = "sys_exit")]
pub fn on_syscall(context: RawTracePointContext) {
    report(context.arg(0), context.arg(1));
}

#[inline(always)]
fn report(registers: u64, result: i64) -> Option<()> {
    let member = member(current_tgid())?;
    let call = call_in(registers)?;
    let shape = loaded(&call.shape);
    if shape == Shape::Ignored || member.launching != 0 || !is_watched(&member) {
        return None;
    }
    // By the time a new thread returns, its maker has reused the memory that held the flags.
    if shape == Shape::Clone && result == 0 {
        return None;
    }
    let error = if (-4095..0).contains(&result) { result.unsigned_abs() } else { 0 };
    if error < 64 && ERRORS_OF_NO_ACTION >> error & 1 != 0 {
        return None;
    }
    if Object::current_task().get::<u32>(Field::TaskStatus) & STATUS_32_BIT_CALL != 0 {
        return None;
    }
    let operation = loaded(&call.operation);
    // An exec that worked has its own probe.
    if operation == Operation::FailedExec && error == 0 {
        return None;
    }
    let mut detail = register(registers, loaded(&call.detail).into());
    if loaded(&call.detail_is_pointer) {
        detail = read_user::<u32>(detail).into();
    }
    let required_bits = loaded(&call.required_bits);
    if required_bits != 0 && detail as u32 & required_bits == 0 {
        return None;
    }

    let record = Record::begin(Probe::Syscall, &member, operation)?;
    let header = record.header();
    header.detail = detail;
    header.error = error.min(255) as u8;
    header.follows_link = loaded(&call.follows_link);
    let syscall = Syscall { registers, positions: loaded(&call.arguments), result };
    match shape {
        Shape::Ignored => {}
        Shape::Plain | Shape::Clone => record.submit(),
        Shape::Open => files::report_open(record, &syscall, &member),
        Shape::Names => files::report_names(record, &syscall),
        Shape::Address => sockets::report_address(record, &syscall),
        Shape::Message => sockets::report_messages(record, &syscall, 1),
        Shape::Messages => sockets::report_messages(record, &syscall, result),
        Shape::Process => signals::report_target(record, &syscall, &member),
        Shape::Trace => signals::report_trace(record, &syscall, &member),
        Shape::Signal => signals::report_signal(record, &syscall, &member),
        Shape::Credentials => {
            record.push(Tag::Credentials, current_credentials());
            record.submit();
        }
    }
    Some(())
}
