//! Operations that one probe sees begin, with the kernel's own view, and another sees end.

use aya_ebpf::{helpers::bpf_get_current_pid_tgid, macros::map, maps::LruHashMap};
use sensor_common::{
    call::{ENOENT, Operation, Shape},
    record::Stage,
};

use crate::{arguments::Syscall, kernel::Object, record::Record};

/// The threads whose running call has been reported, each with that call's operation. Without an
/// entry the syscall probe reports the call itself, so a hook that does not run hides nothing.
#[map]
static WITNESSED: LruHashMap<u32, u8> = LruHashMap::with_max_entries(8192, 0);

/// No thread's id has this bit.
const REQUEST_BIT: u32 = 1 << 31;

#[inline(always)]
fn thread() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

/// Notes that the record stands for the running call, where that has one of these shapes. Returns
/// whether it does. If not, as in io_uring, no outcome will follow.
#[inline(always)]
pub fn witness(record: &mut Record, shapes: impl FnOnce(Shape) -> bool) -> bool {
    let is_noted = |syscall: Syscall| {
        shapes(syscall.shape()) && WITNESSED.insert(thread(), syscall.operation() as u8, 0).is_ok()
    };
    let is_in_call = Syscall::running().is_some_and(is_noted);
    let header = record.header();
    // An open's hook knows the outcome already.
    if is_in_call && header.operation != Operation::Open {
        (header.stage, header.token) = (Stage::Begun, thread());
    }
    is_in_call
}

/// Sends the outcome of a call that has been witnessed. Returns whether it was.
#[inline(always)]
pub fn end_call(record: &mut Record) -> bool {
    // SAFETY: the map is preallocated, so the entry stays readable, and it is copied at once.
    let Some(witnessed) = unsafe { WITNESSED.get(thread()) }.copied() else { return false };
    // Only this thread removes it.
    let _ = WITNESSED.remove(thread());
    let operation = record.header().operation;
    if witnessed == operation as u8 && !matches!(operation, Operation::Open | Operation::Create) {
        (record.header().stage, record.header().token) = (Stage::Ended, thread());
        record.submit();
        record.header().stage = Stage::Whole;
    }
    witnessed == operation as u8
}

#[inline(always)]
pub fn of_request(record: &mut Record, request: Object, stage: Stage) {
    // Requests are aligned to cache lines.
    (record.header().stage, record.header().token) = (stage, (request.0 >> 6) as u32 | REQUEST_BIT);
}

/// Where the record ends an operation, says that this was no action after all.
#[inline(always)]
pub fn withdraw(record: &mut Record) {
    if record.header().stage == Stage::Ended {
        record.header().error = ENOENT;
        record.submit();
    }
}
