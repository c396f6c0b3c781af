//! Serving the main process's requests. This thread looks at no user's filesystem, and waits for no
//! record, so a session is stopped at once.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use nix::sys::signal::Signal;
use sensor_common::NO_SESSION;
use sensor_host::{channel::Channel, clock::boot_time, console::one_line, pidfd};

use crate::{
    CaptureError,
    discovery::Discovery,
    guard::Guard,
    protocol::{Caller, Failure, Request, Wake},
    queries::Queries,
    sensitive_files::SensitiveFiles,
    stopper::SessionStopper,
    tracker::{Command, CommandSender, Tracker},
};

pub struct RequestServer {
    stopper: SessionStopper,
    sensitive_files: SensitiveFiles,
    queries: Queries,
    discovery: Option<Arc<Discovery>>,
    commands: CommandSender,
    launcher: Option<OwnedFd>,
    guard: Option<Arc<Guard>>,
}

impl RequestServer {
    pub fn new(
        tracker: &mut Tracker,
        commands: CommandSender,
        launcher: Option<OwnedFd>,
    ) -> Result<Self, CaptureError> {
        let probes = &mut tracker.capture.probes;
        Ok(Self {
            stopper: probes.take_stopper()?,
            sensitive_files: probes.share_sensitive_files()?,
            queries: probes.queries(),
            discovery: tracker.discovery.clone(),
            commands,
            launcher,
            guard: tracker.guard.clone(),
        })
    }

    /// The process ends once the main one has gone, or has sent what is no request.
    pub fn serve(mut self, channel: &Channel) {
        while let Ok((request, mut descriptors)) = channel.receive() {
            if self.answer(request, descriptors.pop(), channel).is_err() {
                break;
            }
        }
        self.commands.send(Command::Exit);
    }

    fn answer(
        &mut self,
        request: Request,
        descriptor: Option<OwnedFd>,
        channel: &Channel,
    ) -> io::Result<()> {
        let guard = self.guard.as_ref();
        let verdicts =
            guard.map(|guard| &guard.verdicts).inspect(|verdicts| verdicts.note_keepalive());
        match request {
            Request::Start(_) => return Err(io::ErrorKind::InvalidInput.into()),
            Request::Sync => self.commands.send(Command::Sync(boot_time())),
            Request::ApplySettings => self.commands.send(Command::ApplySettings),
            Request::CommandEnded => self.commands.send(Command::WatchedEnded),
            Request::Stop => self.commands.send(Command::Stop),
            Request::Prioritise(files) => {
                for (file, is_sensitive) in files {
                    self.sensitive_files.set(file, is_sensitive);
                    guard
                        .iter()
                        .filter(|_| is_sensitive)
                        .for_each(|guard| guard.note_sensitive(file));
                }
            }
            Request::Guard => {
                let (guard, listener) = guard
                    .filter(|_| self.discovery.is_none())
                    .zip(descriptor)
                    .ok_or(io::ErrorKind::InvalidInput)?;
                channel
                    .send(&guard.begin(Some(listener)).map_err(|error| one_line(&error)), &[])?;
            }
            Request::Revert { session, path } => self.commands.send(Command::Revert(session, path)),
            Request::Alive => {}
            Request::Allow { id, sends_need_verdict, without_datagrams } => {
                if let Some(guard) = guard {
                    guard.allow(id, sends_need_verdict, without_datagrams);
                }
            }
            Request::Explain(id, explanation) => {
                if let Some(guard) = guard {
                    guard.explain(id, explanation);
                }
            }
            Request::Refuse { id, ends_process } => {
                channel.send(
                    &verdicts.is_some_and(|verdicts| verdicts.refuse(id, ends_process)),
                    &[],
                )?;
            }
            Request::Release(id) => verdicts.into_iter().for_each(|verdicts| verdicts.release(id)),
            Request::WakeLauncher(wake) => {
                let signal = match wake {
                    Wake::Look => Signal::SIGCHLD,
                    Wake::Continue => Signal::SIGCONT,
                };
                // It may have gone.
                let _ = self.launcher.as_ref().map(|launcher| pidfd::signal(launcher, signal));
            }
            Request::Restrain { session, halt, is_guarded } => {
                let result = self.stopper.restrain(session, halt, is_guarded);
                channel.send(&result.map_err(Failure::from), &[])?;
            }
            Request::Kill { session, pids } => {
                let result = self.stopper.kill_some(session, &pids.into_iter().collect());
                channel.send(&result.map_err(Failure::from), &[])?;
            }
            Request::Continue(session) => {
                channel.send(&self.stopper.wake(session).map_err(Failure::from), &[])?;
            }
            Request::Inspect => {
                let member = descriptor.and_then(|process| self.queries.inspect(process.as_fd()));
                let caller = member.map(|member| Caller {
                    pid: member.pid,
                    is_watched: member.session != NO_SESSION,
                });
                channel.send(&caller, &[])?;
            }
            Request::AnnounceRun { launcher_pid, takes_over } => {
                let is_watched =
                    self.discovery.as_ref().zip(descriptor).is_some_and(|(discovery, sensor)| {
                        discovery.announce_run(
                            launcher_pid,
                            takes_over.then_some(sensor),
                            &self.queries,
                        )
                    });
                channel.send(&is_watched, &[])?;
            }
        }
        Ok(())
    }
}
