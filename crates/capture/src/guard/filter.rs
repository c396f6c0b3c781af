//! The seccomp filter of a guarded command. It sees only a call's registers, and passes to its
//! listener the calls that those do not show to be harmless.

use std::{
    io,
    ops::RangeInclusive,
    os::fd::{FromRawFd, OwnedFd, RawFd},
};

use nix::{
    errno::Errno,
    libc::{self, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JSET, sock_filter},
    sys::prctl,
};
use sensor_common::call::{FIRST_32_BIT_CALL, FIRST_SOCKET_CALL};

use crate::{
    architecture::{NATIVE, X32_BIT},
    syscalls,
};

/// From a question for a name of one letter to the longest, with EDNS options.
pub const QUESTION_BYTES: RangeInclusive<u32> = 19..=600;

const WRITES: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;
/// No signal, and those that a process ignores by default. Go's runtime sends `SIGURG` all the time.
const HARMLESS_SIGNALS: [u32; 4] =
    [0, libc::SIGURG as u32, libc::SIGCHLD as u32, libc::SIGWINCH as u32];
const ATTACHING: [u32; 2] = [libc::PTRACE_ATTACH, libc::PTRACE_SEIZE];
/// `bind`, `connect`, `listen`, `send`, `sendto`, `sendmsg` and `sendmmsg`, as `socketcall` numbers them.
const SOCKET_CALLS: [u32; 7] = [2, 3, 4, 9, 11, 16, 20];

/// When a call is held. A number is an argument's position.
#[derive(Clone, Copy)]
enum When {
    Always,
    Writes(u32),
    IsOneOf(u32, &'static [u32]),
    IsNoneOf(u32, &'static [u32]),
    /// It names an address, or has the size of a DNS question.
    MayBeDatagramOrDns,
    /// It fails as on a kernel that lacks it.
    Absent,
}

const HELD: [(&str, When); 36] = [
    ("open", When::Writes(1)),
    ("openat", When::Writes(2)),
    ("openat2", When::Always),
    ("creat", When::Always),
    ("truncate", When::Always),
    ("ftruncate", When::Always),
    ("unlink", When::Always),
    ("unlinkat", When::IsOneOf(2, &[0])),
    ("rename", When::Always),
    ("renameat", When::Always),
    ("renameat2", When::Always),
    ("link", When::Always),
    ("linkat", When::Always),
    ("symlink", When::Always),
    ("symlinkat", When::Always),
    ("execve", When::Always),
    ("execveat", When::Always),
    ("bind", When::Always),
    ("listen", When::Always),
    ("connect", When::Always),
    ("send", When::Always),
    ("sendto", When::MayBeDatagramOrDns),
    ("sendmsg", When::Always),
    ("sendmmsg", When::Always),
    ("socketcall", When::IsOneOf(0, &SOCKET_CALLS)),
    ("kill", When::IsNoneOf(1, &HARMLESS_SIGNALS)),
    ("tkill", When::IsNoneOf(1, &HARMLESS_SIGNALS)),
    ("tgkill", When::IsNoneOf(2, &HARMLESS_SIGNALS)),
    ("rt_sigqueueinfo", When::IsNoneOf(1, &HARMLESS_SIGNALS)),
    ("rt_tgsigqueueinfo", When::IsNoneOf(2, &HARMLESS_SIGNALS)),
    ("pidfd_send_signal", When::IsNoneOf(1, &HARMLESS_SIGNALS)),
    ("ptrace", When::IsOneOf(0, &ATTACHING)),
    ("process_vm_writev", When::Always),
    ("pidfd_getfd", When::Always),
    // Its requests pass no filter. Runtimes fall back to plain calls.
    ("io_uring_setup", When::Absent),
    ("open_by_handle_at", When::Absent),
];

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// The offset is in `struct seccomp_data`.
fn load(offset: u32) -> sock_filter {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

/// Its lower half.
fn argument(position: u32) -> u32 {
    16 + 8 * position
}

fn give(action: u32) -> sock_filter {
    statement(libc::BPF_RET | libc::BPF_K, action)
}

/// Gives the action where the loaded word passes the test, and else goes on.
fn give_if(test: u32, value: u32, action: u32) -> [sock_filter; 2] {
    [sock_filter { jf: 1, ..statement(libc::BPF_JMP | test | libc::BPF_K, value) }, give(action)]
}

/// Runs the steps, which must give an action, where the loaded word has this value.
fn branch(value: u32, steps: Vec<sock_filter>) -> Vec<sock_filter> {
    let test = sock_filter { jt: 1, ..statement(libc::BPF_JMP | BPF_JEQ | libc::BPF_K, value) };
    [vec![test, statement(libc::BPF_JMP | libc::BPF_JA, steps.len() as u32)], steps].concat()
}

const HOLD: u32 = libc::SECCOMP_RET_USER_NOTIF;
const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const RETURN_ENOSYS: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

fn steps(when: When) -> Vec<sock_filter> {
    let among = |position, values: &[u32], action, otherwise| {
        let tests = values.iter().flat_map(|value| give_if(BPF_JEQ, *value, action));
        [load(argument(position))].into_iter().chain(tests).chain([give(otherwise)]).collect()
    };
    match when {
        When::Always => vec![give(HOLD)],
        When::Absent => vec![give(RETURN_ENOSYS)],
        When::Writes(flags) => {
            [&[load(argument(flags))][..], &give_if(BPF_JSET, WRITES, HOLD), &[give(ALLOW)]]
                .concat()
        }
        When::IsOneOf(position, values) => among(position, values, HOLD, ALLOW),
        When::IsNoneOf(position, values) => among(position, values, ALLOW, HOLD),
        When::MayBeDatagramOrDns => [
            &[load(argument(5))][..],
            &give_if(BPF_JGT, 0, HOLD),
            &[load(argument(2))],
            &give_if(BPF_JGT, *QUESTION_BYTES.end(), ALLOW),
            &give_if(BPF_JGE, *QUESTION_BYTES.start(), HOLD),
            &[give(ALLOW)],
        ]
        .concat(),
    }
}

/// For the numbering that has these places in the probes' table.
fn section(first: usize, end: usize) -> Vec<sock_filter> {
    let rows = HELD.iter().flat_map(|(name, when)| {
        let places = syscalls::places(name).filter(|place| (first..end).contains(place));
        places.flat_map(|place| branch((place - first) as u32, steps(*when)))
    });
    let start = [load(0)].into_iter().chain(give_if(BPF_JGE, X32_BIT, RETURN_ENOSYS));
    start.chain(rows).chain([give(ALLOW)]).collect()
}

fn program() -> Vec<sock_filter> {
    let wide = branch(NATIVE.audit_arch, section(0, FIRST_32_BIT_CALL));
    let narrow = branch(NATIVE.compat_audit_arch, section(FIRST_32_BIT_CALL, FIRST_SOCKET_CALL));
    [vec![load(4)], wide, narrow, vec![give(RETURN_ENOSYS)]].concat()
}

/// Puts the filter on the calling thread, and so on all that it starts. Returns the listener.
pub fn install_filter() -> io::Result<OwnedFd> {
    let mut steps = program();
    let mut install = |flags| set_filter(&mut steps, flags);
    // Since Linux 5.19, a signal need not interrupt a call that is being judged.
    let mut attempt = || match install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(Errno::EINVAL) => install(0),
        installed => installed,
    };
    Ok(match attempt() {
        // The kernel asks that of a caller who lacks `CAP_SYS_ADMIN`.
        Err(Errno::EACCES) => prctl::set_no_new_privs().and_then(|()| attempt()),
        installed => installed,
    }?)
}

#[expect(unsafe_code, reason = "seccompiler makes no filter with a listener")]
fn set_filter(steps: &mut [sock_filter], flags: libc::c_ulong) -> nix::Result<OwnedFd> {
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // Older kernels would otherwise turn on mitigations that slow all of the command.
    let flags =
        flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: `program` points at `len` steps, which the kernel copies.
    let number = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    };
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Errno::result(number).map(|number| unsafe { OwnedFd::from_raw_fd(number as RawFd) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_held_call_has_a_number_and_a_row_to_read_it_by() {
        let table = syscalls::table();
        for (name, when) in HELD {
            let place = syscalls::places(name).next().unwrap_or_else(|| panic!("{name}"));
            let is_read = table[place].shape != sensor_common::call::Shape::Ignored;
            assert!(is_read || matches!(when, When::Absent), "{name}");
        }
    }
}
