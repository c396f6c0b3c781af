//! Operations on files.

use aya_ebpf::{macros::raw_tracepoint, programs::RawTracePointContext};
use sensor_common::{
    field::Field,
    record::{ACCESS_CREATED, ACCESS_READ, ACCESS_WRITE, FileInfo, Tag, Target, Urgency},
    sensitive,
};

use crate::{
    arguments::Syscall,
    guard,
    kernel::{Object, file_info, open_file, pid_number},
    maps::{IDENTIFIED, SENSITIVE_INODES, TOUCHED, current_tgid, member},
    once::checked_once,
    output,
    paths::{push_file_path, push_read_path, push_user_name},
    record::Record,
    repeats, stages,
};

const PROC_SUPER_MAGIC: u32 = 0x9fa0;

/// An open that succeeded is reported by the file behind its descriptor, not by its name.
#[inline(always)]
pub fn report_open(record: &mut Record, syscall: &Syscall) {
    let file = open_file(syscall.result as u32);
    // It failed, or another thread has closed it already.
    if file.is_null() {
        record.header().urgency = Urgency::Suspect;
        push_user_name(record, syscall.folder(0), syscall.argument(1));
        return record.submit();
    }
    report_file(record, file);
}

checked_once! {
    pub fn report_file(record: &mut Record, file: Object) {
        let info = file_info(file);
        // `O_PATH` gives no access.
        if info.access & (ACCESS_READ | ACCESS_WRITE) == 0 {
            return stages::withdraw(record);
        }
        let only_reads = info.access & (ACCESS_WRITE | ACCESS_CREATED) == 0;
        if only_reads && repeats::try_count(record, file) {
            return;
        }
        // SAFETY: the map is preallocated, so the entry stays readable.
        let sensitivity = unsafe { SENSITIVE_INODES.get(info.inode) }.copied();
        if sensitivity == Some(sensitive::HOLDS_CONNECTS) {
            guard::note_secret_open(record);
        }
        record.header().urgency =
            if sensitivity.is_some() { urgency_of_sensitive(record, &info) } else { Urgency::Bulk };
        record.push(Tag::File, info);
        if only_reads {
            push_read_path(record, file);
        } else {
            push_file_path(record, file);
        }
        if info.filesystem_magic == PROC_SUPER_MAGIC {
            // The number in the path may be that of another PID namespace.
            let owner =
                file.follow(Field::FileInode).container(Field::ProcInode).follow(Field::ProcPid);
            let level = member(current_tgid()).map_or(0, |opener| opener.pid_level);
            record.push(Tag::Target, Target { pid: pid_number(owner, level), broadcast: 0 });
        }
        if record.header().urgency != Urgency::Bulk {
            output::reset(record);
        }
        repeats::submit(record);
    }
}

#[inline(always)]
fn urgency_of_sensitive(record: &mut Record, info: &FileInfo) -> Urgency {
    let opener_start = record.header().start;
    let writes = u64::from(info.access & ACCESS_WRITE);
    let touch = [opener_start, info.inode.number, u64::from(info.inode.device) << 32 | writes];
    if TOUCHED.get_ptr(touch).is_some() {
        return Urgency::Suspect;
    }
    // Where this fails, the next open is taken for a first one too.
    let _ = TOUCHED.insert(touch, 1, 0);
    Urgency::Vital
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
