//! Noticing that a process prints something: how a secret that it has read can reach the model.
//!
//! Only the file is reported, never the bytes, and only once: until the process writes to another
//! file, runs another program, or opens something that may be sensitive.

use aya_ebpf::{macros::map, maps::LruHashMap};
use sensor_common::{
    call::Operation,
    field::Field,
    record::{Tag, Urgency},
};

use crate::{
    kernel::{file_info, open_file},
    maps::actor,
    record::{Probe, Record},
};

/// Less is a count or an "ok", and too short for a secret.
const REPORTED_BYTES: u64 = 16;

#[repr(C)]
#[derive(Clone, Copy)]
struct Written {
    inode: u64,
    bytes: u64,
}

/// By a process's start time and id: what has gone to its descriptors 1 and 2.
#[map]
static OUTPUTS: LruHashMap<[u64; 2], [Written; 2]> = LruHashMap::with_max_entries(4096, 0);

/// Makes the process's next output a new one.
#[inline(always)]
pub fn reset(record: &mut Record) {
    let key = [record.header().start, record.header().pid.into()];
    // SAFETY: the map is preallocated, so the entry stays writable.
    if let Some(written) = OUTPUTS.get_ptr_mut(key).and_then(|written| unsafe { written.as_mut() })
    {
        (written[0].bytes, written[1].bytes) = (0, 0);
    }
}

/// VERIFIER: exported, so that it is checked once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_output(descriptor: u64, bytes: u64) -> i32 {
    count(descriptor as u32, bytes);
    0
}

#[inline(always)]
fn count(descriptor: u32, bytes: u64) -> Option<()> {
    let (member, file) = (actor()?, open_file(descriptor));
    let key = [member.start, member.pid.into()];
    if OUTPUTS.get_ptr_mut(key).is_none() {
        OUTPUTS.insert(key, [Written { inode: 0, bytes: 0 }; 2], 0).ok()?;
    }
    // SAFETY: as in `reset`. Threads that race here can only cause a second report.
    let both = unsafe { &mut *OUTPUTS.get_ptr_mut(key)? };
    let written = if descriptor == 1 { &mut both[0] } else { &mut both[1] };
    let inode = file.follow(Field::FileInode).get(Field::InodeNumber);
    let before = if written.inode == inode { written.bytes } else { 0 };
    *written = Written { inode, bytes: before.wrapping_add(bytes) };
    if before < REPORTED_BYTES && written.bytes >= REPORTED_BYTES {
        let record = Record::begin(Probe::Syscall, &member, Operation::Output)?;
        record.header().urgency = Urgency::Bulk;
        record.push(Tag::File, file_info(file));
        record.submit();
    }
    Some(())
}
