//! Comparing the sessions with the kernel's tables, so that a lost record leaves nothing behind.

use std::collections::{HashMap, HashSet};

use sensor_common::{MEMBER_RESERVE, SessionNumber};
use sensor_host::clock::boot_time;
use sensor_model::event::{Actor, Deed, Event, What};

use super::{
    adoption::CANDIDATE_NANOSECONDS,
    sessions::{Live, Sessions},
};

/// With so few places left, the daemon warns: a little before the reserve is touched.
const WARNING_PLACES: u32 = MEMBER_RESERVE + MEMBER_RESERVE / 2;

/// The kernel's tables at one time. It is acted on once the records of that time have been handled.
pub struct Census {
    began: u64,
    pub ended: u64,
    numbers: HashMap<SessionNumber, SessionNumber>,
    inhabited: HashSet<SessionNumber>,
    /// By id and start time.
    processes: HashSet<(u32, u64)>,
}

impl Sessions {
    pub fn take_census(&self) -> Census {
        let (membership, began) = (&self.capture.probes.membership, boot_time());
        let numbers = membership.sessions();
        let (inhabited, processes) = membership
            .members()
            .map(|member| (member.session, (member.pid, member.start)))
            .collect();
        Census { began, ended: boot_time(), numbers, inhabited, processes }
    }

    pub fn settle(&mut self, census: &Census) {
        // The reading is not atomic, and can miss a session that forks and exits meanwhile.
        let is_deserted = |number: &SessionNumber, session: &SessionNumber| {
            census.numbers.contains_key(number)
                && !census.inhabited.contains(number)
                && self
                    .live
                    .get(session)
                    .is_none_or(|live| live.heard.max(live.found) < census.began)
        };
        let kept: HashSet<_> = self
            .routes
            .iter()
            .filter(|(number, to)| !is_deserted(number, to))
            .map(|(_, to)| *to)
            .collect();
        let spent: Vec<_> = self
            .routes
            .iter()
            .filter(|(number, to)| number != to && is_deserted(number, to))
            .map(|(number, _)| *number)
            .collect();
        for number in spent {
            self.routes.remove(&number);
            self.capture.probes.membership.drop_session(number);
        }
        for session in
            self.live.keys().filter(|number| !kept.contains(number)).copied().collect::<Vec<_>>()
        {
            self.end(session, self.capture.reached());
        }
        // Its census may have come too soon to tell that an adopted session has ended.
        self.has_stirred |=
            self.live.values().any(|live| live.heard.max(live.found) >= census.began);
        self.counted = (census.processes.len(), census.numbers.len());
        self.bury(census);
        self.drop_strays(census);
        let free = self.capture.probes.membership.free_places();
        if free <= WARNING_PLACES.into() || !self.crowded.is_empty() {
            self.full_table.report("the kernel's table of processes is nearly full, or a session has reached `process_limit` under [daemon]. `agent-sensor sessions --json` shows which session has so many".to_owned());
        } else {
            self.full_table.resolve("the kernel has room for more processes again");
        }
    }

    /// A process whose exit was lost would lend its session to whichever takes its id.
    fn bury(&mut self, census: &Census) {
        let is_gone = |actor: &Actor| {
            actor.start < census.began && !census.processes.contains(&(actor.pid, actor.start))
        };
        for Live { followed, .. } in
            self.live.values_mut().filter(|live| !live.is_exact && live.found < census.began)
        {
            let gone: Vec<Actor> = followed.session.lineage.actors().filter(is_gone).collect();
            for actor in gone {
                self.engine.handle(
                    followed,
                    &Event { time: self.capture.reached(), what: What::Process(actor, Deed::Exit) },
                );
            }
        }
    }

    /// A candidate whose exec was lost would stay provisional for ever.
    fn drop_strays(&mut self, census: &Census) {
        let is_stray = |number: &SessionNumber| {
            !self.routes.contains_key(number) && number + CANDIDATE_NANOSECONDS < census.began
        };
        let strays: Vec<_> = census.numbers.keys().copied().filter(is_stray).collect();
        if strays.is_empty() {
            return;
        }
        let left = self.capture.probes.membership.sessions();
        if strays.iter().any(|number| left.contains_key(number)) {
            self.sweep();
            strays.iter().for_each(|number| self.capture.probes.membership.drop_session(*number));
        }
    }
}
