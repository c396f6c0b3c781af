//! Comparing the sessions with the kernel's tables, so that a lost record leaves nothing behind.

use std::collections::{HashMap, HashSet};

use sensor_common::SessionNumber;

use super::sessions::Sessions;
use crate::capture::clock::boot_time;

/// The kernel's tables at one time. It is acted on once the records of that time have been handled.
pub struct Census {
    began: u64,
    pub ended: u64,
    numbers: HashMap<SessionNumber, SessionNumber>,
    inhabited: HashSet<SessionNumber>,
}

impl Sessions {
    pub fn take_census(&self) -> Census {
        let (membership, began) = (&self.capture.probes.membership, boot_time());
        let numbers = membership.sessions();
        let inhabited = membership.members().map(|member| member.session).collect();
        Census { began, ended: boot_time(), numbers, inhabited }
    }

    pub fn settle(&mut self, census: &Census) {
        // The reading is not atomic, and can miss a session that forks and exits meanwhile.
        let is_deserted = |number: &SessionNumber, session: &SessionNumber| {
            census.numbers.contains_key(number)
                && !census.inhabited.contains(number)
                && self.live.get(session).is_none_or(|live| live.heard < census.began)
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
        for session in self.live.keys().filter(|it| !kept.contains(it)).copied().collect::<Vec<_>>()
        {
            self.end(session, self.capture.reached());
        }
        self.drop_strays(census);
    }

    /// A candidate whose exec was lost would stay provisional for ever.
    fn drop_strays(&mut self, census: &Census) {
        const GRACE_NANOSECONDS: u64 = 1_000_000_000;
        let is_stray = |number: &SessionNumber| {
            !self.routes.contains_key(number) && number + GRACE_NANOSECONDS < census.began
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
