//! Following a session's changes to agents' permission files.

use sensor_common::SessionNumber;
use sensor_host::view::View;
use sensor_model::{
    event::{Deed, Event, FileKind, Operation, Outcome, Start, What, Widening},
    time::{Span, Time},
};

use crate::{
    Capture,
    permission_files::{CLOCK_SLACK, Waiting},
    procfs,
};

/// The probes show a file's opening, and not the writes. So it is looked at this often afterwards,
/// for this long.
const POLL_INTERVAL: Span = Span::milliseconds(250);
const POLLING_LASTS: Span = Span::seconds(8);
const WAITING_LIMIT: usize = 64;

impl Capture {
    /// Reads the permission files that a session starts with.
    pub fn survey_permissions(&mut self, start: &Start, view: &View) {
        let folders = start.homes.iter().chain(&start.repository).chain([&start.cwd]);
        let ends = || self.permissions.rules.iter().map(|(end, _)| end);
        let paths: Vec<String> =
            folders.flat_map(|folder| ends().map(move |end| format!("{folder}{end}"))).collect();
        let now = self.now().plus(CLOCK_SLACK);
        for path in paths.into_iter().filter(|path| view.status(path).is_some()) {
            self.permissions.refresh(&path.into(), view, now);
        }
    }

    /// Notes an event that reads or changes an agent's permissions. A change is looked at by
    /// `settle_permissions`.
    pub fn follow_permissions(&mut self, session: SessionNumber, event: &Event) {
        let What::Process(actor, deed) = &event.what else { return };
        let (names, writes) = match deed {
            Deed::Open(open) if open.outcome == Outcome::Ok && open.kind != FileKind::Folder => {
                ([Some(&open.name), None], open.writes)
            }
            Deed::Change(change) if change.outcome == Outcome::Ok => {
                let moved = change.from.as_ref().filter(|_| change.operation == Operation::Rename);
                ([Some(&change.name), moved], true)
            }
            _ => return,
        };
        let until = event.time.plus(POLLING_LASTS);
        for name in names.into_iter().flatten() {
            for path in self.permissions.affected_by(&name.path) {
                let view = self.view(actor.pid, procfs::namespace(actor.pid, "mnt"));
                let files = &mut self.permissions;
                if !writes {
                    files.refresh(&path, &view, event.time);
                } else if let Some(waiting) =
                    files.waiting.iter_mut().find(|waiting| waiting.path == path)
                {
                    (waiting.session, waiting.until) = (session, until);
                } else if files.waiting.len() < WAITING_LIMIT {
                    files.waiting.push(Waiting { session, path, view, due: event.time, until });
                }
            }
        }
    }

    /// Looks at the files that are due, and at all those of a session that is ending. Returns an
    /// event for each that is wider than it was.
    pub fn settle_permissions(
        &mut self,
        ending: Option<SessionNumber>,
    ) -> Vec<(SessionNumber, Event)> {
        let now = self.reached();
        let is_due = |waiting: &mut Waiting| {
            ending.map_or(waiting.due <= now, |session| waiting.session == session)
        };
        let due: Vec<Waiting> = self.permissions.waiting.extract_if(.., is_due).collect();
        let mut events = Vec::new();
        for waiting in due {
            let is_last = ending.is_some() || waiting.until <= now;
            let widening = self.permissions.update(&waiting.path, &waiting.view, is_last);
            events.extend(widening.map(|widening| (waiting.session, self.widened(widening, now))));
            if !is_last {
                self.permissions.waiting.push(Waiting { due: now.plus(POLL_INTERVAL), ..waiting });
            }
        }
        events
    }

    fn widened(&self, mut widening: Widening, time: Time) -> Event {
        for name in widening.added.iter_mut().chain(&mut widening.removed) {
            *name = self.decoder.redactor.text(name.as_bytes());
        }
        Event { time, what: What::Widened(widening) }
    }
}
