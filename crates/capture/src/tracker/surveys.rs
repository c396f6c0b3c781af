//! Surveying a new session's sensitive files, and repeating the look-ups that it began without
//! because a filesystem did not answer.

use sensor_common::SessionNumber;
use sensor_model::time::Time;

use super::{
    Step, Tracker,
    lookups::{Lane, Subject},
};
use crate::survey::SurveyScope;

impl Tracker {
    /// Tells a session of the sensitive files that exist.
    pub(super) fn survey(
        &mut self,
        session: SessionNumber,
        subject: Subject,
        scope: SurveyScope,
        time: Time,
    ) {
        if self.discovery.as_ref().is_none_or(|discovery| discovery.is_surveyed(&scope)) {
            return;
        }
        self.look_up(
            subject,
            (session, scope, time),
            |inspector, (_, scope, time)| {
                inspector.reaches_files.then(|| inspector.survey(scope, *time))
            },
            |tracker, (session, scope, _), known_files| {
                let Some(tracked) = tracker.sessions.get_mut(session) else { return };
                let Some(known_files) = known_files else {
                    tracked.lacks_lookups = true;
                    return;
                };
                tracked.has_own_survey = true;
                if let Some(discovery) = &tracker.discovery {
                    discovery.note_surveyed(scope.clone());
                }
                known_files.into_iter().for_each(|event| tracker.send_event(*session, event));
            },
        );
        // On a slow filesystem, a second survey would be given up like the first.
        self.lookups.keep_late_result();
    }

    pub(super) fn retry_missed_lookups(&mut self) {
        for (&session, tracked) in &mut self.sessions {
            let lacks_marks =
                tracked.guarded.as_ref().is_some_and(|guarded| guarded.lacks_initial_marks());
            if !(tracked.lacks_lookups || lacks_marks)
                || self.lookups.hangs(Subject::session(session, tracked.user()))
            {
                continue;
            }
            let step = |work: fn(&mut Self, SessionNumber)| {
                Step::Task(Lane::Session(session), Box::new(move |tracker| work(tracker, session)))
            };
            if std::mem::take(&mut tracked.lacks_lookups) {
                // The guard goes by the links, and so comes last.
                let guard = Self::guard_step(session, None);
                self.steps.extend([step(Self::refresh_links_of), step(Self::survey_again), guard]);
            } else {
                self.steps.push_back(step(|tracker, session| tracker.place_marks(session, None)));
            }
        }
    }

    fn survey_again(&mut self, session: SessionNumber) {
        let tracked = self.sessions.get(&session).filter(|tracked| !tracked.has_own_survey);
        // A container's paths mean nothing on the host.
        let Some(tracked) = tracked.filter(|tracked| tracked.start.container.is_none()) else {
            return;
        };
        let subject = Subject::session(session, tracked.user());
        self.survey(session, subject, SurveyScope::of(&tracked.start), self.capture.reached());
    }
}
