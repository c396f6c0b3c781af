//! Standing in for the command while it runs, and waiting for the sensor's verdict after it.

use std::{
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::ExitStatusExt,
    },
    process::{Child, ExitCode},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{self, Signal},
        signalfd::SignalFd,
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::{Pid, getpgrp},
};
use sensor_capture::procfs;
use sensor_host::console;

use super::{
    channel::{Channel, FromLauncher, FromSensor, Verdict},
    desktop::Desktop,
    guarding::Guarding,
    terminal::Terminal,
};

/// For so many milliseconds, a launcher that is about to stop waits for the sensor to print.
const PRINTING_WAIT: u16 = 2000;

pub struct Supervisor {
    pub signals: SignalFd,
    pub channel: Channel,
    pub terminal: Option<Terminal>,
    pub desktop: Option<Desktop>,
    pub guarding: Guarding,
    /// Whether the sensor is alive.
    pub is_watched: bool,
}

impl Supervisor {
    /// Passes signals on until the command ends, and returns its status.
    pub fn supervise(&mut self, child: &mut Child) -> anyhow::Result<ExitCode> {
        let command = Pid::from_raw(child.id().cast_signed());
        loop {
            self.wait()?;
            while self.is_watched && self.channel.is_ready() {
                self.receive();
            }
            if !self.is_watched {
                self.guarding.stand_by();
            }
            if self.terminal.as_mut().is_some_and(Terminal::hand_back) {
                // So that it draws its screen again.
                signal::killpg(getpgrp(), Signal::SIGWINCH)?;
            }
            self.pass_signals_on(command)?;
            if let Some(status) = child.try_wait()? {
                if status.signal().is_some() {
                    self.terminal.iter_mut().for_each(Terminal::restore);
                }
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                return Ok(ExitCode::from(code.unwrap_or_default() as u8));
            }
            // The caller's shell sees only this process, and waits for it to stop too.
            let stop = waitid(Id::Pid(command), WaitPidFlag::WNOHANG | WaitPidFlag::WSTOPPED);
            let has_stopped = matches!(stop, Ok(WaitStatus::Stopped(..)));
            if self.terminal.is_some() && (has_stopped || procfs::is_stopping(child.id())) {
                self.stop()?;
            }
        }
    }

    fn pass_signals_on(&self, command: Pid) -> anyhow::Result<()> {
        while let Some(info) = self.signals.read_signal()? {
            let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
            // What the terminal sends, or the command sends to its group, has reached it already.
            // A hang-up is the exception: it goes to the session's leader alone.
            let sender = Pid::from_raw(info.ssi_pid.cast_signed());
            let is_from_outside = info.ssi_code <= 0 && sender != command && sender != Pid::this();
            if signal != Signal::SIGCHLD
                && (is_from_outside || (signal == Signal::SIGHUP && info.ssi_code > 0))
            {
                // It may have ended just now.
                let _ = signal::kill(command, signal);
            }
        }
        Ok(())
    }

    /// The alert that has frozen the command is printed before the shell's prompt.
    fn stop(&mut self) -> anyhow::Result<()> {
        self.terminal.iter_mut().for_each(Terminal::restore);
        if self.is_watched && self.channel.send(&FromLauncher::Stopping, &[]).is_ok() {
            while self.channel.is_ready_within(PRINTING_WAIT.into())
                && matches!(self.receive(), Some(FromSensor::Notice(_) | FromSensor::Refused(..)))
            {
            }
        }
        Ok(signal::raise(Signal::SIGSTOP)?)
    }

    /// None where the sensor has gone.
    fn receive(&mut self) -> Option<FromSensor> {
        let message = self.channel.receive();
        match (&message, &mut self.desktop) {
            (Some(FromSensor::Notice(summary)), Some(desktop)) => desktop.notify(summary),
            (Some(FromSensor::Notice(_) | FromSensor::Shown), _) => {}
            (Some(FromSensor::Refused(id, explanation)), _) => {
                self.guarding.explain(explanation);
                // The next message shows where the sensor has gone.
                let _ = self.channel.send(&FromLauncher::Told(*id), &[]);
            }
            _ => self.is_watched = false,
        }
        if matches!(message, None | Some(FromSensor::Failed(_))) {
            console::say(
                "the sensor has died, and the command is no longer watched. Start the command again to watch it",
            );
        }
        message
    }

    /// None where the sensor has gone, or the caller asks for an end before it has answered.
    pub fn await_verdict(&mut self) -> anyhow::Result<Option<Verdict>> {
        // Where the sensor has gone, the missing answer says so.
        let _ = self.channel.send(&FromLauncher::Exited, &[]);
        while self.is_watched {
            self.wait()?;
            let signal = self.signals.read_signal()?;
            let signal = signal.map(|info| Signal::try_from(info.ssi_signo.cast_signed()));
            if matches!(signal, Some(Ok(Signal::SIGINT | Signal::SIGTERM))) {
                break;
            }
            if self.channel.is_ready()
                && let Some(FromSensor::Finished(verdict)) = self.receive()
            {
                return Ok(Some(verdict));
            }
        }
        Ok(None)
    }

    fn wait(&self) -> nix::Result<()> {
        if self.is_watched && self.channel.is_ready() {
            return Ok(());
        }
        let sources: [BorrowedFd; 2] = [self.signals.as_fd(), self.channel.as_fd()];
        let mut sources = sources.map(|source| PollFd::new(source, PollFlags::POLLIN));
        match poll(&mut sources[..1 + usize::from(self.is_watched)], PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
