//! Assembling a record in per-CPU memory, and sending it.

use core::{ffi::c_void, ptr, slice};

use aya_ebpf::{
    bindings::BPF_RB_NO_WAKEUP,
    helpers::generated,
    macros::map,
    maps::{PerCpuArray, RingBuf},
};
use sensor_common::{
    Member, NAME_PREFIX_LEN,
    call::Operation,
    record::{ALIGNMENT, ARGUMENTS_LIMIT, Header, PART_CUT, PartHeader, Tag, Urgency},
};

use crate::{
    kernel::{Object, loaded},
    maps::{BULK, PRIORITY, count_loss},
};

/// VERIFIER: every write starts at an offset masked with this, and is at most `ARGUMENTS_LIMIT`
/// long. Three parts of a path's size end below the mask, and no record has more than four.
const OFFSET_MASK: usize = 0x3fff;
const CAPACITY: usize = OFFSET_MASK + 1 + ARGUMENTS_LIMIT + 64;

/// Bulk records wake the reader only once this much is waiting. It also wakes by itself.
const WAKE_AT_BYTES: u64 = 128 * 1024;
const QUERY_WAITING_BYTES: u64 = 0;
const QUERY_SIZE: u64 = 1;

#[repr(C)]
pub struct Record {
    /// Where the next byte goes.
    end: usize,
    /// Where the header of the part that is being written lies.
    part: usize,
    /// The position of a path walk.
    pub dentry: Object,
    pub mount: Object,
    pub part_flags: u8,
    /// Non-zero until a walk meets a name that may be an agent's.
    pub seeks_candidate: u8,
    reserved: [u8; 6],
    bytes: [u8; CAPACITY],
}

/// Each probe has its own memory, since one can interrupt another on the same CPU.
#[derive(Clone, Copy)]
pub enum Probe {
    Fork,
    Exec,
    Exit,
    Signal,
    Syscall,
}

#[map]
static SCRATCH: PerCpuArray<Record> = PerCpuArray::with_max_entries(Probe::Syscall as u32 + 1, 0);

/// Where the bytes of a part come from.
#[derive(Clone, Copy)]
pub enum Memory {
    Kernel,
    User,
}

impl Record {
    #[inline(always)]
    pub fn begin(probe: Probe, member: &Member, operation: Operation) -> Option<&'static mut Self> {
        // SAFETY: the kernel runs one instance of a probe at a time on each CPU, and each probe
        // begins one record at a time in a slot of its own.
        let record = unsafe { &mut *SCRATCH.get_ptr_mut(probe as u32)? };
        *record.header() = Header {
            // SAFETY: the helper takes no argument and cannot fail.
            time: unsafe { generated::bpf_ktime_get_boot_ns() },
            start: member.start,
            detail: 0,
            session: member.session,
            pid: member.pid,
            ppid: member.ppid,
            error: 0,
            urgency: Urgency::Vital,
            operation,
            follows_link: false,
            reserved: 0,
        };
        record.seeks_candidate = 0;
        record.clear_parts();
        Some(record)
    }

    #[inline(always)]
    pub fn header(&mut self) -> &mut Header {
        // SAFETY: `bytes` is aligned to 8 and starts with the header that `begin` wrote.
        unsafe { &mut *self.bytes.as_mut_ptr().cast() }
    }

    #[inline(always)]
    pub fn clear_parts(&mut self) {
        self.end = size_of::<Header>();
    }

    /// VERIFIER: the offset is read afresh and masked just before its use.
    #[inline(always)]
    fn tail(&mut self) -> *mut u8 {
        self.bytes.as_mut_ptr().wrapping_add(loaded(&self.end) & OFFSET_MASK)
    }

    #[inline(always)]
    fn aligned<T>(&mut self, offset: usize) -> *mut T {
        self.bytes.as_mut_ptr().wrapping_add(offset & OFFSET_MASK & !(ALIGNMENT - 1)).cast()
    }

    #[inline(always)]
    pub fn open_part(&mut self) {
        self.part = self.end;
        self.part_flags = 0;
        self.end += size_of::<PartHeader>();
    }

    #[inline(always)]
    pub fn part_length(&self) -> usize {
        loaded(&self.end) - loaded(&self.part) - size_of::<PartHeader>()
    }

    #[inline(always)]
    pub fn close_part(&mut self, tag: Tag, mount_namespace: u32) {
        let length = self.part_length() as u16;
        let header = PartHeader { mount_namespace, length, tag, flags: self.part_flags };
        // SAFETY: the masked offset is aligned, and far enough from the end of `bytes`.
        unsafe { self.aligned::<PartHeader>(loaded(&self.part)).write(header) };
        self.end = (self.end + ALIGNMENT - 1) & !(ALIGNMENT - 1);
    }

    #[inline(always)]
    pub fn push<T: Copy>(&mut self, tag: Tag, value: T) {
        self.open_part();
        // SAFETY: as in `close_part`; no pushed type is longer than the slack in `CAPACITY`.
        unsafe { self.aligned::<T>(loaded(&self.end)).write(value) };
        self.end += size_of::<T>();
        self.close_part(tag, 0);
    }

    /// Appends a string with its NUL, `LIMIT` bytes at most. Returns how it starts, zero-padded.
    #[inline(always)]
    pub fn append_string<const LIMIT: u32>(
        &mut self,
        memory: Memory,
        address: u64,
    ) -> [u8; NAME_PREFIX_LEN] {
        const { assert!(LIMIT as usize <= ARGUMENTS_LIMIT) };
        let (tail, source) = (self.tail(), address as *const c_void);
        let prefix = tail.cast::<[u8; NAME_PREFIX_LEN]>();
        // SAFETY: `LIMIT` bytes fit behind any masked offset, and the helpers check the source.
        let (length, prefix) = unsafe {
            prefix.write([0; NAME_PREFIX_LEN]);
            let length = match memory {
                Memory::Kernel => generated::bpf_probe_read_kernel_str(tail.cast(), LIMIT, source),
                Memory::User => generated::bpf_probe_read_user_str(tail.cast(), LIMIT, source),
            };
            (length, prefix.read())
        };
        if length > 0 {
            self.end += length as usize;
        } else {
            self.part_flags |= PART_CUT;
        }
        prefix
    }

    /// Adds a part that holds `length` bytes of user memory, cut at `LIMIT`.
    #[inline(always)]
    pub fn push_user_bytes<const LIMIT: usize>(&mut self, tag: Tag, address: u64, length: u64) {
        const { assert!(LIMIT.is_power_of_two() && LIMIT <= ARGUMENTS_LIMIT) };
        self.open_part();
        let mut length = length as usize;
        if length >= LIMIT {
            length = LIMIT - 1;
            self.part_flags = PART_CUT;
        }
        // VERIFIER: Linux 6.1 loses the bound above, so mask just before the call.
        let length = loaded(&length) & (LIMIT - 1);
        // SAFETY: `LIMIT` bytes fit behind any masked offset, and the helper checks the source.
        let failed = unsafe {
            let source = address as *const c_void;
            generated::bpf_probe_read_user(self.tail().cast(), length as u32, source) != 0
        };
        if failed {
            self.part_flags = PART_CUT;
        } else {
            self.end += length;
        }
        self.close_part(tag, 0);
    }

    #[inline(never)]
    pub fn submit(&mut self) {
        // Half of the priority ring is kept for vital records.
        let has_priority = match self.header().urgency {
            Urgency::Bulk => false,
            Urgency::Suspect => {
                PRIORITY.query(QUERY_WAITING_BYTES) < PRIORITY.query(QUERY_SIZE) / 2
            }
            Urgency::Vital => true,
        };
        let sent = if has_priority {
            self.send(&PRIORITY, 0)
        } else if BULK.query(QUERY_WAITING_BYTES) < WAKE_AT_BYTES {
            self.send(&BULK, BPF_RB_NO_WAKEUP.into())
        } else {
            self.send(&BULK, aya_ebpf::bindings::BPF_RB_FORCE_WAKEUP.into())
        };
        if !sent {
            count_loss(self.header().session);
        }
    }

    #[inline(always)]
    fn send(&self, ring: &RingBuf, flags: u64) -> bool {
        let length = loaded(&self.end);
        if length > CAPACITY {
            return false;
        }
        // SAFETY: `length` was checked against the size of `bytes`.
        let bytes =
            unsafe { slice::from_raw_parts(ptr::from_ref(&self.bytes).cast::<u8>(), length) };
        ring.output::<[u8]>(bytes, flags).is_ok()
    }
}
