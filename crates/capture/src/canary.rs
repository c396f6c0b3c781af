//! Proving that each probe fires. One can attach and still stay silent.

use std::{
    fs::{self, File},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    process::{Command, Stdio},
};

use anyhow::Context;
use nix::{
    sys::signal::{Signal, kill},
    unistd::getppid,
};
use sensor_common::{LAUNCHED, record::Source};
use sensor_host::{clock::boot_time, host};
use sensor_model::{
    event::{Event, ProcessEvent, What},
    heartbeat::Coverage,
};

use crate::{Capture, Record, blind_spots};

const TRACEPOINTS: [&str; 5] = ["fork", "exec", "syscall", "signal", "exit"];
/// One for each way in which hooks can be silent: fexit, and LSM's two optional families.
const HOOKS: [&str; 3] = ["open", "path", "socket"];
const OPENED: &str = "/proc/self/comm";

/// What the canary does, as a child of the sensor. It changes nothing and sends nothing: its
/// signal is one that is ignored by default, and no socket has the name that it connects to.
pub fn sing() -> anyhow::Result<()> {
    File::open(OPENED)?;
    // The kernel refuses this, after it has asked the hook.
    let _ = fs::remove_file(OPENED);
    // The syscall probe reports the bind, and a hook the connect, even where a policy refuses them.
    let name =
        SocketAddr::from_abstract_name(format!("agent-sensor-canary-{}", host::random_id()?))?;
    let _ = UnixDatagram::bind_addr(&name);
    let _ = UnixDatagram::unbound().and_then(|socket| socket.connect_addr(&name));
    Ok(kill(getppid(), Signal::SIGURG)?)
}

/// The probe that an event vouches for. Its contents show that the kernel's fields were read right.
fn probe_of(record: &Record, event: &Event, canary: u32) -> Option<&'static str> {
    let What::Process(actor, process_event) = &event.what else { return None };
    let is_hooks = record.header.source == Source::Kernel;
    let probe = match process_event {
        ProcessEvent::Fork => "fork",
        ProcessEvent::Exec(exec)
            if exec.args.last().is_some_and(|argument| argument == "internal-canary") =>
        {
            "exec"
        }
        ProcessEvent::Open(open) if is_hooks && open.name.path.ends_with("/comm") => "open",
        ProcessEvent::Open(open) if open.name.path.ends_with("/comm") => "syscall",
        ProcessEvent::Change(change) if is_hooks && change.name.path.ends_with("/comm") => "path",
        ProcessEvent::Socket(_) if is_hooks => "socket",
        ProcessEvent::Socket(socket) if socket.handed.is_none() => "syscall",
        ProcessEvent::Control(control) if control.target == std::process::id() => "signal",
        ProcessEvent::Exit => "exit",
        _ => return None,
    };
    (actor.pid == canary).then_some(probe)
}

impl Capture {
    /// Falls back to tracepoints where the hooks are silent.
    pub fn try_probes(&mut self) -> anyhow::Result<Coverage> {
        let fired = self.hear_canary()?;
        let hooks = &mut self.probes.hooks;
        let silent: Vec<&str> = HOOKS.into_iter().filter(|probe| !fired.contains(probe)).collect();
        if hooks.are_in_use() && !silent.is_empty() {
            hooks.give_up(format!("these attach and do not fire: {}", silent.join(", ")))?;
        }
        let hooked = if hooks.are_in_use() { &HOOKS[..] } else { &[] };
        let probes = TRACEPOINTS.iter().chain(hooked).map(|probe| probe.to_string());
        let (firing, silent) = probes.partition(|probe| fired.contains(&probe.as_str()));
        let mut coverage = Coverage { firing, silent, ..Coverage::default() };
        self.describe_set(&mut coverage);
        Ok(coverage)
    }

    /// Fills in which set is in use, and what follows from that.
    pub(crate) fn describe_set(&self, coverage: &mut Coverage) {
        let hooks = &self.probes.hooks;
        coverage.set = if hooks.are_in_use() { "hooks" } else { "tracepoints" }.into();
        (coverage.no_hooks, coverage.blind_spots) =
            (hooks.absence.clone(), blind_spots::list(&self.probes));
    }

    pub(crate) fn has_hooks(&self) -> bool {
        self.probes.hooks.are_in_use()
    }

    fn hear_canary(&mut self) -> anyhow::Result<Vec<&'static str>> {
        self.probes.membership.watch_next_child(std::process::id())?;
        let mut canary = Command::new("/proc/self/exe");
        let mut canary = canary
            .arg("internal-canary")
            .stdin(Stdio::null())
            .spawn()
            .context("cannot start the canary. Let the sensor run its own program")?;
        canary.wait()?;
        let (ended, mut fired, mut others) = (boot_time(), Vec::new(), Vec::new());
        while !self.has_reached(ended) {
            for record in self.next_records() {
                match record.header.session {
                    LAUNCHED => {
                        fired.extend(
                            self.inspector
                                .event(&record, self.time_of(&record), None)
                                .and_then(|event| probe_of(&record, &event, canary.id())),
                        );
                    }
                    _ => others.push(record),
                }
            }
        }
        self.held = others;
        self.probes.membership.drop_session(LAUNCHED);
        Ok(fired)
    }
}
