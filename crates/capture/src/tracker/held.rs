//! Passing a held call to the judge, behind all that has happened before it, and taking back what
//! could not be held.

use std::sync::Arc;

use sensor_common::{LAUNCHED, SessionNumber};
use sensor_model::event::{Event, HeldCall, What};

use super::{Step, Tracked, Tracker, lookups::Subject};
use crate::protocol::{HeldId, Message};

impl Tracker {
    pub(super) fn pass_on_held(
        &mut self,
        id: HeldId,
        number: SessionNumber,
        time: u64,
        call: HeldCall,
    ) {
        self.capture.drain.catch_up();
        self.defer(time, move |tracker| match tracker.routing.session_of(number) {
            Some(session) => {
                let event =
                    Event { time: tracker.capture.reached(), what: What::Held(call.into()) };
                tracker.perform(Step::Send(session, Message::Held { session, id, event }.into()));
            }
            // It was a candidate, and has been dropped.
            None => tracker.guard.iter().for_each(|guard| guard.verdicts.allow(id)),
        });
    }

    pub(super) fn revert(&mut self, path: Arc<str>) {
        let Some(guard) = self.guard.clone() else { return };
        let subject =
            Subject::session(LAUNCHED, self.sessions.get(&LAUNCHED).map_or(0, Tracked::user));
        let revert = move |tracker: &mut Self| {
            tracker.look_up(
                subject,
                (guard, path),
                |inspector, (guard, path)| inspector.reaches_files && guard.revert(path).is_some(),
                |tracker, (_, path), has_worked| {
                    let what = What::Reverted { path: path.clone(), has_worked };
                    tracker.send_event(LAUNCHED, Event { time: tracker.capture.reached(), what });
                },
            );
        };
        self.do_next([Step::Task(subject.lane, Box::new(revert))]);
    }
}
