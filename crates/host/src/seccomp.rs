//! The syscalls that each of the sensor's processes denies itself. A filter cannot be lifted.

use std::collections::BTreeMap;

use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// By these and `pidfd_getfd`, a process could use another's sockets or rights. io_uring makes sockets
/// with no syscall.
const DETOURS: [i64; 2] = [libc::SYS_io_uring_setup, libc::SYS_process_vm_writev];
/// Using a pinned map takes no capability, and so `bpf` itself is among these.
const BPF_AND_EXEC: [i64; 4] =
    [libc::SYS_bpf, libc::SYS_execve, libc::SYS_execveat, libc::SYS_ptrace];
/// On x86-64, each call has a second number with this bit.
const X32_BIT: i64 = 0x4000_0000;
/// x32's own numbers for `execve`, `ptrace`, `process_vm_writev` and `execveat`.
const X32_CALLS: [i64; 4] = [520, 521, 540, 545];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ptrace {
    Denied,
    /// `PTRACE_SEIZE` and `PTRACE_INTERRUPT`, by which nothing of a process is read or changed.
    OnlyToPause,
}

/// Leaves Unix sockets alone.
pub fn deny_network(ptrace: Ptrace) -> anyhow::Result<()> {
    let (domain, width) = (0, SeccompCmpArgLen::Dword);
    let is_not_unix = SeccompCondition::new(domain, width, SeccompCmpOp::Ne, libc::AF_UNIX as u64)?;
    let is_not = |request: u32| {
        SeccompCondition::new(0, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, request.into())
    };
    let does_more =
        SeccompRule::new(vec![is_not(libc::PTRACE_SEIZE)?, is_not(libc::PTRACE_INTERRUPT)?])?;
    deny([
        (libc::SYS_socket, vec![SeccompRule::new(vec![is_not_unix])?]),
        (libc::SYS_ptrace, Vec::from_iter((ptrace == Ptrace::OnlyToPause).then_some(does_more))),
        (libc::SYS_pidfd_getfd, Vec::new()),
    ])
}

pub fn deny_bpf_and_exec() -> anyhow::Result<()> {
    deny(BPF_AND_EXEC.into_iter().chain([libc::SYS_pidfd_getfd]).map(|call| (call, Vec::new())))
}

/// For a process that takes others' descriptors. It can make no socket, and connect none.
pub fn deny_all_but_taking_descriptors() -> anyhow::Result<()> {
    let others = [libc::SYS_socket, libc::SYS_connect, libc::SYS_process_vm_readv];
    deny(BPF_AND_EXEC.into_iter().chain(others).map(|call| (call, Vec::new())))
}

/// A call with no rule is always denied. Calls of another architecture end the process.
fn deny(calls: impl IntoIterator<Item = (i64, Vec<SeccompRule>)>) -> anyhow::Result<()> {
    let mut rules: BTreeMap<_, _> = calls.into_iter().collect();
    rules.extend(DETOURS.map(|call| (call, Vec::new())));
    if cfg!(target_arch = "x86_64") {
        let twins: Vec<i64> = rules.keys().copied().chain(X32_CALLS).collect();
        rules.extend(twins.into_iter().map(|call| (call | X32_BIT, Vec::new())));
    }
    let (refusal, architecture) =
        (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into()?);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, architecture)?;
    Ok(seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)?)
}

#[cfg(test)]
mod tests {
    use std::{
        env,
        io::ErrorKind,
        net::{TcpListener, UdpSocket},
        os::unix::net::UnixDatagram,
        process::Command,
    };

    use super::*;

    /// Runs the test again in a process of its own, where it returns true.
    fn is_in_own_process(test: &str) -> bool {
        if env::var_os("FILTERED").is_some() {
            return true;
        }
        let mut again = Command::new(env::current_exe().unwrap());
        let output = again.arg(test).env("FILTERED", "1").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("ok. 1 passed"), "{report}");
        false
    }

    #[test]
    fn only_unix_sockets_are_left() {
        if is_in_own_process("only_unix_sockets_are_left") {
            deny_network(Ptrace::Denied).unwrap();
            let failures =
                [TcpListener::bind("127.0.0.1:0").err(), UdpSocket::bind("[::1]:0").err()];
            assert_eq!(
                failures.map(|error| error.unwrap().kind()),
                [ErrorKind::PermissionDenied; 2]
            );
            UnixDatagram::unbound().unwrap();
        }
    }

    #[test]
    fn no_program_can_be_started() {
        if is_in_own_process("no_program_can_be_started") {
            deny_bpf_and_exec().unwrap();
            assert_eq!(
                Command::new("true").status().unwrap_err().kind(),
                ErrorKind::PermissionDenied
            );
        }
    }
}
