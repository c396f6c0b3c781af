//! Passing a held call to the judge, behind all that has happened before it.

use sensor_common::SessionNumber;
use sensor_model::event::{Event, HeldCall, What};

use super::{Step, Tracker};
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
}
