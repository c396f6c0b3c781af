//! The launcher's part in refusing: starting the command under its filter, and telling it why a call
//! fails.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    process::Child,
    sync::mpsc::channel,
    thread,
};

use anyhow::{Context, anyhow, bail};
use nix::sys::prctl;
use sensor_capture::guard::{explainer, install_filter, standby};
use sensor_host::console;
use sensor_model::{
    config::{Config, Mode},
    event::Explanation,
};

use super::channel::{Channel, FromLauncher, FromSensor};

pub struct Guarding {
    mode: Mode,
    fails_closed: bool,
    /// The command's user.
    uid: u32,
    listener: Option<OwnedFd>,
}

impl Guarding {
    pub fn new(config: &Config, agent: &str, uid: u32) -> Self {
        Self {
            mode: config.mode_of(agent),
            fails_closed: config.guard.fail_closed,
            uid,
            listener: None,
        }
    }

    /// Has `spawn` start the command, under the filter where the mode refuses.
    pub fn start(
        &mut self,
        sensor: &Channel,
        spawn: impl FnOnce() -> io::Result<Child> + Send,
    ) -> anyhow::Result<io::Result<Child>> {
        if !self.mode.refuses() {
            return Ok(spawn());
        }
        let ((sender, installed), (go, may_go)) = (channel(), channel::<()>());
        // A thread of its own takes the filter, which would otherwise hold the very message that
        // hands its listener over.
        let start = move || {
            sender.send(install_filter()).ok()?;
            may_go.recv().ok().map(|()| spawn())
        };
        thread::scope(|scope| {
            let starter = thread::Builder::new().spawn_scoped(scope, start)?;
            match installed.recv()? {
                Ok(listener) => self.hand_over(listener, sensor)?,
                Err(error) => self.go_without(&error)?,
            }
            { go }.send(())?;
            let started =
                starter.join().ok().flatten().context("the command's thread has failed")?;
            // Or the command could take the listener from here, and answer its own calls.
            prctl::set_dumpable(false)?;
            Ok(started)
        })
    }

    fn hand_over(&mut self, listener: OwnedFd, sensor: &Channel) -> anyhow::Result<()> {
        // Where the sensor has gone, the missing answer says so.
        let _ = sensor.send(&FromLauncher::Guard, &[listener.as_fd()]);
        self.listener = Some(listener);
        match sensor.receive() {
            Some(FromSensor::Guarding(result)) => result.map_err(|reason| anyhow!(reason)),
            _ => bail!(
                "the sensor ended before it was guarding. Look in the kernel's log for what stopped it"
            ),
        }
    }

    fn go_without(&self, error: &io::Error) -> anyhow::Result<()> {
        let cause = match error.kind() {
            io::ErrorKind::ResourceBusy => {
                "another program already holds this process's calls".into()
            }
            _ => format!("the kernel refuses a seccomp filter with a listener ({error})"),
        };
        if self.mode == Mode::Guard {
            bail!(
                "nothing can be refused here: {cause}. Start it outside any sandbox or guarded `run`, or use the mode `alert`"
            );
        }
        console::say(format_args!(
            "an alert stops the session, but nothing is refused first: {cause}"
        ));
        Ok(())
    }

    /// For when the sensor has gone, and the command runs on.
    pub fn stand_by(&mut self) {
        if let Some(listener) = self.listener.take() {
            let fails_closed = self.fails_closed;
            // Without this thread, the standby process is still there.
            let _ = thread::Builder::new()
                .spawn(move || standby::answer_if_standby_dies(listener, fails_closed));
        }
    }

    /// The launcher does this because it has its caller's rights over the command, and the sensor may
    /// take no descriptor.
    pub fn explain(&self, explanation: &Explanation) {
        explainer::carry_out(explanation, self.uid);
    }
}
