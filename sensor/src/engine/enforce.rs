//! Stopping a session at its alert, and letting it go on.

use std::{collections::HashSet, io, mem};

use sensor_capture::client::StopperClient;
use sensor_common::{LAUNCHED, SessionNumber};
use sensor_host::console::{self, Level};
use sensor_model::{
    config::{Mode, Stop},
    text::short_id,
    verdict::Halt,
};

use super::{Engine, WatchedSession};

impl Engine {
    /// Stops the session, where its mode is `enforce`.
    pub(super) fn enforce(&mut self, watched: &mut WatchedSession) {
        if watched.mode() == Mode::Enforce && watched.halt.is_none() && self.stopper.is_some() {
            let halt = match self.config.enforce.stop {
                Stop::Freeze => Halt::Frozen,
                Stop::Kill => Halt::Killed,
            };
            self.halt(watched, halt);
        }
    }

    /// Like all that follows, it reports a failure itself, and returns whether there was none.
    pub fn halt(&mut self, watched: &mut WatchedSession, halt: Halt) -> bool {
        watched.halt = watched.halt.max(Some(halt));
        watched.session.has_unsaved_changes = true;
        self.restrain(watched)
    }

    /// Makes the kernel and the session's processes agree with its mode and its state. For a
    /// stopped session this is repeated, since others can wake its processes.
    pub fn restrain(&mut self, watched: &mut WatchedSession) -> bool {
        let (number, is_guarded) = (number_of(watched), watched.mode() == Mode::Enforce);
        self.use_stopper(|stopper| {
            let halt = stopper.restrain(number, watched.halt, is_guarded)?;
            watched.session.has_unsaved_changes |= mem::replace(&mut watched.halt, halt) != halt;
            Ok(())
        })
    }

    /// Ends the commands whose alerts have not been accepted, and lets the rest go on.
    ///
    /// Wakes its processes even where it is not known to be frozen: the sensor that froze it may
    /// have died before it could store that.
    pub fn release(&mut self, watched: &mut WatchedSession) -> Result<bool, String> {
        watched.take_baseline();
        if watched.halt == Some(Halt::Killed) {
            return Err(
                "this session has been killed, and cannot go on. Start the agent again".into()
            );
        }
        let offenders = match watched.session.offenders() {
            _ if watched.halt.is_none() => HashSet::new(),
            Ok(offenders) => offenders,
            Err(alert) => {
                let hints = &self.outputs.hints;
                return Err(format!(
                    "the agent's own process was sending, and would finish that. If it may, run `{}` first; or else `{}`",
                    hints.command(&format!("alerts accept {}", watched.alert_id(&alert.incident))),
                    hints
                        .command(&format!("sessions kill {}", short_id(&watched.start.session_id))),
                ));
            }
        };
        // Before anything wakes, or it would finish what it was stopped for.
        if !self.end_processes(watched, offenders.into_iter().collect()) {
            return Ok(false);
        }
        watched.halt = None;
        watched.session.judge.note_release();
        self.save(watched);
        Ok(self.restrain(watched) & self.use_stopper(|stopper| stopper.wake(number_of(watched))))
    }

    pub fn end_processes(&mut self, watched: &WatchedSession, pids: Vec<u32>) -> bool {
        self.use_stopper(|stopper| stopper.kill(number_of(watched), pids))
    }

    pub fn say_frozen(&self, watched: &WatchedSession) {
        let id = short_id(&watched.start.session_id);
        let [resume, kill] = ["resume", "kill"]
            .map(|verb| self.outputs.hints.command(&format!("sessions {verb} {id}")));
        console::say_at(
            Level::Warning,
            format_args!(
                "the agent keeps trying other ways to what was refused, so its session is frozen until `{resume}` or `{kill}`"
            ),
        );
    }

    /// Takes a session that has ended out of the kernel's table.
    pub(super) fn lift(&mut self, watched: &WatchedSession) {
        self.use_stopper(|stopper| stopper.restrain(number_of(watched), None, false).map(drop));
    }

    fn use_stopper(&mut self, work: impl FnOnce(&mut StopperClient) -> io::Result<()>) -> bool {
        let Some(Err(error)) = self.stopper.as_mut().map(work) else {
            if self.stopper.as_ref().is_some_and(StopperClient::is_idle) {
                self.stop_fault.clear();
            }
            return true;
        };
        let remedy = match error.kind() {
            // The event loop reports that the capture process has gone.
            io::ErrorKind::BrokenPipe => return false,
            io::ErrorKind::PermissionDenied => "Give the sensor CAP_KILL",
            _ => "Run `agent-sensor doctor`",
        };
        self.stop_fault.report(format!(
            "a session could not be stopped or released in full: {error}. {remedy}"
        ));
        false
    }
}

impl WatchedSession {
    /// An incident from before `enforce` has stopped nothing, so its repeat must raise another alert.
    pub(super) fn arm(&mut self) {
        if self.mode() == Mode::Enforce {
            self.session.judge.note_release();
        }
    }
}

fn number_of(watched: &WatchedSession) -> SessionNumber {
    watched.kernel_session.as_ref().map_or(LAUNCHED, |kernel_session| kernel_session.number)
}
