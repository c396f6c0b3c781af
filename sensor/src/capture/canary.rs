//! Proving that each probe fires. One can attach and still stay silent.

use std::{
    fs::File,
    process::{Command, Stdio},
};

use anyhow::Context;
use nix::{
    sys::signal::{Signal, kill},
    unistd::getppid,
};
use sensor_common::LAUNCHED;

use super::{Capture, clock::boot_time};
use crate::{
    event::{Deed, Event, What},
    export::heartbeat::Coverage,
};

const PROBES: [&str; 5] = ["fork", "exec", "syscall", "signal", "exit"];
const OPENED: &str = "/proc/self/comm";

/// What the canary does, as a child of the sensor. Its signal is one that is ignored by default.
pub fn sing() -> anyhow::Result<()> {
    File::open(OPENED)?;
    Ok(kill(getppid(), Signal::SIGURG)?)
}

/// The probe that an event vouches for. Its contents show that the kernel's fields were read right.
fn probe_of(event: &Event, canary: u32) -> Option<&'static str> {
    let What::Process(actor, deed) = &event.what else { return None };
    let probe = match deed {
        Deed::Fork => "fork",
        Deed::Exec(exec) if exec.args.last().is_some_and(|it| it == "internal-canary") => "exec",
        Deed::Open(open) if open.name.path.ends_with("/comm") => "syscall",
        Deed::Control(control) if control.target == std::process::id() => "signal",
        Deed::Exit => "exit",
        _ => return None,
    };
    (actor.pid == canary).then_some(probe)
}

impl Capture {
    pub fn try_probes(&mut self) -> anyhow::Result<Coverage> {
        self.probes.membership.watch_next_child(std::process::id())?;
        let mut canary = Command::new("/proc/self/exe");
        let mut canary = canary
            .arg("internal-canary")
            .stdin(Stdio::null())
            .spawn()
            .context("cannot start the canary. Let the sensor run its own program")?;
        canary.wait()?;
        let (ended, mut firing, mut others) = (boot_time(), Vec::new(), Vec::new());
        while !self.has_reached(ended) {
            for record in self.next_records() {
                match record.header.session {
                    LAUNCHED => {
                        firing
                            .extend(self.event(&record).and_then(|it| probe_of(&it, canary.id())));
                    }
                    _ => others.push(record),
                }
            }
        }
        self.held = others;
        self.probes.membership.drop_session(LAUNCHED);
        let (firing, silent) =
            PROBES.map(String::from).into_iter().partition(|it| firing.contains(&it.as_str()));
        Ok(Coverage { set: "tracepoints".into(), firing, silent, pinned: false })
    }
}
