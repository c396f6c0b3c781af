//! Following a session's changes to agents' permission files.

use std::mem;

use sensor_common::SessionNumber;
use sensor_host::clock::boot_time;
use sensor_model::{
    event::{Event, FileKind, Operation, Outcome, ProcessEvent, What, Widening},
    time::Span,
};

use super::{Step, Tracker, lookups::Subject};
use crate::{
    permission_files::{CLOCK_SLACK, FileSnapshot, UnreportedWidening, Waiting},
    procfs,
    protocol::Message,
};

/// The probes show a file's opening, and not the writes. So it is looked at this often afterwards.
const POLL_INTERVAL: Span = Span::milliseconds(250);

impl Tracker {
    pub(super) fn take_surveyed_permissions(&mut self, looks: Vec<FileSnapshot>) {
        let now = self.capture.now().plus(CLOCK_SLACK);
        looks.into_iter().for_each(|look| self.permissions.refresh(look, now));
    }

    /// Notes an event that reads or changes an agent's permissions.
    pub(super) fn follow_permissions(&mut self, session: SessionNumber, event: &Event) {
        let What::Process(actor, process_event) = &event.what else { return };
        let (names, writes) = match process_event {
            ProcessEvent::Open(open)
                if open.outcome == Outcome::Ok && open.kind != FileKind::Folder =>
            {
                ([Some(&open.name), None], open.writes)
            }
            ProcessEvent::Change(change) if change.outcome == Outcome::Ok => {
                let moved = change.from.as_ref().filter(|_| change.operation == Operation::Rename);
                ([Some(&change.name), moved], true)
            }
            _ => return,
        };
        for name in names.into_iter().flatten() {
            for path in self.capture.inspector.permissions().affected_by(&name.path) {
                let waiting = Waiting {
                    session,
                    user: self.sessions.get(&session).map_or(0, super::Tracked::user),
                    path,
                    pid: actor.pid,
                    mount_namespace: procfs::namespace(actor.pid, "mnt"),
                    due: event.time,
                    until: event.time.plus(Widening::SHOWS_WITHIN),
                };
                if writes {
                    self.permissions.await_change(waiting);
                } else {
                    self.look_at(waiting, |tracker, read, look| {
                        tracker.permissions.refresh(look, read.due);
                    });
                }
            }
        }
    }

    fn look_at(&mut self, waiting: Waiting, finish: fn(&mut Self, &Waiting, FileSnapshot)) {
        let subject = Subject::session(waiting.session, waiting.user);
        let look = move |tracker: &mut Self| {
            let known = tracker.permissions.version_of(&waiting.path);
            tracker.look_up(
                subject,
                (waiting, known, finish),
                |inspector, (waiting, known, _)| {
                    let view = inspector.view(waiting.pid, waiting.mount_namespace);
                    inspector.permissions().look(&waiting.path, &view, *known)
                },
                |tracker, (waiting, _, finish), look| finish(tracker, waiting, look),
            );
        };
        self.do_next([Step::Task(subject.lane, Box::new(look))]);
    }

    pub(super) fn check_due_permissions(&mut self) {
        let now = self.capture.reached();
        // A lane that is held back may hold the session's end, and nothing may follow that.
        self.report_widenings(|tracker, found| {
            tracker.capture.has_reached(found.seen_at)
                && tracker.holding_lane(found.session).is_none()
        });
        self.check_permissions(|waiting| waiting.due <= now, false);
    }

    /// Looks at the chosen files, and notes each that is wider than it was.
    pub(super) fn check_permissions(
        &mut self,
        is_chosen: impl Fn(&Waiting) -> bool,
        is_last: bool,
    ) {
        let (now, mut chosen) = (self.capture.reached(), Vec::new());
        self.permissions.waiting.retain_mut(|waiting| {
            if !is_chosen(waiting) {
                return true;
            }
            let until = if is_last { now } else { waiting.until };
            chosen.push(Waiting { due: now, until, ..waiting.clone() });
            waiting.due = now.plus(POLL_INTERVAL);
            now < until
        });
        chosen.into_iter().for_each(|waiting| self.look_at(waiting, Self::note_widening));
    }

    fn note_widening(&mut self, waiting: &Waiting, look: FileSnapshot) {
        let (seen_at, now) = (boot_time(), self.capture.now());
        // Events keep their order, whatever time a network filesystem gives the file.
        let changed_at = look.changed_at().unwrap_or(waiting.due).min(now).max(waiting.due);
        let Some(mut widening) = self.permissions.update(look, waiting.until <= waiting.due) else {
            return;
        };
        for name in widening.added.iter_mut().chain(&mut widening.removed) {
            *name = self.capture.inspector.redactor().text(name.as_bytes());
        }
        let session = waiting.session;
        let unreported = UnreportedWidening { session, widening, changed_at, seen_at };
        self.permissions.widenings.push(unreported);
        self.capture.waker().wake();
    }

    pub(super) fn report_widenings(
        &mut self,
        is_chosen: impl Fn(&Self, &UnreportedWidening) -> bool,
    ) {
        let all = mem::take(&mut self.permissions.widenings);
        let (chosen, others): (Vec<_>, _) =
            all.into_iter().partition(|found| is_chosen(self, found));
        self.permissions.widenings = others;
        for UnreportedWidening { session, widening, changed_at, .. } in chosen {
            let event = Event { time: changed_at, what: What::Widened(widening) };
            self.perform(Step::Send(session, Message::Event(session, event).into()));
        }
    }
}
