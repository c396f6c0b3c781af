//! The types that cross the kernel boundary.
//!
//! Both sides compile this one definition. Userspace derives `zerocopy`'s traits for each type,
//! which fails to build if a layout has padding.

#![no_std]

pub mod call;
pub mod field;
pub mod record;

/// Names a session to the kernel, once per boot. It is the boot time at which the session began,
/// with the number of a CPU in the low bits.
pub type SessionNumber = u64;

pub const CPU_BITS: SessionNumber = 0xfff;
/// Stands for no session. In the table of sessions, it marks one that userspace has yet to confirm.
pub const NO_SESSION: SessionNumber = 0;
/// The session that a [`Launcher`] starts.
pub const LAUNCHED: SessionNumber = 1;

/// Which execs the probes take for the possible start of an agent.
#[repr(C)]
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "user", derive(zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct Discovery {
    /// The inode of the sensor's PID namespace. Zero where nothing is to be discovered.
    pub pid_namespace: u32,
    pub pid_level: u16,
    /// One of [`takes`].
    pub takes: u16,
}

/// Which execs are candidates, besides those that may be work that a session has handed over.
pub mod takes {
    /// Scripts, and those with a name or a user that an agent's profile has.
    pub const NAMED: u16 = 0;
    pub const ALL: u16 = 1;
    pub const NONE: u16 = 2;
}

/// Following work that a session hands to a server.
pub mod handover {
    /// The length of a task's `comm`.
    pub const NAME_LENGTH: usize = 16;

    // What a program is, by that name. A lower number marks a client whose server starts the work
    // at most so many generations beneath itself.
    pub const GENERATION_LIMIT: u8 = 6;
    pub const CONTAINER_CLIENT: u8 = 100;
    pub const CONTAINER_RUNTIME: u8 = 101;

    // Keys in the table of servers that are no process's id.
    /// A container's processes do not descend from the engine that was asked.
    pub const ANY_CONTAINER: u32 = u32::MAX;
    /// Its time is that of the last start of an unwatched container client.
    pub const OTHER_CLIENT: u32 = u32::MAX - 1;

    #[repr(C)]
    #[derive(Clone, Copy)]
    #[cfg_attr(feature = "user", derive(zerocopy::FromBytes))]
    pub struct Server {
        /// When a watched client last connected, on the boot clock.
        pub time: u64,
        pub generations: u64,
    }
}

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
    pub is_expected: u32,
}

/// How many bytes of a file name decide whether it may be sensitive.
pub const NAME_PREFIX_LEN: usize = 4;

/// How many processes can be watched at once, whoever's they are.
pub const MEMBER_LIMIT: u32 = 32_768;
/// So many more places are kept for small sessions.
pub const MEMBER_RESERVE: u32 = 4096;
pub const MEMBER_CAPACITY: u32 = MEMBER_LIMIT + MEMBER_RESERVE;
/// How many session numbers can be in use at once.
pub const NUMBER_LIMIT: u32 = 16_384;

/// What one session has taken of the things that all share.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Account {
    pub processes: i64,
    /// On the priority ring's reserve, and on the bulk ring's.
    pub draws: [Draw; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Draw {
    /// The ring's position at its first record.
    pub began: u64,
    pub bytes: u64,
}

/// The places in the probes' array of tallies.
pub mod tally {
    /// How many processes one session may have. Zero for any number.
    pub const PROCESS_LIMIT: u32 = 0;
    /// How many more the table of processes has room for.
    pub const FREE: u32 = 1;
    pub const COUNT: u32 = 2;
}

/// A watched process. It outlives the daemon in a pinned map, so another layout needs other pins.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "user", derive(zerocopy::FromBytes))]
pub struct Member {
    pub start: u64,
    pub session: SessionNumber,
    pub pid: u32,
    pub ppid: u32,
    /// How deep the sensor's PID namespace is nested; `pid` and `ppid` hold there.
    pub pid_level: u16,
    /// Non-zero from the launcher's fork to its exec: what happens there is the sensor's doing.
    pub launching: u16,
    /// Non-zero once it has a socket to a name server. Only then are its reads and writes looked at.
    pub speaks_dns: u16,
    /// How often it has repeated its last reported open.
    pub repeats: u16,
}

/// Where a session sends to. The probes count the bytes for each.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct Destination {
    pub session: SessionNumber,
    pub peer: record::SocketInfo,
}

/// Whether a guarded session's connects wait for a verdict, as far as userspace knows.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "user", derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable))]
pub struct ConnectHold {
    /// The boot time of the latest call whose verdict this takes into account.
    pub judged_until: u64,
    /// Zero if connects need no verdict. Otherwise it changes with each secret whose open was held.
    pub generation: u32,
    pub reserved: u32,
}

/// The verdict on a connect that the probes hold.
pub mod connect {
    /// The kernel fails one that has had none for so long.
    pub const WAIT_MILLISECONDS: u32 = 1500;
    pub const ALLOWED: u8 = 1;
    pub const REFUSED: u8 = 2;
}

/// What `enforce` does to a session.
pub mod restraint {
    /// It runs, but may not touch the sensor or load BPF.
    pub const GUARDED: u8 = 1;
    pub const FROZEN: u8 = 2;
    pub const KILLED: u8 = 3;
}

/// The places in the probes' array of switches. Zero is off.
pub mod switch {
    /// The hooks are attached, so the tracepoints leave io_uring, TCP and passed descriptors to them.
    pub const HOOKS: u32 = 0;
    /// Some session is frozen or killed. Until then no syscall pays for looking that up.
    pub const HALTS: u32 = 1;
    /// The rings' reader has gone to sleep for long, so every record must wake it.
    pub const DOZING: u32 = 2;
    /// No switch: it changes whenever a watched process has moved a folder or a mount, or may have.
    pub const MOVES: u32 = 3;
    /// The rings' reader will look again within a few milliseconds, so only a held send or a
    /// filling ring wakes it.
    pub const GATHERING: u32 = 4;
    pub const COUNT: u32 = 5;
}

/// The values in the probes' table of sensitive files.
pub mod sensitive {
    pub const REPORTED: u8 = 1;
    /// A guarded session of the daemon that opens it has its connects held.
    pub const HOLDS_CONNECTS: u8 = 2;
}

pub const DNS_PORT: u16 = 53;

/// The number of no helper. Userspace turns each call of it into one of `bpf_rdonly_cast`.
pub const CAST_PLACEHOLDER: u32 = 0x7ca5_7ca5;
