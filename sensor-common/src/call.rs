//! What the probes are told about each syscall.
//!
//! The probes know no syscall numbers. Userspace hands them a table of [`Call`]s, indexed by
//! number, so a new spelling of an operation is one more row.

pub const CALL_COUNT: usize = 512;

/// Where a syscall's arguments lie in `pt_regs`: six offsets, then that of its number.
pub type RegisterOffsets = [u32; 7];
pub const NUMBER_REGISTER: usize = 6;

/// In place of an argument's position: the call has no such argument.
pub const ABSENT: u8 = 7;

/// What a record reports, whichever syscall spelled it. The names are part of the output formats.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "user",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[cfg_attr(
    feature = "user",
    derive(zerocopy::TryFromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
)]
pub enum Operation {
    Fork,
    Exec,
    Exit,
    FailedExec,
    Open,
    /// `creat`, which has no flags argument.
    Create,
    Truncate,
    Mkdir,
    Mknod,
    Rename,
    Link,
    Symlink,
    Chmod,
    Chown,
    SetAttribute,
    Unlink,
    Rmdir,
    Connect,
    Datagram,
    Bind,
    Listen,
    Signal,
    Ptrace,
    ReadMemory,
    WriteMemory,
    TakeDescriptor,
    SetIds,
    SetCapabilities,
    Unshare,
    JoinNamespace,
    Mount,
    Unmount,
    Chroot,
    LoadModule,
    UnloadModule,
    LoadKernel,
    Bpf,
    SetClock,
    Reboot,
    SetHostname,
    Swap,
    PortAccess,
    /// The exec that follows may start an agent. The detail is the session that it has left.
    Candidate,
}

/// What a call's `arguments` mean, and so what the probe gathers.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "user", derive(zerocopy::IntoBytes, zerocopy::Immutable))]
pub enum Shape {
    Ignored,
    /// Nothing but the operation and its detail.
    Plain,
    /// As `Plain`, for a call that also returns in the task that it makes.
    Clone,
    /// `[folder, name]`, returning a descriptor.
    Open,
    /// `[folder, name, folder, name]`. A folder without a name stands for that descriptor itself.
    Names,
    /// `[socket, address, length]`.
    Address,
    /// `[socket, headers]`: one `msghdr`.
    Message,
    /// `[socket, headers]`: as many `mmsghdr`s as the call returns.
    Messages,
    /// `[pid, pidfd]`, one of them absent.
    Process,
    /// As `Process`, where the detail is a ptrace request.
    Trace,
    /// `[pid, pidfd, siginfo]`.
    Signal,
    /// The caller's credentials after the call.
    Credentials,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "user", derive(zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct Call {
    pub shape: Shape,
    pub operation: Operation,
    /// Positions of the arguments that the shape asks for.
    pub arguments: [u8; 4],
    /// Position of the argument to report as the record's detail: flags, a mode, a signal.
    pub detail: u8,
    /// Whether that argument points at the value.
    pub detail_is_pointer: bool,
    /// Where not zero, the call is reported only if its detail has one of these bits.
    pub required_bits: u32,
    /// Whether the call follows a symlink in the last component of its first name.
    pub follows_link: bool,
    pub reserved: [u8; 3],
}

impl Call {
    pub const IGNORED: Self = Self {
        shape: Shape::Ignored,
        operation: Operation::Open,
        arguments: [ABSENT; 4],
        detail: ABSENT,
        detail_is_pointer: false,
        required_bits: 0,
        follows_link: false,
        reserved: [0; 3],
    };
}
