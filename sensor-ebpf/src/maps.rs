//! The maps. Userspace finds them by these names.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    helpers::bpf_get_current_pid_tgid,
    macros::map,
    maps::{Array, HashMap, LruHashMap, PerCpuHashMap, RingBuf},
};
use sensor_common::{
    Launcher, Member, NAME_PREFIX_LEN,
    record::{FileInfo, Inode},
};

/// Keyed by thread-group id. An entry leaves with the last thread, so a reused id inherits nothing.
#[map]
pub static MEMBERS: HashMap<u32, Member> = HashMap::with_max_entries(32_768, 0);

#[map]
pub static LAUNCHER: Array<Launcher> = Array::with_max_entries(1, 0);

/// Opens of files that are not known to be sensitive. Userspace sets both rings' sizes.
#[map]
pub static BULK: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Everything else, so that a flood of opens costs none of it.
#[map]
pub static PRIORITY: RingBuf = RingBuf::with_byte_size(4096, 0);

/// How many records each session has lost.
#[map]
pub static LOST: PerCpuHashMap<u32, u64> = PerCpuHashMap::with_max_entries(1024, 0);

#[map]
pub static SENSITIVE_NAMES: HashMap<[u8; NAME_PREFIX_LEN], u8> = HashMap::with_max_entries(4096, 0);

#[map]
pub static SENSITIVE_INODES: HashMap<Inode, u8> =
    HashMap::with_max_entries(65_536, BPF_F_NO_PREALLOC);

/// Which process has opened which of those files: its start time, then the file's numbers.
#[map]
pub static TOUCHED: LruHashMap<[u64; 3], u8> = LruHashMap::with_max_entries(8192, 0);

/// Where `identify_file` leaves its answer.
#[map]
pub static IDENTIFIED: Array<FileInfo> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn current_tgid() -> u32 {
    (bpf_get_current_pid_tgid() >> 32) as u32
}

#[inline(always)]
pub fn member(tgid: u32) -> Option<Member> {
    // SAFETY: the map is preallocated, so the entry stays readable, and it is copied at once.
    unsafe { MEMBERS.get(tgid) }.copied()
}

#[inline(always)]
pub fn count_loss(session: u32) {
    if let Some(lost) = LOST.get_ptr_mut(session) {
        // SAFETY: the pointer is to this CPU's own counter.
        unsafe { *lost += 1 };
    }
}
