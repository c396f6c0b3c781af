//! The one session of a `run`.

use std::{os::fd::OwnedFd, path::Path};

use sensor_common::LAUNCHED;
use sensor_host::{clock::boot_time, host};
use sensor_model::event::Start;

use super::{Tracked, Tracker};
use crate::{
    checkout,
    checkpoints::{self, Helper},
    links, procfs,
    protocol::Message,
    survey::SurveyScope,
};

impl Tracker {
    /// Watches the launcher's next child. The launcher waits for this, so its look-ups hold up nothing.
    pub(crate) fn await_command(
        &mut self,
        given: Start,
        cwd: &Path,
        helper: Option<(Helper, OwnedFd)>,
    ) -> anyhow::Result<()> {
        let (inspector, time) = (&self.capture.inspector, self.capture.now());
        let view = inspector.own_view();
        let mut start = Start {
            host: host::name(inspector.config()),
            other_homes: host::homes(&view)
                .into_iter()
                .filter(|home| !given.homes.contains(home))
                .collect(),
            repository: host::repository(cwd),
            naming: host::naming(&view, procfs::namespace("self", "net")),
            sensor_paths: self.own_files.to_vec(),
            sensor_pid: self.capture.probes.main_pid,
            capture_pid: std::process::id(),
            secret_variables: inspector.secret_variables(given.launcher_pid).unwrap_or_default(),
            ..given
        };
        start.checkout = start.repository.as_ref().and_then(|top| checkout::read(top, &view));
        start.links = links::in_rules(inspector.config(), &start, &view);
        let workspace = start.repository.clone().or_else(|| Some(start.cwd.clone()));
        let known_files = inspector
            .survey(&SurveyScope { homes: start.homes.clone(), workspace, owner: None }, time);
        let permissions = inspector.permissions().survey(&start, &view);

        let guarded = self
            .guard
            .as_ref()
            .map(|guard| guard.add(LAUNCHED, start.clone().into(), inspector.clone()));
        if let Some(guarded) = &guarded {
            known_files.iter().for_each(|event| guarded.observe(event, true));
        }

        self.watch_for_candidates()?;
        self.capture.probes.membership.watch_next_child(start.launcher_pid)?;
        self.routing.routes.insert(LAUNCHED, LAUNCHED);
        self.sessions.insert(
            LAUNCHED,
            Tracked { awaits_command: true, guarded, ..Tracked::new(start.clone(), true) },
        );
        let hold = self.capture.inspector.config().checkpoints.hold.as_duration();
        if helper.as_ref().is_some_and(|(helper, _)| !helper.await_checkpoint(hold)) {
            checkpoints::say_late(&start);
        }
        self.announce(LAUNCHED, start, permissions, self.capture.now(), false);
        known_files
            .into_iter()
            .for_each(|event| self.messages.send(&Message::Event(LAUNCHED, event)));
        if let Some((_, channel)) = helper {
            self.messages.send_with(&Message::Helper(LAUNCHED), channel);
        }
        self.messages.send(&Message::Ready(self.status()));
        Ok(())
    }

    pub(super) fn note_command_end(&mut self) {
        // An exit may have been lost, which only a census shows.
        let census = self.take_census();
        self.defer(boot_time(), move |tracker| {
            let Some(tracked) = tracker.sessions.get_mut(&LAUNCHED) else { return };
            tracked.awaits_command = false;
            if tracked.is_exact && tracked.processes.is_empty() {
                tracker.end(LAUNCHED, tracker.capture.reached());
            } else {
                tracker.settle(&census);
            }
        });
    }
}
