//! Which syscall a thread is in, and its arguments, in any of the ways to make one.

use aya_ebpf::helpers::generated;
use sensor_common::{
    call::{
        ABSENT, ARGUMENT_COUNT, CALL_COUNT, Call, FIRST_32_BIT_CALL, FIRST_SOCKET_CALL,
        NUMBER_LIMIT, NUMBER_REGISTER, Operation, RESULT_REGISTER, RegisterOffsets, Shape,
    },
    field::Field,
};

use crate::{
    kernel::{Typed, can_cast, loaded, read_kernel, read_user},
    paths::AT_FDCWD,
};

#[unsafe(no_mangle)]
static CALLS: [Call; CALL_COUNT] = [Call::IGNORED; CALL_COUNT];

#[unsafe(no_mangle)]
static REGISTER_OFFSETS: RegisterOffsets = [0; 14];

/// Set in `thread_info.status` during a 32-bit call, whose numbers mean something else.
const STATUS_32_BIT_CALL: u32 = 0x2;
/// The x32 ABI adds this to the 64-bit numbers.
const X32_BIT: u32 = 0x4000_0000;
/// What the result's register holds while a call runs: `-ENOSYS`.
const NO_RESULT_YET: i64 = -38;

/// How many bytes a pointer has in the current call.
#[inline(always)]
pub fn word_size() -> u64 {
    word_size_of(Typed::current_task())
}

#[inline(always)]
fn word_size_of(task: Typed) -> u64 {
    let status: u32 = task.get(Field::TaskStatus);
    if status & STATUS_32_BIT_CALL == 0 { 8 } else { 4 }
}

pub struct Syscall {
    pub call: &'static Call,
    pub registers: u64,
    /// For `socketcall`, where its arguments lie in the process's memory.
    packed: u64,
    pub word: u64,
    pub result: i64,
}

impl Syscall {
    /// None where the table ignores the call.
    #[inline(always)]
    pub fn ended(task: Typed, registers: u64, result: i64) -> Option<Self> {
        let number = match can_cast() {
            true => register(registers, NUMBER_REGISTER),
            false => own_register(task, NUMBER_REGISTER),
        };
        // The kernel ignores the upper half of the number, so that half must hide nothing here.
        let number = (number as u32 & !X32_BIT) as usize;
        if number >= NUMBER_LIMIT {
            return None;
        }
        let word = word_size_of(task);
        let call = row(if word == 8 { number } else { FIRST_32_BIT_CALL + number })?;
        let mut syscall = Self { call, registers, packed: 0, word, result };
        if syscall.shape() == Shape::Packed {
            syscall.call = row(FIRST_SOCKET_CALL + syscall.at(0) as usize)?;
            syscall.packed = syscall.at(1);
        }
        (syscall.shape() != Shape::Ignored).then_some(syscall)
    }

    /// The call that the current thread is making. io_uring's work is done outside any, while the
    /// registers still name the last one.
    #[inline(always)]
    pub fn running() -> Option<Self> {
        if own_register(Typed::current_task(), RESULT_REGISTER) as i64 != NO_RESULT_YET {
            return None;
        }
        // SAFETY: the first helper returns the task that the second one asks for.
        let registers =
            unsafe { generated::bpf_task_pt_regs(generated::bpf_get_current_task_btf()) } as u64;
        // VERIFIER: the helper's pointer is typed, and allows no sum with an unknown offset.
        let registers = read_kernel(&raw const registers as u64);
        Self::ended(Typed::current_task(), registers, 0)
    }

    #[inline(always)]
    pub fn shape(&self) -> Shape {
        loaded(&self.call.shape)
    }

    #[inline(always)]
    pub fn operation(&self) -> Operation {
        loaded(&self.call.operation)
    }

    #[inline(always)]
    pub fn has_argument(&self, role: usize) -> bool {
        loaded(&self.call.arguments[role]) != ABSENT
    }

    /// The argument in this place of the call's shape, or zero where it has none.
    #[inline(always)]
    pub fn argument(&self, role: usize) -> u64 {
        self.at(loaded(&self.call.arguments[role]).into())
    }

    #[inline(always)]
    pub fn folder(&self, role: usize) -> i32 {
        if self.has_argument(role) { self.argument(role) as i32 } else { AT_FDCWD }
    }

    #[inline(always)]
    pub fn detail(&self) -> u64 {
        let detail = self.at(loaded(&self.call.detail).into());
        if loaded(&self.call.detail_is_pointer) { read_user::<u32>(detail).into() } else { detail }
    }

    #[inline(never)]
    fn at(&self, position: usize) -> u64 {
        if position >= ARGUMENT_COUNT {
            0
        } else if self.word == 8 {
            register(self.registers, position)
        } else if self.packed == 0 {
            // A 64-bit process may leave anything in the upper half.
            (register(self.registers, ARGUMENT_COUNT + position) as u32).into()
        } else {
            read_user::<u32>(self.packed + position as u64 * 4).into()
        }
    }
}

/// VERIFIER: the index is read afresh, so that its check is not optimised into another register.
#[inline(always)]
fn row(index: usize) -> Option<&'static Call> {
    CALLS.get(loaded(&index))
}

/// VERIFIER: the position must be known as this is compiled.
#[inline(always)]
fn own_register(task: Typed, position: usize) -> u64 {
    task.registers().read(loaded(&REGISTER_OFFSETS[position]).into())
}

#[inline(always)]
fn register(registers: u64, position: usize) -> u64 {
    match REGISTER_OFFSETS.get(position) {
        Some(offset) => read_kernel(registers + u64::from(loaded(offset))),
        None => 0,
    }
}
