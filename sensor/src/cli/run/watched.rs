//! Following the session of a `run` until its last process has ended.

use std::os::fd::OwnedFd;

use nix::sys::signalfd::SignalFd;
use rustix::process::{Signal, pidfd_send_signal};
use sensor_capture::{Capture, procfs};
use sensor_common::LAUNCHED;
use sensor_host::console;
use sensor_model::{
    config::Mode,
    event::{Deed, Event, What},
    text::{counted, shorten},
    time::Time,
    verdict::{Halt, Severity},
};

use super::{
    channel::{Channel, FromLauncher, FromSensor, Verdict},
    recorder::Recorder,
    screen::Screen,
};
use crate::{
    daemon::control::{Request, RunSocket},
    engine::{Engine, Followed},
};

const NAMES_SHOWN: usize = 3;

pub struct Watched<'a> {
    pub capture: Capture,
    pub engine: Engine,
    pub followed: Followed,
    pub recorder: Recorder,
    pub socket: Option<RunSocket>,
    pub launcher: Option<OwnedFd>,
    pub channel: &'a mut Channel,
    pub screen: Screen,
    pub fail_on: Option<Severity>,
}

/// The launcher's state.
#[derive(Clone, Copy)]
enum Stage {
    Running,
    /// The command ended then, and the launcher waits for the verdict.
    Waiting {
        since: Time,
        is_told: bool,
    },
    /// It has had its answer, or was killed. That is no way out of being watched.
    Gone,
}

impl Watched<'_> {
    pub fn handle(&mut self, events: &[Event]) {
        for event in events {
            self.capture.follow_permissions(LAUNCHED, event);
            self.recorder.write(event);
            self.engine.handle(&mut self.followed, event);
        }
        self.capture.prioritise(&mut self.engine.marks);
    }

    /// `env HOME=… agent` gives the agent another home than the launcher has.
    fn add_home(&self, event: &mut Event) {
        if let What::Process(actor, Deed::Exec(exec)) = &mut event.what
            && actor.ppid == self.followed.start.launcher_pid
        {
            let view = self.capture.view(actor.pid, procfs::namespace(actor.pid, "mnt"));
            let home = procfs::home(actor.pid, exec.credentials.uids[0], &view);
            exec.home = home.filter(|home| !self.followed.start.homes.contains(home));
        }
    }

    /// Waits some tens of milliseconds where nothing happens.
    fn advance(&mut self) {
        let records = self.capture.next_records();
        let mut events: Vec<Event> =
            records.iter().filter_map(|record| self.capture.event(record)).collect();
        events.iter_mut().for_each(|event| self.add_home(event));
        let capture = &mut self.capture;
        let (time, is_tick) = (capture.reached(), capture.take_tick());
        let losses = capture.take_losses().into_iter();
        events.extend(losses.map(|(_, count)| Event { time, what: What::Lost(count) }));
        events.extend(is_tick.then_some(Event { time, what: What::Tick }));
        self.handle(&events);
        self.settle_permissions(false);
        if is_tick {
            self.engine.tick();
            self.screen.show_if_free();
        }
        if is_tick && self.followed.halt == Some(Halt::Frozen) {
            // The kernel tells it nothing of a command that was frozen in `vfork`.
            self.wake_launcher(Signal::CHILD);
        }
        for summary in self.screen.take_notices() {
            self.tell_launcher(&FromSensor::Notice(summary));
        }
        self.answer_requests();
    }

    fn settle_permissions(&mut self, ends: bool) {
        let settled = self.capture.settle_permissions(ends.then_some(LAUNCHED));
        if !settled.is_empty() {
            self.handle(&settled.into_iter().map(|(_, event)| event).collect::<Vec<_>>());
        }
    }

    fn answer_requests(&mut self) {
        while let Some(asked) =
            self.socket.as_mut().and_then(|socket| socket.next_due(&self.capture))
        {
            let answer = asked.admit(&self.capture).and_then(|()| {
                let sessions = [&mut self.followed].into_iter();
                asked.answer_for(sessions, &mut self.engine, self.capture.reached())
            });
            if matches!(asked.request, Request::Resume(_) | Request::Kill(_)) && answer.is_ok() {
                // On a terminal it has stopped with its command.
                self.wake_launcher(Signal::CONT);
            }
            // The caller may have gone.
            let _ = asked.answer.send(answer);
        }
    }

    fn wake_launcher(&self, signal: Signal) {
        if let Some(launcher) = &self.launcher {
            // It may have gone.
            let _ = pidfd_send_signal(launcher, signal);
        }
    }

    fn tell_launcher(&mut self, message: &FromSensor) {
        // It may have gone.
        let _ = self.channel.send(message);
    }

    /// Lineage alone would wait for a lost exit for ever.
    fn has_no_processes(&self) -> bool {
        self.capture.probes.membership.members().next().is_none()
    }

    /// Ends the session, and returns whether any of its processes are left unwatched. None where
    /// the command never started.
    pub fn follow(&mut self, stop: &SignalFd) -> Option<bool> {
        let (mut stage, mut end) = (Stage::Running, None::<Time>);
        while end.is_none_or(|time| self.capture.reached() < time) {
            self.advance();
            if !matches!(stage, Stage::Gone) && self.channel.is_ready() {
                stage = match self.channel.receive() {
                    Some(FromLauncher::NotStarted) => return None,
                    Some(FromLauncher::Stopping) => {
                        self.screen.show_if_free();
                        self.tell_launcher(&FromSensor::Shown);
                        stage
                    }
                    Some(FromLauncher::Exited) => {
                        Stage::Waiting { since: self.capture.now(), is_told: false }
                    }
                    None => Stage::Gone,
                };
            }
            // Nobody is left to release what is frozen as the command ends.
            let is_over = match stage {
                Stage::Running => false,
                Stage::Waiting { .. } => self.has_no_processes() || self.followed.halt.is_some(),
                Stage::Gone => self.has_no_processes(),
            };
            if is_over || stop.read_signal().is_ok_and(|signal| signal.is_some()) {
                end = end.or(Some(self.capture.now()));
            } else if let Stage::Waiting { since, is_told } = stage
                && end.is_none()
            {
                stage = self.wait_for_leftovers(since, is_told);
            }
        }
        self.settle_permissions(true);
        let leaves_some = !self.has_no_processes() && self.followed.halt.is_none();
        self.handle(&[Event { time: self.capture.reached(), what: What::End }]);
        if self.followed.halt.is_some() {
            self.engine.halt(&mut self.followed, Halt::Killed);
        }
        Some(leaves_some)
    }

    /// Lets the launcher go once it has waited long enough for what the command has left running.
    fn wait_for_leftovers(&mut self, since: Time, is_told: bool) -> Stage {
        let (waited, settings) = (self.capture.reached().since(since), &self.engine.config.capture);
        let is_undecided = self.fail_on.is_some_and(|limit| self.worst() < Some(limit));
        if waited < settings.straggler_wait {
            return Stage::Waiting { since, is_told };
        }
        if is_undecided && waited < settings.verdict_wait {
            if !is_told {
                let (limit, left) = (String::from(settings.verdict_wait), self.leftovers());
                console::say(format_args!(
                    "the command has left {left} running; --fail-on waits up to {limit} for that to end"
                ));
            }
            return Stage::Waiting { since, is_told: true };
        }
        // The caller may read the outputs and the store as soon as the launcher has gone.
        self.followed.session.hasten_snapshot();
        self.handle(&[Event { time: self.capture.reached(), what: What::Tick }]);
        self.engine.tick();
        let hints = &self.engine.outputs.hints;
        self.followed.summary(hints).iter().for_each(console::say);
        console::say(format_args!(
            "the command has left {} running, which stays watched until it ends; `{}` will have any later alert",
            self.leftovers(),
            hints.command("alerts list")
        ));
        if is_undecided {
            console::say(
                "--fail-on has no verdict while that runs. Have the command end what it starts, or raise `verdict_wait` under [capture]",
            );
        }
        self.screen.show();
        // Where that fails, a caller who reads the pipe waits for the session's end.
        let _ = self.screen.let_go_of_pipe();
        let verdict = Verdict { worst: self.worst(), is_final: false, sensor_stays: true };
        self.tell_launcher(&FromSensor::Finished(verdict));
        Stage::Gone
    }

    /// The worst alert that anyone is to be paged for.
    pub fn worst(&self) -> Option<Severity> {
        self.followed.worst.filter(|_| self.followed.mode() != Mode::Shadow)
    }

    /// "sleep, node and 2 other programs".
    fn leftovers(&self) -> String {
        let processes = self.followed.session.lineage.processes();
        let mut names: Vec<String> =
            processes.map(|process| shorten(&process.image.program.name, 40)).collect();
        names.sort();
        names.dedup();
        let others = names.drain(NAMES_SHOWN.min(names.len())..).len() as u64;
        match (names.join(", "), others) {
            (names, _) if names.is_empty() => "a process".into(),
            (names, 0) => names,
            (names, _) => format!("{names} and {}", counted(others, "other program")),
        }
    }
}
