//! The ways in for the fuzzer: what the guard reads from the memory and arguments of a held call.

use std::sync::LazyLock;

use sensor_common::call::{Call, Operation};

use super::{caller::Caller, commands::Signalling, listener::Notification, programs, sockets};
use crate::{architecture::NATIVE, syscalls};

static CALLS: LazyLock<Vec<Call>> = LazyLock::new(syscalls::table);
/// A word with this in its upper half is a pointer, and has an offset into the input in its lower half.
const POINTER: u64 = 0x5054_5221;

/// The input is the caller's memory. Its first words are the call's number, whether that is a
/// 32-bit call, and its arguments. Returns whether a command or a datagram was found.
pub fn held_call(bytes: &[u8]) -> bool {
    let words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let mut memory: Vec<u64> = words.collect();
    let start = memory.as_ptr().expose_provenance() as u64;
    for word in memory.iter_mut().filter(|word| **word >> 32 == POINTER) {
        *word = start + *word as u32 as u64 % bytes.len() as u64;
    }
    let Some(&[number, is_32_bit, arguments @ ..]) = memory.first_chunk::<8>() else {
        return false;
    };
    let architecture = if is_32_bit == 0 { NATIVE.audit_arch } else { NATIVE.compat_audit_arch };
    let (thread, number) = (std::process::id(), number as u32);
    let notification = Notification { thread, number, architecture, arguments };
    let Some(caller) = Caller::new(&notification, &CALLS) else { return false };
    std::hint::black_box((caller.open_flags(), caller.name(0), caller.name(1)));
    match caller.call.operation {
        Operation::FailedExec => {
            programs::arguments_of(&caller).is_some_and(|all| !all.0.is_empty())
        }
        _ => sockets::messages_of(&caller).is_some_and(|messages| !messages.is_empty()),
    }
}

/// An `execve` and a `sendmmsg`, each with one item.
pub fn sample_calls() -> [Vec<u8>; 2] {
    let word = |index: u64| POINTER << 32 | (index * 8);
    let call = |name, arguments: [u64; 6], rest: &[u64]| {
        let head = [syscalls::places(name).next().unwrap_or_default() as u64, 0];
        [&head[..], &arguments, rest].concat().into_iter().flat_map(u64::to_le_bytes).collect()
    };
    let text = u64::from_le_bytes(*b"/bin/rm\0");
    [
        call("execve", [word(10), word(8), 0, 0, 0, 0], &[word(10), 0, text]),
        call(
            "sendmmsg",
            [3, word(8), 1, 0, 0, 0],
            &[word(18), 8, word(16), 1, 0, 0, 0, 0, word(18), 8, text],
        ),
    ]
}

/// The input is a script's start, and a command line of `kill` or its kin. Returns whether it is either.
pub fn held_command(bytes: &[u8]) -> bool {
    let line = String::from_utf8_lossy(bytes);
    let words: Vec<String> = line.split(' ').map(String::from).collect();
    let pattern = words
        .split_first()
        .and_then(|(program, rest)| Signalling::of(program, rest, "tester")?.pattern(program));
    pattern.is_some() | programs::interpreter_in(bytes).is_some()
}
