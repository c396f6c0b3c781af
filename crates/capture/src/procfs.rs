//! What `/proc` tells of a process that is running. It may end at any moment, so all is optional.

use std::{
    fmt::Display,
    fs::{self, File},
    io::Read,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::Path,
};

use nix::sys::signal::Signal;
use sensor_host::view::View;
use sensor_model::{event::Credentials, text};

const FILE_LIMIT: usize = 64 << 10;
const NAME_LIMIT: usize = 128;
const ENVIRONMENT_LIMIT: usize = 1 << 20;

pub(crate) fn read(pid: u32, name: &str, limit: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(format!("/proc/{pid}/{name}"))
        .ok()?
        .take(limit as u64)
        .read_to_end(&mut bytes)
        .ok()?;
    Some(bytes)
}

fn read_text(pid: u32, name: &str) -> Option<String> {
    read(pid, name, FILE_LIMIT).map(|bytes| text::from_bytes(&bytes))
}

/// An upgrade leaves a running program deleted, and it is still that program.
pub(crate) fn link(pid: u32, name: &str) -> Option<Vec<u8>> {
    let target = fs::read_link(format!("/proc/{pid}/{name}")).ok()?.into_os_string().into_vec();
    Some(target.strip_suffix(b" (deleted)").map(<[u8]>::to_vec).unwrap_or(target))
}

pub(crate) fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}

pub fn namespace(process: impl Display, kind: &str) -> Option<u32> {
    // Following the link would have the kernel make an inode, which takes several times as long.
    let target = fs::read_link(format!("/proc/{process}/ns/{kind}")).ok()?;
    target.to_str()?.split(['[', ']']).nth(1)?.parse().ok()
}

/// The sensor's mount namespace, and that of init where the two have one root. systemd gives a
/// hardened service a namespace of its own, with the same files.
pub fn host_mounts() -> Vec<u32> {
    let root = |process| {
        fs::metadata(format!("/proc/{process}/root/"))
            .ok()
            .map(|metadata| (metadata.dev(), metadata.ino()))
    };
    let inits = namespace(1, "mnt").filter(|_| root("1") == root("self"));
    namespace("self", "mnt").into_iter().chain(inits).collect()
}

/// ptrace and its kin name a thread, and sessions are made of processes.
pub fn process_of_thread(thread: u32) -> Option<u32> {
    field(&read_text(thread, "status")?, "Tgid")?.parse().ok()
}

/// The process that one of a thread's descriptors stands for: a pidfd, or its folder in `/proc`.
pub(crate) fn process_behind(thread: u32, descriptor: i32) -> Option<u32> {
    let details = read_text(thread, &format!("fdinfo/{descriptor}"))?;
    let folder = text::from_bytes(&link(thread, &format!("fd/{descriptor}"))?);
    process_of_thread(field(&details, "Pid").or(folder.strip_prefix("/proc/"))?.parse().ok()?)
}

/// A system call's number and arguments.
pub(crate) type RawCall = (u32, [u64; 6]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ThreadState {
    /// It runs, or waits for a CPU. Its call cannot be read meanwhile.
    Runnable,
    AsleepIn(RawCall),
}

pub(crate) fn thread_state(thread: u32) -> Option<ThreadState> {
    parse_thread_state(&read_text(thread, "syscall")?)
}

pub(crate) fn parse_thread_state(state: &str) -> Option<ThreadState> {
    if state.starts_with("running") {
        return Some(ThreadState::Runnable);
    }
    let mut words = state.split(' ');
    let number = words.next()?.parse().ok()?;
    let arguments = words.map_while(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    Some(ThreadState::AsleepIn((number, arguments.take(6).collect::<Vec<_>>().try_into().ok()?)))
}

pub(crate) fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// The processes in a cgroup and beneath it, or else all.
pub fn processes(scope: Option<&Path>) -> Vec<u32> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let Some(scope) = scope else {
        return entries("/proc".as_ref())
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect();
    };
    let (mut folders, mut pids) = (vec![scope.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        pids.extend(listed.lines().filter_map(|line| line.parse::<u32>().ok()));
        let inner =
            entries(&folder).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inner.map(|entry| entry.path()));
    }
    pids
}

/// The id that a user of the host has in a process's user namespace.
pub fn uid_inside(pid: u32, uid: u32) -> Option<u32> {
    mapped_uid(&read_text(pid, "uid_map")?, uid)
}

pub(crate) fn mapped_uid(uid_map: &str, uid: u32) -> Option<u32> {
    uid_map.lines().find_map(|line| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let (inside, outside, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        uid.checked_sub(outside).filter(|offset| *offset < count)?.checked_add(inside)
    })
}

/// The folder that a process's `$HOME` names, where that is its user's. No other variable's
/// value is kept.
///
/// A hidden folder is refused: with `HOME=~/.ssh`, a key would no longer lie in `~/.ssh`.
pub fn home(pid: u32, uid: u32, view: &View) -> Option<String> {
    let environment = read(pid, "environ", ENVIRONMENT_LIMIT)?;
    let given = environment
        .split(|byte| *byte == 0)
        .find_map(|variable| variable.strip_prefix(b"HOME=/"))?;
    let folder = text::from_bytes(&view.resolve(b"", given, true));
    let is_own = view.status(&folder).is_some_and(|status| status.st_uid == uid);
    (is_own && !folder.is_empty() && !folder.contains("/.")).then_some(folder)
}

/// The names and values of a process's variables that are not empty. None where it shows no environment.
pub fn variables(pid: u32) -> Option<Vec<(String, String)>> {
    let environment = read(pid, "environ", ENVIRONMENT_LIMIT).filter(|bytes| !bytes.is_empty())?;
    Some(parse_variables(&environment))
}

pub(crate) fn parse_variables(environment: &[u8]) -> Vec<(String, String)> {
    let parse = |variable: &[u8]| {
        let name = &variable[..variable.iter().position(|byte| *byte == b'=')?];
        // Anything else may be a piece of a value, which a program has cut with a NUL.
        let is_name = name.len() <= NAME_LIMIT
            && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
        let value = &variable[name.len() + 1..];
        (is_name && !value.is_empty()).then(|| (text::from_bytes(name), text::from_bytes(value)))
    };
    environment.split(|byte| *byte == 0).filter_map(parse).collect()
}

pub fn origin(pid: u32) -> Origin {
    let cgroups = read_text(pid, "cgroup").unwrap_or_default();
    Origin {
        cgroup: cgroups
            .lines()
            .find_map(|line| line.strip_prefix("0::"))
            .unwrap_or_default()
            .into(),
        pid_namespace: namespace(pid, "pid"),
        mount_namespace: namespace(pid, "mnt"),
    }
}

/// Whether a stop has begun. It never completes while a thread waits in `vfork`.
pub fn is_stopping(pid: u32) -> bool {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let status =
        |task: fs::DirEntry| read_text(pid, &format!("task/{}/status", task.file_name().display()));
    threads.filter_map(status).any(|status| {
        let pending = field(&status, "ShdPnd").and_then(|mask| u64::from_str_radix(mask, 16).ok());
        let is_due =
            |signal: Signal| pending.is_some_and(|pending| pending >> (signal as i32 - 1) & 1 == 1);
        let has_stopped = field(&status, "State").is_some_and(|state| state.starts_with('T'));
        (has_stopped || is_due(Signal::SIGSTOP)) && !is_due(Signal::SIGKILL)
    })
}

pub(crate) fn credentials(pid: u32) -> Option<Credentials> {
    let status = read_text(pid, "status")?;
    let ids = |name| {
        let ids: Vec<u32> = field(&status, name)?
            .split_whitespace()
            .filter_map(|number| number.parse().ok())
            .collect();
        let [real, effective, _saved, filesystem] = ids.try_into().ok()?;
        Some([real, effective, filesystem])
    };
    let capabilities = u64::from_str_radix(field(&status, "CapEff")?, 16).ok()?;
    Some(Credentials { uids: ids("Uid")?, gids: ids("Gid")?, capabilities })
}

/// Where a candidate runs.
#[derive(Clone)]
pub struct Origin {
    pub cgroup: String,
    pub pid_namespace: Option<u32>,
    pub mount_namespace: Option<u32>,
}
