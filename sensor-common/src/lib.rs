//! The types that cross the kernel boundary.
//!
//! Both sides compile this one definition. Userspace derives `zerocopy`'s traits for each type,
//! which fails to build if a layout has padding.

#![no_std]

pub mod call;
pub mod field;
pub mod record;

/// The command that `run` is about to start: the next process that this one forks is watched.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "user", derive(zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct Launcher {
    /// The PID namespace in which `pid` holds, as `stat` names it.
    pub namespace_device: u64,
    pub namespace_inode: u64,
    pub pid: u32,
    /// Zero where no launch is expected.
    pub session: u32,
}

/// How many bytes of a file name decide whether it may be sensitive.
pub const NAME_PREFIX_LEN: usize = 4;

/// A watched process.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Member {
    pub start: u64,
    pub session: u32,
    pub pid: u32,
    pub ppid: u32,
    /// How deep the sensor's PID namespace is nested; `pid` and `ppid` hold there.
    pub pid_level: u16,
    /// Non-zero from the launcher's fork to its exec: what happens there is the sensor's doing.
    pub launching: u16,
}
