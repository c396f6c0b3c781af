//! Descriptors that name one process, and no later one with its id.

#![expect(unsafe_code, reason = "nix wraps none of these calls")]

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::{errno::Errno, libc, sys::signal::Signal};

/// None where the process has ended.
pub fn open(pid: u32) -> Option<OwnedFd> {
    // SAFETY: the call takes only numbers.
    let number = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    let number = RawFd::try_from(Errno::result(number).ok()?).ok()?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Some(unsafe { OwnedFd::from_raw_fd(number) })
}

pub fn signal(process: impl AsFd, signal: Signal) -> nix::Result<()> {
    let (number, no_details) = (process.as_fd().as_raw_fd(), std::ptr::null::<libc::siginfo_t>());
    // SAFETY: the only pointer is null, which the call allows.
    let result =
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, number, signal as i32, no_details, 0) };
    Errno::result(result).map(drop)
}

/// A copy of one of its descriptors. It takes the right to trace that process.
pub fn copy_descriptor(process: impl AsFd, number: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: the call takes only numbers.
    let copy =
        unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_fd().as_raw_fd(), number, 0) };
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Errno::result(copy).map(|copy| unsafe { OwnedFd::from_raw_fd(copy as RawFd) })
}
