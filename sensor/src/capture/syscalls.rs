//! The syscalls of x86_64 that the probes report, and how to read each.

use nix::libc;
use sensor_common::call::{ABSENT, CALL_COUNT, Call, Operation, Shape};

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("agent-sensor has a syscall table for Linux on x86_64 only");

/// The members of `pt_regs` that hold the six arguments and the number.
pub const REGISTERS: [&str; 7] = ["di", "si", "dx", "r10", "r8", "r9", "orig_ax"];

pub const NAMESPACE_FLAGS: [(i32, &str); 7] = [
    (libc::CLONE_NEWUSER, "user"),
    (libc::CLONE_NEWNS, "mount"),
    (libc::CLONE_NEWPID, "pid"),
    (libc::CLONE_NEWNET, "net"),
    (libc::CLONE_NEWIPC, "ipc"),
    (libc::CLONE_NEWUTS, "uts"),
    (libc::CLONE_NEWCGROUP, "cgroup"),
];

// Numbers that the libc crate lacks.
const SYS_SETXATTRAT: i64 = 463;
const SYS_OPEN_TREE_ATTR: i64 = 467;
const OPEN_TREE_CLONE: u32 = 1;

/// No such argument.
const NO: u8 = ABSENT;

trait Row {
    fn detail(self, position: u8) -> Self;
    fn detail_behind(self, position: u8) -> Self;
    fn only_with(self, bits: u32) -> Self;
    fn following(self) -> Self;
}

impl Row for Call {
    fn detail(self, detail: u8) -> Self {
        Self { detail, ..self }
    }

    fn detail_behind(self, detail: u8) -> Self {
        Self { detail, detail_is_pointer: true, ..self }
    }

    fn only_with(self, required_bits: u32) -> Self {
        Self { required_bits, ..self }
    }

    fn following(self) -> Self {
        Self { follows_link: true, ..self }
    }
}

fn call(shape: Shape, operation: Operation, positions: &[u8]) -> Call {
    let mut arguments = [ABSENT; 4];
    arguments.iter_mut().zip(positions).for_each(|(place, position)| *place = *position);
    Call { shape, operation, arguments, ..Call::IGNORED }
}

fn names(operation: Operation, positions: &[u8]) -> Call {
    call(Shape::Names, operation, positions)
}

fn plain(operation: Operation) -> Call {
    call(Shape::Plain, operation, &[])
}

/// The table that the probes index by syscall number.
pub fn table() -> Vec<Call> {
    let mut table = vec![Call::IGNORED; CALL_COUNT];
    for (number, call) in [files(), sockets(), processes(), privileges(), system()].concat() {
        table[number as usize] = call;
    }
    table
}

fn files() -> Vec<(i64, Call)> {
    use Operation::*;
    vec![
        (libc::SYS_open, call(Shape::Open, Open, &[NO, 0]).detail(1).following()),
        (libc::SYS_openat, call(Shape::Open, Open, &[0, 1]).detail(2).following()),
        (libc::SYS_openat2, call(Shape::Open, Open, &[0, 1]).detail_behind(2).following()),
        (libc::SYS_open_by_handle_at, call(Shape::Open, Open, &[0]).detail(2)),
        (libc::SYS_creat, call(Shape::Open, Create, &[NO, 0]).following()),
        (libc::SYS_truncate, names(Truncate, &[NO, 0]).following()),
        (libc::SYS_ftruncate, names(Truncate, &[0])),
        (libc::SYS_mkdir, names(Mkdir, &[NO, 0])),
        (libc::SYS_mkdirat, names(Mkdir, &[0, 1])),
        (libc::SYS_mknod, names(Mknod, &[NO, 0]).detail(1)),
        (libc::SYS_mknodat, names(Mknod, &[0, 1]).detail(2)),
        (libc::SYS_rename, names(Rename, &[NO, 0, NO, 1])),
        (libc::SYS_renameat, names(Rename, &[0, 1, 2, 3])),
        (libc::SYS_renameat2, names(Rename, &[0, 1, 2, 3]).detail(4)),
        (libc::SYS_link, names(Link, &[NO, 0, NO, 1])),
        (libc::SYS_linkat, names(Link, &[0, 1, 2, 3]).detail(4)),
        (libc::SYS_symlink, names(Symlink, &[NO, 1])),
        (libc::SYS_symlinkat, names(Symlink, &[1, 2])),
        (libc::SYS_chmod, names(Chmod, &[NO, 0]).detail(1).following()),
        (libc::SYS_fchmod, names(Chmod, &[0]).detail(1)),
        (libc::SYS_fchmodat, names(Chmod, &[0, 1]).detail(2).following()),
        (libc::SYS_fchmodat2, names(Chmod, &[0, 1]).detail(2).following()),
        (libc::SYS_chown, names(Chown, &[NO, 0]).following()),
        (libc::SYS_lchown, names(Chown, &[NO, 0])),
        (libc::SYS_fchown, names(Chown, &[0])),
        (libc::SYS_fchownat, names(Chown, &[0, 1]).detail(4).following()),
        // The second name is the attribute's.
        (libc::SYS_setxattr, names(SetAttribute, &[NO, 0, NO, 1]).following()),
        (libc::SYS_lsetxattr, names(SetAttribute, &[NO, 0, NO, 1])),
        (libc::SYS_fsetxattr, names(SetAttribute, &[0, NO, NO, 1])),
        (SYS_SETXATTRAT, names(SetAttribute, &[0, 1, NO, 3]).detail(2).following()),
        (libc::SYS_unlink, names(Unlink, &[NO, 0])),
        (libc::SYS_unlinkat, names(Unlink, &[0, 1]).detail(2)),
        (libc::SYS_rmdir, names(Rmdir, &[NO, 0])),
        (libc::SYS_execve, names(FailedExec, &[NO, 0]).following()),
        (libc::SYS_execveat, names(FailedExec, &[0, 1]).following()),
    ]
}

fn sockets() -> Vec<(i64, Call)> {
    use Operation::*;
    vec![
        (libc::SYS_connect, call(Shape::Address, Connect, &[0, 1, 2])),
        (libc::SYS_sendto, call(Shape::Address, Datagram, &[0, 4, 5])),
        (libc::SYS_sendmsg, call(Shape::Message, Datagram, &[0, 1])),
        (libc::SYS_sendmmsg, call(Shape::Messages, Datagram, &[0, 1])),
        (libc::SYS_bind, call(Shape::Address, Bind, &[0, 1, 2])),
        (libc::SYS_listen, call(Shape::Address, Listen, &[0])),
    ]
}

fn processes() -> Vec<(i64, Call)> {
    use Operation::*;
    vec![
        (libc::SYS_kill, call(Shape::Signal, Signal, &[0]).detail(1)),
        (libc::SYS_tkill, call(Shape::Signal, Signal, &[0]).detail(1)),
        (libc::SYS_tgkill, call(Shape::Signal, Signal, &[0]).detail(2)),
        (libc::SYS_rt_sigqueueinfo, call(Shape::Signal, Signal, &[0, NO, 2]).detail(1)),
        (libc::SYS_rt_tgsigqueueinfo, call(Shape::Signal, Signal, &[0, NO, 3]).detail(2)),
        (libc::SYS_pidfd_send_signal, call(Shape::Signal, Signal, &[NO, 0, 2]).detail(1)),
        (libc::SYS_ptrace, call(Shape::Trace, Ptrace, &[1]).detail(0)),
        (libc::SYS_process_vm_readv, call(Shape::Process, ReadMemory, &[0])),
        (libc::SYS_process_vm_writev, call(Shape::Process, WriteMemory, &[0])),
        (libc::SYS_pidfd_getfd, call(Shape::Process, TakeDescriptor, &[NO, 0])),
    ]
}

fn privileges() -> Vec<(i64, Call)> {
    use Operation::*;
    let namespaces = NAMESPACE_FLAGS.iter().fold(0, |all, (flag, _)| all | *flag as u32);
    let set_ids = [
        libc::SYS_setuid,
        libc::SYS_setgid,
        libc::SYS_setreuid,
        libc::SYS_setregid,
        libc::SYS_setresuid,
        libc::SYS_setresgid,
        libc::SYS_setfsuid,
        libc::SYS_setfsgid,
        libc::SYS_setgroups,
    ];
    let mut calls = vec![
        (libc::SYS_capset, call(Shape::Credentials, SetCapabilities, &[])),
        (
            libc::SYS_unshare,
            plain(Unshare).detail(0).only_with(namespaces | libc::CLONE_NEWTIME as u32),
        ),
        (libc::SYS_clone, call(Shape::Clone, Unshare, &[]).detail(0).only_with(namespaces)),
        (
            libc::SYS_clone3,
            call(Shape::Clone, Unshare, &[])
                .detail_behind(0)
                .only_with(namespaces | libc::CLONE_NEWTIME as u32),
        ),
        (libc::SYS_setns, plain(JoinNamespace).detail(1)),
        (libc::SYS_mount, names(Mount, &[NO, 0, NO, 1]).detail(3).following()),
        (libc::SYS_move_mount, names(Mount, &[0, 1, 2, 3])),
        (
            libc::SYS_open_tree,
            names(Mount, &[0, 1]).detail(2).only_with(OPEN_TREE_CLONE).following(),
        ),
        (
            SYS_OPEN_TREE_ATTR,
            names(Mount, &[0, 1]).detail(2).only_with(OPEN_TREE_CLONE).following(),
        ),
        (libc::SYS_mount_setattr, names(Mount, &[0, 1]).following()),
        (libc::SYS_fspick, names(Mount, &[0, 1]).following()),
        (libc::SYS_fsmount, plain(Mount)),
        (libc::SYS_umount2, names(Unmount, &[NO, 0]).following()),
        (libc::SYS_chroot, names(Chroot, &[NO, 0]).following()),
        (libc::SYS_pivot_root, plain(Chroot)),
    ];
    calls.extend(set_ids.map(|number| (number, call(Shape::Credentials, SetIds, &[]))));
    calls
}

fn system() -> Vec<(i64, Call)> {
    use Operation::*;
    // `adjtimex` only reads the clock unless its modes say otherwise.
    let any_mode = u32::MAX;
    vec![
        (libc::SYS_init_module, plain(LoadModule)),
        (libc::SYS_finit_module, names(LoadModule, &[0])),
        (libc::SYS_delete_module, plain(UnloadModule)),
        (libc::SYS_kexec_load, plain(LoadKernel)),
        (libc::SYS_kexec_file_load, plain(LoadKernel)),
        (libc::SYS_bpf, plain(Bpf)),
        (libc::SYS_settimeofday, plain(SetClock)),
        (libc::SYS_clock_settime, plain(SetClock)),
        (libc::SYS_adjtimex, plain(SetClock).detail_behind(0).only_with(any_mode)),
        (libc::SYS_clock_adjtime, plain(SetClock).detail_behind(1).only_with(any_mode)),
        (libc::SYS_reboot, plain(Reboot)),
        (libc::SYS_sethostname, plain(SetHostname)),
        (libc::SYS_setdomainname, plain(SetHostname)),
        (libc::SYS_swapon, names(Swap, &[NO, 0]).following()),
        (libc::SYS_swapoff, names(Swap, &[NO, 0]).following()),
        (libc::SYS_iopl, plain(PortAccess)),
        (libc::SYS_ioperm, plain(PortAccess)),
    ]
}
