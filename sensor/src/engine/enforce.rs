//! Stopping a session at its alert, and letting it go on.

use std::{collections::HashSet, io};

use sensor_capture::SessionStopper;
use sensor_common::{LAUNCHED, SessionNumber};
use sensor_model::{
    config::{Mode, Stop},
    event::{Event, What},
    text::short_id,
    time::Time,
    verdict::Halt,
};

use super::{Engine, Followed};

impl Engine {
    /// What an alert brings about.
    pub(super) fn enforce(&mut self, followed: &mut Followed) {
        if followed.mode() == Mode::Enforce && followed.halt.is_none() && self.stopper.is_some() {
            let halt = match self.config.enforce.stop {
                Stop::Freeze => Halt::Frozen,
                Stop::Kill => Halt::Killed,
            };
            self.halt(followed, halt);
        }
    }

    /// Like all that follows, it reports a failure itself, and returns whether there was none.
    pub fn halt(&mut self, followed: &mut Followed, halt: Halt) -> bool {
        followed.halt = followed.halt.max(Some(halt));
        followed.session.has_unsaved_changes = true;
        self.restrain(followed)
    }

    /// Makes the kernel and the session's processes agree with its mode and its state. For a
    /// stopped session this is repeated, since others can wake its processes.
    pub fn restrain(&mut self, followed: &mut Followed) -> bool {
        let (number, is_guarded) = (number_of(followed), followed.mode() == Mode::Enforce);
        if followed.halt == Some(Halt::Frozen)
            && self.stopper.as_ref().is_some_and(|stopper| stopper.is_killed(number))
        {
            return self.halt(followed, Halt::Killed);
        }
        self.use_stopper(|stopper| match followed.halt {
            Some(halt) => stopper.halt(number, halt),
            None => stopper.allow(number, is_guarded),
        })
    }

    /// Ends the commands whose alerts have not been accepted, and lets the rest go on.
    ///
    /// Wakes its processes even where it is not known to be frozen: the sensor that froze it may
    /// have died before it could store that.
    pub fn release(&mut self, followed: &mut Followed, now: Time) -> Result<bool, String> {
        // A snapshot sends the revisions that are waiting, and takes in what has been accepted.
        followed.session.hasten_snapshot();
        self.handle(followed, &Event { time: now, what: What::Tick });
        if followed.halt == Some(Halt::Killed) {
            return Err(
                "this session has been killed, and cannot go on. Start the agent again".into()
            );
        }
        let offenders = match followed.session.offenders() {
            _ if followed.halt.is_none() => HashSet::new(),
            Ok(offenders) => offenders,
            Err(alert) => {
                let hints = &self.outputs.hints;
                return Err(format!(
                    "the agent's own process was sending, and would finish that. If it may, run `{}` first; or else `{}`",
                    hints.command(&format!("alerts accept {}", followed.records.alert_id(alert))),
                    hints.command(&format!(
                        "sessions kill {}",
                        short_id(&followed.start.session_id)
                    )),
                ));
            }
        };
        // Before anything wakes, or it would finish what it was stopped for.
        if !self.use_stopper(|stopper| stopper.kill_some(number_of(followed), &offenders)) {
            return Ok(false);
        }
        followed.halt = None;
        followed.session.detector.note_release();
        self.save(followed);
        Ok(self.restrain(followed) & self.use_stopper(|stopper| stopper.wake(number_of(followed))))
    }

    /// Takes a session that has ended out of the kernel's table.
    pub(super) fn lift(&mut self, followed: &Followed) {
        self.use_stopper(|stopper| stopper.allow(number_of(followed), false));
    }

    fn use_stopper(&mut self, work: impl FnOnce(&mut SessionStopper) -> io::Result<()>) -> bool {
        let Some(Err(error)) = self.stopper.as_mut().map(work) else {
            if self.stopper.as_ref().is_some_and(SessionStopper::is_idle) {
                self.stop_fault.clear();
            }
            return true;
        };
        let remedy = if error.kind() == io::ErrorKind::PermissionDenied {
            "Give the sensor CAP_KILL"
        } else {
            "Run `agent-sensor doctor`"
        };
        self.stop_fault.report(format!(
            "a session could not be stopped or released in full: {error}. {remedy}"
        ));
        false
    }
}

impl Followed {
    /// An incident from before `enforce` has stopped nothing, so its repeat must raise another alert.
    pub(super) fn arm(&mut self) {
        if self.mode() == Mode::Enforce {
            self.session.detector.note_release();
        }
    }
}

fn number_of(followed: &Followed) -> SessionNumber {
    followed.kernel_session.as_ref().map_or(LAUNCHED, |kernel_session| kernel_session.number)
}
