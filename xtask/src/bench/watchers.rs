//! The sensor and its peers, each confined to the benchmark's own processes.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::Path,
    process::Command,
    thread,
    time::Duration,
};

use anyhow::Result;

use super::{
    sensor::{Sensor, checkpoints_for},
    stage::{Process, Stage, wait_until},
};
use crate::host;

const LOG: &str = "watcher.log";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Nothing,
    Empty,
    Sensor,
    Bpftrace,
    Strace,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Nothing, Self::Empty, Self::Sensor, Self::Bpftrace, Self::Strace];

    pub fn name(self) -> &'static str {
        ["nothing", "an empty program", "agent-sensor", "bpftrace", "strace"][self as usize]
    }
}

pub enum Watcher<'a> {
    Nothing,
    /// On `sys_exit`, where the sensor's syscall probe is.
    Empty(Process),
    Sensor(Sensor<'a>),
    Bpftrace(Process),
    /// It starts with each workload.
    Strace,
}

/// Running totals.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub seen: f64,
    pub cpu_nanoseconds: f64,
    /// Zero unless the kernel is asked to time programs.
    pub bpf_nanoseconds: f64,
}

/// It prints the calls that the workloads make, with their names.
fn script(cgroup: u64) -> String {
    let named = |call, name| {
        format!(
            "tracepoint:syscalls:sys_enter_{call} /cgroup == {cgroup}/ {{ printf(\"%d {call} %s\\n\", pid, {name}); }}\n"
        )
    };
    let address = "ntop(*(uint32 *)((uint64)args->uservaddr + 4))";
    let of_process = |event| {
        format!(
            "tracepoint:sched:sched_process_{event} /cgroup == {cgroup}/ {{ printf(\"%d {event}\\n\", pid); }}\n"
        )
    };
    let calls = [
        ("openat", "str(args->filename)"),
        ("execve", "str(args->filename)"),
        ("connect", address),
    ];
    calls.map(|(call, name)| named(call, name)).concat()
        + &["fork", "exit"].map(of_process).concat()
}

impl<'a> Watcher<'a> {
    pub fn start(kind: Kind, stage: &'a Stage) -> Result<Self> {
        let log = File::create(stage.path(LOG))?;
        Ok(match kind {
            Kind::Nothing => Self::Nothing,
            Kind::Strace => Self::Strace,
            Kind::Empty => Self::Empty(
                Process::start_and_hear(stage.command(stage.path("workload")).arg("empty"))?.0,
            ),
            Kind::Sensor => Self::Sensor(Sensor::start(stage, &checkpoints_for("workload"), &[])?),
            Kind::Bpftrace => {
                for (kind, place) in
                    [("tracefs", "/sys/kernel/tracing"), ("debugfs", "/sys/kernel/debug")]
                {
                    if fs::read_dir(Path::new(place))?.next().is_none() {
                        host::run(Command::new("mount").args(["-t", kind, kind, place]))?;
                    }
                }
                let mut bpftrace = stage.command("bpftrace");
                bpftrace.arg("-e").arg(script(stage.cgroup.metadata()?.ino())).stdout(log);
                let process = Process::start(&mut bpftrace)?;
                // The last probe that it attaches is one of these two.
                wait_until("bpftrace prints", || {
                    host::run(stage.within().args(["sh", "-c", "/bin/true; true"]))?;
                    let log = fs::read_to_string(stage.path(LOG))?;
                    Ok([" openat ", " exit\n"].iter().all(|text| log.contains(text)))
                })?;
                Self::Bpftrace(process)
            }
        })
    }

    /// A workload under this watcher, or beside it.
    pub fn work(&self, stage: &Stage, words: &[&str], is_watched: bool) -> Command {
        // Within its scope, the sensor treats a bystander as it does any process of a whole host.
        let is_within = is_watched || matches!(self, Self::Sensor(_));
        let mut command = if is_within { stage.within() } else { stage.command("env") };
        if is_watched && matches!(self, Self::Strace) {
            command.args([
                "strace",
                "-f",
                "--seccomp-bpf",
                "-e",
                "signal=none",
                "-e",
                "trace=openat,execve,connect,vfork,clone",
                "-A",
                "-o",
            ]);
            command.arg(stage.path(LOG));
        }
        command.arg(stage.path(if is_watched { "workload" } else { "bystander" })).args(words);
        command
    }

    /// Waits until it has caught up.
    pub fn read(&self, stage: &Stage) -> Result<Reading> {
        let lines = || {
            let log = fs::read(stage.path(LOG))?;
            let is_event = |line: &&[u8]| {
                line.first().is_some_and(u8::is_ascii_digit) && !line.ends_with(b"<unfinished ...>")
            };
            anyhow::Ok(log.split(|byte| *byte == b'\n').filter(is_event).count() as f64)
        };
        let (seen, process) = match self {
            Self::Nothing => (0.0, None),
            Self::Empty(process) => (0.0, Some(process)),
            Self::Strace => (lines()?, None),
            Self::Sensor(sensor) => (sensor.status()?.get("events")?, Some(&sensor.process)),
            Self::Bpftrace(process) => {
                let mut size = None;
                wait_until("bpftrace has caught up", || {
                    thread::sleep(Duration::from_millis(30));
                    let now = stage.path(LOG).metadata()?.len();
                    Ok(size.replace(now) == Some(now))
                })?;
                (lines()?, Some(process))
            }
        };
        let Some(process) = process else { return Ok(Reading { seen, ..Reading::default() }) };
        let cpu_seconds = match self {
            Self::Sensor(sensor) => sensor.cpu_seconds()?,
            _ => process.cpu_seconds()?,
        };
        Ok(Reading {
            seen,
            cpu_nanoseconds: cpu_seconds * 1e9,
            bpf_nanoseconds: process.bpf_total("prog", "run_time_ns")?,
        })
    }
}
