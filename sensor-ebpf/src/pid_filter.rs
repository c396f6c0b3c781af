//! A byte for each process id, so that the calls of unwatched processes cost no look-up in a hash.
//!
//! It may let through a process that is no member, and never holds back one that is.

use aya_ebpf::{macros::map, maps::Array};

/// `PID_MAX_LIMIT`, in rows.
const ROW_COUNT: u32 = 1024;
const ROW_LENGTH: usize = 4096;

/// Which of a process's calls may have to be reported.
pub mod calls {
    pub const NONE: u8 = 0;
    /// All but reads and writes.
    pub const MOST: u8 = 1;
    pub const ALL: u8 = 2;
}

#[map]
static PID_FILTER: Array<[u8; ROW_LENGTH]> = Array::with_max_entries(ROW_COUNT, 0);

#[inline(always)]
fn place(tgid: u32) -> Option<*mut u8> {
    let row = PID_FILTER.get_ptr_mut(tgid / ROW_LENGTH as u32)?;
    Some(row.cast::<u8>().wrapping_add(tgid as usize % ROW_LENGTH))
}

#[inline(always)]
pub fn passes(tgid: u32) -> u8 {
    // SAFETY: the place is within a row, and an array's entries are never freed.
    place(tgid).map_or(calls::ALL, |place| unsafe { *place })
}

/// Only a process that has ended may be set to `NONE`: userspace can adopt any other at any time.
#[inline(always)]
pub fn set(tgid: u32, calls: u8) {
    if let Some(place) = place(tgid) {
        // SAFETY: as in `passes`.
        unsafe { *place = calls };
    }
}
