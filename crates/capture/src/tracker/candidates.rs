//! Deciding whether a process starts an agent, and beginning its session.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use sensor_common::{Member, SessionNumber};
use sensor_host::{console::OngoingFault, host, view::View};
use sensor_model::{
    event::{Actor, Event, ProcessEvent, Start, What},
    time::Time,
};

use super::{
    Step, Tracked, Tracker,
    lookups::{Lane, Subject},
};
use crate::{
    Origin, Record,
    discovery::{Candidate, Discovery, HostFacts},
    inspector::Inspector,
    permission_files::FileSnapshot,
    survey::SurveyScope,
};

/// So many sessions of one user are taken even beyond the limit, so that no user can hide another.
const GUARANTEED_SESSIONS: usize = 8;
const HOMES_FRESH_FOR: Duration = Duration::from_secs(5);

pub struct Admission {
    /// Agents that went unwatched for lack of room.
    pub refused: u64,
    pub fault: OngoingFault,
    /// Those of the host's accounts. Any one may hang, so they have a look-up of their own.
    homes: Arc<[String]>,
    homes_read: Option<Instant>,
}

impl Admission {
    pub fn new() -> Self {
        let homes = host::homes(&View::without_files(0)).into();
        Self { refused: 0, fault: OngoingFault::default(), homes, homes_read: None }
    }
}

/// An agent whose session is about to begin.
#[derive(Clone)]
pub struct Beginning {
    pub number: SessionNumber,
    pub candidate: Candidate,
    /// None where only what it has started is left.
    pub agent: Option<String>,
    pub time: Time,
    pub subject: Subject,
    pub cause: Cause,
}

#[derive(Clone)]
pub enum Cause {
    Exec(Record),
    /// A sweep has found it running.
    Sweep(Member),
}

/// What a session starts with.
struct Described {
    start: Start,
    survey_scope: SurveyScope,
    permissions: Vec<FileSnapshot>,
    /// See `Tracked`.
    lacks_lookups: bool,
}

struct Undecided {
    discovery: Arc<Discovery>,
    record: Record,
    origin: Origin,
    time: Time,
}

impl Undecided {
    fn recognise(inspector: &Inspector, undecided: &Self) -> Option<(Candidate, String)> {
        let Self { discovery, record, origin, time } = undecided;
        let candidate = |event: Option<Event>| match event?.what {
            What::Process(actor, ProcessEvent::Exec(exec)) => {
                Some(Candidate { actor, exec: *exec, origin: origin.clone(), adopted: false })
            }
            _ => None,
        };
        let agent = discovery.recognise(&candidate(inspector.glance(record, *time))?, inspector)?;
        Some((candidate(inspector.event(record, *time, None))?, agent))
    }
}

impl Tracker {
    /// Confirms a candidate as part of a session, or as a new one, or else drops it. `record` is
    /// its exec.
    pub(super) fn consider_candidate(&mut self, candidate: &Record, record: Record) {
        let (number, actor) = (record.header.session, record.actor());
        // The number that it had before its exec.
        let former = candidate.header.detail;
        let holder = self.routing.session_of(former).or_else(|| {
            // A child that a full session was refused must not come back in by running a shell.
            let may_adopt = |tracked: &Tracked| !tracked.is_exact && !self.is_full(tracked);
            let mut inexact = self.sessions.iter().filter(|(_, tracked)| may_adopt(tracked));
            inexact.find(|(_, tracked)| has_or_forked(tracked, actor)).map(|(session, _)| *session)
        });
        let holder = holder.or_else(|| self.claim(&record, &candidate.starter()));
        match (holder, self.discovery.clone().zip(Origin::of(candidate))) {
            (Some(session), _) if self.route(number, session) => {
                self.do_next([Step::Record(record)]);
            }
            (None, Some((discovery, origin))) => {
                let (subject, time) =
                    (Subject::session(number, record.user()), self.capture.time_of(&record));
                let undecided = Undecided { discovery, record, origin, time };
                self.look_up(subject, undecided, Undecided::recognise, Self::decide);
            }
            _ => self.capture.probes.membership.drop_session(number),
        }
    }

    fn decide(
        &mut self,
        Undecided { record, time, .. }: &Undecided,
        found: Option<(Candidate, String)>,
    ) {
        let number = record.header.session;
        let Some((candidate, agent)) = found else {
            return self.capture.probes.membership.drop_session(number);
        };
        let (subject, cause) =
            (Subject::session(number, record.user()), Cause::Exec(record.clone()));
        self.begin(Beginning {
            number,
            candidate,
            agent: Some(agent),
            time: *time,
            subject,
            cause,
        });
    }

    pub(super) fn begin(&mut self, beginning: Beginning) {
        let Some(discovery) = self.discovery.clone() else { return };
        let actor = beginning.candidate.actor;
        // A rule for all of a user's programs would take each workspace helper for an agent.
        let is_own = actor.ppid == std::process::id();
        if is_own || discovery.is_watched_by_run(actor, &self.capture.probes.queries()) {
            return self.capture.probes.membership.drop_session(beginning.number);
        }
        if !self.has_room_for(&beginning) {
            return self.refuse(&beginning);
        }
        if let Some(agent) = &beginning.agent {
            self.hold(beginning.number, agent, actor);
        }
        let lane = beginning.subject.lane;
        let describe = move |tracker: &mut Self| {
            let facts = HostFacts {
                homes: tracker.admission.homes.clone(),
                own_files: tracker.own_files.clone(),
            };
            tracker.look_up(
                beginning.subject,
                (discovery, beginning, facts),
                |inspector, (discovery, Beginning { candidate, agent, .. }, facts)| {
                    let (start, survey_scope) =
                        discovery.describe(candidate, agent.clone(), facts, inspector).ok()?;
                    let view =
                        inspector.view(candidate.actor.pid, candidate.origin.mount_namespace);
                    Some(Described {
                        permissions: inspector.permissions().survey(&start, &view),
                        start,
                        survey_scope,
                        lacks_lookups: !inspector.reaches_files,
                    })
                },
                |tracker, (_, beginning, _), described| tracker.admit(beginning, described),
            );
        };
        self.do_next([
            Step::Task(Lane::Host, Box::new(Self::refresh_homes)),
            Step::Task(lane, Box::new(describe)),
        ]);
    }

    fn has_room_for(&self, Beginning { subject, .. }: &Beginning) -> bool {
        let limit = *self.capture.inspector.config().daemon.session_limit as usize;
        let of_user = self.sessions.values().filter(|tracked| Some(tracked.user()) == subject.user);
        self.sessions.len() < limit || of_user.count() < GUARANTEED_SESSIONS
    }

    fn refresh_homes(&mut self) {
        if self.admission.homes_read.is_none_or(|then| then.elapsed() > HOMES_FRESH_FOR) {
            self.admission.homes_read = Some(Instant::now());
            self.look_up(
                Subject::HOST,
                (),
                |inspector, ()| host::homes(&inspector.own_view()),
                |tracker, (), homes| tracker.admission.homes = homes.into(),
            );
        }
    }

    fn admit(&mut self, beginning: &Beginning, described: Option<Described>) {
        let &Beginning { number: session, time, subject, ref candidate, .. } = beginning;
        // Others may have begun while it was being described.
        let Some(Described { start, survey_scope, permissions, lacks_lookups }) =
            described.filter(|_| self.has_room_for(beginning) && self.route(session, session))
        else {
            return self.refuse(beginning);
        };
        let tracked = Tracked {
            heard: session,
            lacks_lookups,
            ..Tracked::new(start.clone(), !candidate.adopted)
        };
        self.sessions.insert(session, tracked);
        self.announce(session, start, permissions, time, beginning.agent.is_none());
        // The checkpoint is taken in parallel with the steps below. A paused agent resumes after both.
        self.start_helper(session, candidate.actor.pid);
        let survey = move |tracker: &mut Self| tracker.survey(session, subject, survey_scope, time);
        let first_process = match beginning.cause.clone() {
            Cause::Exec(record) => Step::Record(record),
            Cause::Sweep(member) => {
                Step::Task(subject.lane, Box::new(move |tracker| tracker.join(&member, session)))
            }
        };
        let release = move |tracker: &mut Self| drop(tracker.helpers.holds.remove(&session));
        self.do_next([
            Step::Task(subject.lane, Box::new(survey)),
            first_process,
            Self::guard_step(session, Some(candidate.actor.pid)),
            Step::Task(Lane::Session(session), Box::new(release)),
        ]);
    }

    fn refuse(&mut self, beginning: &Beginning) {
        self.helpers.holds.remove(&beginning.number);
        self.capture.probes.membership.drop_session(beginning.number);
        self.admission.refused += u64::from(!beginning.candidate.adopted);
        self.sweep.is_needed = true;
        self.admission.fault.report(format!(
            "{} sessions are running, and more agents go unwatched until some end. Raise `session_limit` under [daemon]",
            self.sessions.len()
        ));
    }
}

/// Whether this very process is of the session, or the one that forked it.
fn has_or_forked(tracked: &Tracked, actor: Actor) -> bool {
    tracked.processes.get(&actor.pid).is_some_and(|known| known.start == actor.start)
        || tracked.processes.get(&actor.ppid).is_some_and(|parent| parent.start <= actor.start)
}
