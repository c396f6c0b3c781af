//! Assembling a record in per-CPU memory, and sending it.

use core::{ffi::c_void, ops::Range, ptr, slice};

use aya_ebpf::{
    bindings::{BPF_NOEXIST, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::generated,
    macros::map,
    maps::{HashMap, PerCpuArray, RingBuf},
};
use sensor_common::{
    Member, NAME_PREFIX_LEN,
    call::Operation,
    record::{
        ALIGNMENT, ARGUMENTS_LIMIT, Header, PART_CUT, PartHeader, Source, Stage, Tag, Urgency,
    },
    switch,
};

use crate::{
    kernel::{Memory, Object, loaded, read_kernel},
    maps::{BULK, PRIORITY, count_loss, is_on, moves, note_move},
    messages::{Batch, Control},
    repeats::Streak,
    shares::{QUERY_SIZE, QUERY_WAITING_BYTES, may_send},
    support::{Handle, handle_of, record_of},
};

/// VERIFIER: every write starts at an offset masked with this, and is at most `ARGUMENTS_LIMIT`
/// long. Three parts of a path's size end below the mask, and no record has more than four.
const OFFSET_MASK: usize = 0x3fff;
const CAPACITY: usize = OFFSET_MASK + 1 + ARGUMENTS_LIMIT + 64;

/// Bulk records wake the reader only once this much is waiting, unless it dozes. It also wakes by itself.
const WAKE_AT_BYTES: u64 = 128 * 1024;
/// A CPU asks how much that is only each time it has sent this much.
const ASK_AT_BYTES: u32 = 8 * 1024;

/// A folder's path is reused for so long. No dentry or mount is freed and made anew that soon, since
/// each waits for an RCU grace period first.
const FOLDER_NANOSECONDS: u64 = 1_000_000;
const FOLDER_MASK: usize = 0x1ff;

/// The last folder in which a file was read on this CPU, with its path.
#[repr(C)]
struct Folder {
    dentry: Object,
    mount: Object,
    /// Until when the path holds.
    expires: u64,
    length: usize,
    /// Non-zero where a name on the path may be sensitive.
    is_suspect: u32,
    /// `moves` as the walk began.
    moves: u32,
    path: [u8; FOLDER_MASK + 1],
}

#[repr(C)]
pub struct Record {
    /// Where the next byte goes.
    end: usize,
    /// Where the header of the part that is being written lies.
    part: usize,
    /// The position of a path walk.
    pub dentry: Object,
    pub mount: Object,
    /// The position of a search through descriptors. VERIFIER: on the stack, it would follow each value.
    pub cursor: u64,
    /// The same for a walk through messages.
    pub batch: Batch,
    pub control: Control,
    pub slot: u64,
    pub part_flags: u8,
    /// Non-zero until a walk meets a name that may be an agent's.
    pub seeks_candidate: u8,
    /// Non-zero where the bulk ring was half full when it was last asked. That is well before its
    /// reserve, since each CPU asks only now and then.
    is_bulk_short: u8,
    reserved: u8,
    /// What has gone to the bulk ring from here, since that was last asked how full it is.
    unasked: u32,
    folder: Folder,
    pub streak: Streak,
    bytes: [u8; CAPACITY],
}

/// Each tracepoint has its own memory, since one can interrupt another on the same CPU.
#[derive(Clone, Copy)]
pub enum Probe {
    Fork,
    Exec,
    Exit,
    Signal,
    Syscall,
    Handshake,
    Submission,
    Completion,
}

/// A hook can be preempted and entered again on the same CPU, so hooks claim one of these slots.
const HOOK_SLOTS: Range<u32> = Probe::Completion as u32 + 1..Probe::Completion as u32 + 5;

#[map]
static SCRATCH: PerCpuArray<Record> = PerCpuArray::with_max_entries(HOOK_SLOTS.end, 0);

/// The hooks' slots that are in use: a CPU, then a slot.
#[map]
static CLAIMS: HashMap<[u32; 2], u8> = HashMap::with_max_entries(4096, 0);

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no argument and cannot fail.
    unsafe { generated::bpf_ktime_get_boot_ns() }
}

impl Record {
    #[inline(always)]
    pub fn begin(probe: Probe, member: &Member, operation: Operation) -> Option<&'static mut Self> {
        Self::begin_in(probe as u32, member, operation)
    }

    /// Lends a hook a record for the length of `report`.
    #[inline(always)]
    pub fn lend(member: &Member, operation: Operation, report: impl FnOnce(&mut Self)) {
        // SAFETY: the helper cannot fail, and a hook stays on its CPU.
        let cpu = unsafe { generated::bpf_get_smp_processor_id() };
        let is_claimed = |slot: &u32| CLAIMS.insert([cpu, *slot], 1, BPF_NOEXIST.into()).is_ok();
        let Some(slot) = HOOK_SLOTS.into_iter().find(is_claimed) else {
            return count_loss(member.session);
        };
        // VERIFIER: with the slot unknown, it checks what follows once.
        if let Some(record) = Self::begin_in(read_kernel(&raw const slot as u64), member, operation)
        {
            record.header().source = Source::Kernel;
            report(record);
        }
        // It was inserted just now.
        let _ = CLAIMS.remove([cpu, slot]);
    }

    /// This CPU's.
    #[inline(always)]
    pub fn in_slot(slot: u32) -> Option<*mut Self> {
        SCRATCH.get_ptr_mut(slot)
    }

    #[inline(always)]
    fn begin_in(slot: u32, member: &Member, operation: Operation) -> Option<&'static mut Self> {
        // SAFETY: the kernel runs one instance of a tracepoint's probe at a time on each CPU, and
        // each begins one record at a time in a slot of its own. A hook has claimed its slot.
        let record = unsafe { &mut *Self::in_slot(slot)? };
        *record.header() = Header {
            time: now(),
            start: member.start,
            detail: 0,
            session: member.session,
            pid: member.pid,
            ppid: member.ppid,
            error: 0,
            urgency: Urgency::Vital,
            operation,
            follows_link: false,
            token: 0,
            stage: Stage::Whole,
            source: Source::Call,
            repeats: 0,
            may_repeat: false,
            reserved: [0; 3],
        };
        record.streak.has_count = member.repeats.into();
        (record.seeks_candidate, record.slot) = (0, slot.into());
        record.clear_parts();
        Some(record)
    }

    /// Goes on to another record about the same process, after one has been sent.
    #[inline(always)]
    pub fn begin_again(&mut self, operation: Operation) {
        let header = self.header();
        (header.time, header.operation, header.urgency) = (now(), operation, Urgency::Vital);
        (header.detail, header.error, header.stage) = (0, 0, Stage::Whole);
        self.clear_parts();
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

    /// Ends a walk with the path of the folder that it has reached, where that is known. Returns
    /// whether it was.
    #[inline(always)]
    pub fn append_known_folder(&mut self) -> bool {
        let is_same = self.folder.dentry == self.dentry && self.folder.mount == self.mount;
        if !is_same || self.folder.moves != moves() || self.header().time >= self.folder.expires {
            return false;
        }
        let length = loaded(&self.folder.length) & FOLDER_MASK;
        // SAFETY: the masked length fits both the folder's path and what lies behind any masked offset.
        unsafe {
            generated::bpf_probe_read_kernel(
                self.tail().cast(),
                length as u32,
                self.folder.path.as_ptr().cast(),
            )
        };
        (self.end, self.part_flags) = (self.end + length, 0);
        if self.folder.is_suspect != 0 && self.header().urgency == Urgency::Bulk {
            self.header().urgency = Urgency::Suspect;
        }
        true
    }

    /// Notes the folder that a walk has reached, and where its path will start.
    #[inline(always)]
    pub fn enter_folder(&mut self) {
        let folder = &mut self.folder;
        folder.moves = moves();
        (folder.dentry, folder.mount, folder.expires, folder.length) =
            (self.dentry, self.mount, 0, self.end);
    }

    /// Keeps that path, once the walk has ended.
    #[inline(always)]
    pub fn keep_folder(&mut self) {
        let start = self.folder.length;
        self.folder.length = self.end - start;
        if self.part_flags != 0 || self.folder.length > FOLDER_MASK {
            return;
        }
        let length = loaded(&self.folder.length) & FOLDER_MASK;
        // SAFETY: the masked length fits the folder's path, and the helper checks the source.
        unsafe {
            let source = self.aligned::<u8>(0).wrapping_add(start & OFFSET_MASK);
            generated::bpf_probe_read_kernel(
                self.folder.path.as_mut_ptr().cast(),
                length as u32,
                source.cast(),
            );
        }
        self.folder.is_suspect = (self.header().urgency != Urgency::Bulk).into();
        self.folder.expires = self.header().time + FOLDER_NANOSECONDS;
    }

    /// Adds a part that holds `length` bytes, cut at `LIMIT`.
    #[inline(always)]
    pub fn push_bytes<const LIMIT: usize>(
        &mut self,
        tag: Tag,
        memory: Memory,
        address: u64,
        length: u64,
    ) {
        const { assert!(LIMIT.is_power_of_two() && LIMIT <= ARGUMENTS_LIMIT) };
        self.open_part();
        let mut length = length as usize;
        if length >= LIMIT {
            length = LIMIT - 1;
            self.part_flags = PART_CUT;
        }
        // VERIFIER: Linux 6.1 loses the bound above, so mask just before the call.
        let length = loaded(&length) & (LIMIT - 1);
        let (tail, size) = (self.tail().cast(), length as u32);
        // SAFETY: `LIMIT` bytes fit behind any masked offset, and the helper checks the source.
        let failed = unsafe {
            let source = address as *const c_void;
            match memory {
                Memory::Kernel => generated::bpf_probe_read_kernel(tail, size, source) != 0,
                Memory::User => generated::bpf_probe_read_user(tail, size, source) != 0,
            }
        };
        if failed {
            self.part_flags = PART_CUT;
        } else {
            self.end += length;
        }
        self.close_part(tag, 0);
    }

    #[inline(always)]
    pub fn length(&self) -> usize {
        self.end
    }

    #[inline(always)]
    pub fn submit(&mut self) {
        self.try_submit();
    }

    /// Returns whether there was room. A loss is counted.
    #[inline(always)]
    pub fn try_submit(&mut self) -> bool {
        /// VERIFIER: exported, so that it is checked once.
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn submit_record(handle: Handle) -> i32 {
            // SAFETY: the only caller passes a reference that it does not use meanwhile.
            unsafe { record_of(handle).as_mut() }.is_some_and(Record::send_on_its_ring).into()
        }
        submit_record(handle_of(self)) != 0
    }

    #[inline(always)]
    fn send_on_its_ring(&mut self) -> bool {
        if matches!(
            self.header().operation,
            Operation::Rename | Operation::Mount | Operation::Unmount | Operation::Chroot
        ) {
            note_move(self.header().time);
        }
        // Half of the priority ring is kept for vital records.
        let has_priority = match self.header().urgency {
            Urgency::Bulk => false,
            Urgency::Suspect => {
                PRIORITY.query(QUERY_WAITING_BYTES) < PRIORITY.query(QUERY_SIZE) / 2
            }
            Urgency::Vital => true,
        };
        let (session, length) = (self.header().session, self.end as u64);
        let sent = if has_priority {
            may_send::<0>(&PRIORITY, session, length) && {
                // A wake-up interrupts this CPU, and no fork or exit is worth that.
                let wakes = match self.header().operation {
                    Operation::Fork | Operation::Exit => is_on(switch::DOZING),
                    // Its process may be waiting for the verdict.
                    Operation::Hold => true,
                    _ => {
                        !is_on(switch::GATHERING)
                            || PRIORITY.query(QUERY_WAITING_BYTES) >= PRIORITY.query(QUERY_SIZE) / 4
                    }
                };
                self.send(&PRIORITY, wakes)
            }
        } else {
            let wakes = self.finds_bulk_waiting() || is_on(switch::DOZING);
            (self.is_bulk_short == 0 || may_send::<1>(&BULK, session, length))
                && self.send(&BULK, wakes)
        };
        if !sent {
            count_loss(session);
        }
        sent
    }

    #[inline(always)]
    fn finds_bulk_waiting(&mut self) -> bool {
        self.unasked += self.end as u32;
        if self.unasked < ASK_AT_BYTES {
            return false;
        }
        let waiting = BULK.query(QUERY_WAITING_BYTES);
        (self.unasked, self.is_bulk_short) = (0, (waiting >= BULK.query(QUERY_SIZE) / 2).into());
        waiting >= WAKE_AT_BYTES
    }

    #[inline(always)]
    fn send(&self, ring: &RingBuf, wakes: bool) -> bool {
        let length = loaded(&self.end);
        if length > CAPACITY {
            return false;
        }
        // SAFETY: `length` was checked against the size of `bytes`.
        let bytes =
            unsafe { slice::from_raw_parts(ptr::from_ref(&self.bytes).cast::<u8>(), length) };
        let flags = if wakes { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
        ring.output::<[u8]>(bytes, flags.into()).is_ok()
    }
}
