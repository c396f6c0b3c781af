//! Operations on files.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use sensor_common::record::{ACCESS_READ, ACCESS_WRITE, Tag};

use crate::{
    kernel::{file_info, open_file},
    maps::{IDENTIFIED, SENSITIVE_INODES},
    paths::{push_file_path, push_user_name},
    record::Record,
    syscalls::Syscall,
};

/// An open that succeeded is reported by the file behind its descriptor, not by its name.
#[inline(always)]
pub fn report_open(record: &mut Record, syscall: &Syscall) {
    if syscall.result < 0 {
        push_user_name(record, syscall.folder(0), syscall.argument(1));
        return record.submit();
    }
    let file = open_file(syscall.result as u32);
    let info = file_info(file);
    // `O_PATH` gives no access. A file that another thread has closed already is still reported.
    if info.access & (ACCESS_READ | ACCESS_WRITE) == 0 && !file.is_null() {
        return;
    }
    record.urgent = SENSITIVE_INODES.get_ptr(info.inode).is_some();
    if file.is_null() {
        record.urgent = true;
        push_user_name(record, syscall.folder(0), syscall.argument(1));
    } else {
        record.push(Tag::File, info);
        push_file_path(record, file);
    }
    record.submit();
}

/// These calls return no descriptor, so only their names are known.
#[inline(always)]
pub fn report_names(record: &mut Record, syscall: &Syscall) {
    push_user_name(record, syscall.folder(0), syscall.argument(1));
    if syscall.has_argument(3) {
        push_user_name(record, syscall.folder(2), syscall.argument(3));
    }
    record.submit();
}

/// Tells userspace which file one of its own descriptors is, exactly as the probes would name it.
///
/// `stat` gives no generation, and on btrfs and overlayfs another device. This program is never
/// attached: userspace runs it with `BPF_PROG_TEST_RUN`.
#[raw_tracepoint]
pub fn identify_file(context: RawTracePointContext) {
    let descriptor: u64 = context.arg(0);
    // The index is within the array, so this cannot fail.
    let _ = IDENTIFIED.set(0, file_info(open_file(descriptor as u32)), 0);
}
