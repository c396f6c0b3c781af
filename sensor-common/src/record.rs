//! A record on a ring: a [`Header`], then parts, each a [`PartHeader`] and its padded bytes.

use crate::{SessionNumber, call::Operation};

/// Parts start at multiples of this.
pub const ALIGNMENT: usize = 8;
/// A path is cut once it is longer than this.
pub const PATH_LIMIT: usize = 4096;
/// Arguments are cut at this many bytes.
pub const ARGUMENTS_LIMIT: usize = 8192;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(
    feature = "user",
    derive(zerocopy::TryFromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
)]
pub struct Header {
    /// Nanoseconds on the boot clock, which counts suspend.
    pub time: u64,
    /// When the process started. With `pid`, this names it.
    pub start: u64,
    /// The call's flags, mode or signal.
    pub detail: u64,
    pub session: SessionNumber,
    /// As numbered in the sensor's PID namespace, like every id in a record.
    pub pid: u32,
    /// The process that forked this one, whoever has adopted it since.
    pub ppid: u32,
    /// The call's error number, or zero. 255 stands for any higher one. A fork that has one is the
    /// parent's record: its session is at its limit, and the child is not followed.
    pub error: u8,
    pub urgency: Urgency,
    pub operation: Operation,
    pub follows_link: bool,
    /// Pairs the two stages of one operation: the thread, or the io_uring request.
    pub token: u32,
    pub stage: Stage,
    pub source: Source,
    /// For an open or an exit: how often the process has repeated the open that it reported before.
    pub repeats: u16,
    /// Repeats of this open may be counted, and not reported.
    pub may_repeat: bool,
    pub reserved: [u8; 3],
}

/// The kernel shows what an operation is aimed at in one place, and how it ended in another.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "user",
    derive(zerocopy::TryFromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
)]
pub enum Stage {
    Whole,
    /// Its error is still to come.
    Begun,
    /// Without parts, the error of the `Begun` with its token. With parts, it takes that one's place.
    Ended,
}

/// Where a record's address or open file comes from.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "user",
    derive(zerocopy::TryFromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
)]
pub enum Source {
    /// A call that has ended. An address is read from the process, which may have rewritten it.
    Call,
    /// The kernel's own copy, while the call runs.
    Kernel,
    /// A descriptor that was open at an exec.
    Inherited,
    /// A descriptor that came over a socket, or was taken from another process.
    Received,
}

/// The order in which a flood costs records, in the rings and in the sensor's queue.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "user",
    derive(zerocopy::TryFromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
)]
pub enum Urgency {
    /// An open of an ordinary file.
    Bulk,
    /// An open that was refused, has a name that may be sensitive, or repeats a sensitive one.
    Suspect,
    /// A process's first open of a file that is known to be sensitive, and all that is no open.
    Vital,
}

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "user",
    derive(zerocopy::TryFromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
)]
pub enum Tag {
    /// A path as the kernel resolved it: each component followed by a NUL, the last one first.
    Path,
    /// A string that the process passed. The `Path` before it is the folder it starts from.
    Name,
    /// A [`FileInfo`].
    File,
    /// A [`SocketInfo`].
    Socket,
    /// A `sockaddr`.
    Address,
    /// Arguments, each followed by a NUL.
    Arguments,
    /// A [`Credentials`].
    Credentials,
    /// A [`Target`].
    Target,
    /// A [`Namespaces`].
    Namespaces,
    /// What was sent to a name server, or came from one.
    Message,
    /// A [`Starter`].
    Starter,
    /// The start of a datagram, from its IP header on.
    Packet,
    /// A `u32`: the mount namespace of an exec.
    MountNamespace,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(
    feature = "user",
    derive(zerocopy::TryFromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
)]
pub struct PartHeader {
    /// For a `Name`, the mount namespace in which it holds.
    pub mount_namespace: u32,
    pub length: u16,
    pub tag: Tag,
    pub flags: u8,
}

/// The part did not fit, or could not be read.
pub const PART_CUT: u8 = 1;
/// The path leads to no root: it names a pipe, a socket or a memory file.
pub const PART_DETACHED: u8 = 2;

/// One file, under whatever name. The generation tells apart the users of one inode number.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct Inode {
    pub number: u64,
    pub device: u32,
    pub generation: u32,
}

/// An open file. All zero where the descriptor is closed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct FileInfo {
    pub inode: Inode,
    /// The kernel's `FMODE_*` bits.
    pub access: u32,
    /// File type and permissions.
    pub mode: u32,
    pub links: u32,
    pub filesystem_magic: u32,
}

pub const ACCESS_READ: u32 = 0x1;
pub const ACCESS_WRITE: u32 = 0x2;
pub const ACCESS_CREATED: u32 = 0x10_0000;

/// One end of a socket. The family is zero for a file that is no socket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct SocketInfo {
    /// An IPv4 address fills the first four bytes.
    pub address: [u8; 16],
    pub port: u16,
    pub family: u16,
    /// `SOCK_STREAM`, `SOCK_DGRAM`, ...
    pub kind: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct Credentials {
    pub capabilities: u64,
    /// Real, effective and filesystem ids.
    pub uids: [u32; 3],
    pub gids: [u32; 3],
}

/// The process at which a signal, a ptrace, a memory access or an open under `/proc` is aimed.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct Target {
    /// A process, or one of its threads. Zero where it is not known.
    pub pid: u32,
    /// Non-zero where the call named a process group, or every process.
    pub broadcast: u32,
}

/// The inodes of a process's namespaces.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct Namespaces {
    pub pids: u32,
    pub mounts: u32,
}

/// How a candidate descends from a server to which a session may have handed work. All zero where
/// it does not.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct Starter {
    /// The boot time at which an unwatched container client last started.
    pub other_client_time: u64,
    pub parent_uid: u32,
    /// 1 for the server's child, 2 for its grandchild, and so on.
    pub generation: u16,
    /// Non-zero where a container runtime has started it in a container.
    pub in_container: u8,
    /// Non-zero where it is the first process of its PID namespace.
    pub is_init: u8,
}

impl Starter {
    #[inline(always)]
    pub fn is_known(&self) -> bool {
        self.generation != 0 || self.in_container != 0
    }
}
