//! Repeating the look-ups that a session began without, because a filesystem did not answer.

use sensor_common::SessionNumber;

use super::{
    Step, Tracker,
    lookups::{Lane, Subject},
};
use crate::survey::SurveyScope;

impl Tracker {
    pub(super) fn retry_missed_lookups(&mut self) {
        for (&session, tracked) in &mut self.sessions {
            let lacks_marks =
                tracked.guarded.as_ref().is_some_and(|guarded| guarded.lacks_initial_marks());
            if !(tracked.lacks_survey || lacks_marks)
                || self.lookups.hangs(Subject::session(session, tracked.user()))
            {
                continue;
            }
            let step = |work: fn(&mut Self, SessionNumber)| {
                Step::Task(Lane::Session(session), Box::new(move |tracker| work(tracker, session)))
            };
            if std::mem::take(&mut tracked.lacks_survey) {
                // The guard goes by the links, and so comes last.
                let guard = Self::guard_step(session, None);
                self.steps.extend([step(Self::refresh_links_of), step(Self::survey_again), guard]);
            } else {
                self.steps.push_back(step(|tracker, session| tracker.place_marks(session, None)));
            }
        }
    }

    fn survey_again(&mut self, session: SessionNumber) {
        // A container's paths mean nothing on the host.
        let tracked = self.sessions.get(&session);
        let Some(tracked) = tracked.filter(|tracked| tracked.start.container.is_none()) else {
            return;
        };
        let subject = Subject::session(session, tracked.user());
        self.survey(session, subject, SurveyScope::of(&tracked.start), self.capture.reached());
    }
}
