//! Stopping a session's processes, and letting them go on.

use std::{collections::HashSet, io};

use aya::maps::{Array, HashMap, MapData};
use nix::{errno::Errno, sys::signal::Signal};
use sensor_common::{Member, NO_SESSION, SessionNumber, restraint, switch};
use sensor_host::pidfd;
use sensor_model::verdict::Halt;
use zerocopy::transmute;

use crate::membership::{Members, Numbers};

pub struct SessionStopper {
    members: Members,
    numbers: Numbers,
    restraints: HashMap<MapData, SessionNumber, u8>,
    switches: Array<MapData, u32>,
    halted: HashSet<SessionNumber>,
}

impl SessionStopper {
    pub(crate) fn new(
        members: Members,
        numbers: Numbers,
        restraints: HashMap<MapData, SessionNumber, u8>,
        switches: Array<MapData, u32>,
    ) -> Self {
        Self { members, numbers, restraints, switches, halted: HashSet::new() }
    }

    /// Returns how the session is stopped now.
    pub fn restrain(
        &mut self,
        session: SessionNumber,
        halt: Option<Halt>,
        is_guarded: bool,
    ) -> io::Result<Option<Halt>> {
        // One that has ended, or that never was, gets no entry in the kernel.
        if !self.exists(session) {
            return self.allow(session, false).map(|()| halt);
        }
        let halt = halt.map(|halt| if self.is_killed(session) { Halt::Killed } else { halt });
        match halt {
            Some(halt) => self.halt(session, halt)?,
            None => self.allow(session, is_guarded)?,
        }
        Ok(halt)
    }

    /// Candidates that are not decided on have `NO_SESSION` as theirs.
    fn exists(&self, session: SessionNumber) -> bool {
        session != NO_SESSION && self.numbers.get(&session, 0).ok() == Some(session)
    }

    /// Lets a session run, with the sensor and BPF out of its reach or not.
    fn allow(&mut self, session: SessionNumber, is_guarded: bool) -> io::Result<()> {
        if is_guarded {
            self.restraints.insert(session, restraint::GUARDED, 0).map_err(io::Error::other)?;
        } else {
            // It may have had none.
            let _ = self.restraints.remove(&session);
        }
        if self.halted.remove(&session) { self.set_switch() } else { Ok(()) }
    }

    /// The kernel is told first. From then on it stops whatever forks or wakes, so one round of
    /// signals reaches all the rest.
    fn halt(&mut self, session: SessionNumber, halt: Halt) -> io::Result<()> {
        let (state, signal) = match halt {
            Halt::Frozen => (restraint::FROZEN, Signal::SIGSTOP),
            Halt::Killed => (restraint::KILLED, Signal::SIGKILL),
        };
        self.halted.insert(session);
        let told = self
            .restraints
            .insert(session, state, 0)
            .map_err(io::Error::other)
            .and(self.set_switch());
        told.and(self.signal(session, signal, |_| true))
    }

    /// Whether the probes have turned a freeze into a kill.
    fn is_killed(&self, session: SessionNumber) -> bool {
        self.restraints.get(&session, 0).is_ok_and(|restraint| restraint == restraint::KILLED)
    }

    pub fn wake(&self, session: SessionNumber) -> io::Result<()> {
        self.signal(session, Signal::SIGCONT, |_| true)
    }

    pub fn kill_some(&self, session: SessionNumber, pids: &HashSet<u32>) -> io::Result<()> {
        self.signal(session, Signal::SIGKILL, |pid| pids.contains(&pid))
    }

    fn set_switch(&mut self) -> io::Result<()> {
        self.switches
            .set(switch::HALTS, u32::from(!self.halted.is_empty()), 0)
            .map_err(io::Error::other)
    }

    /// Tries every chosen process, and returns the first failure.
    fn signal(
        &self,
        session: SessionNumber,
        signal: Signal,
        is_chosen: impl Fn(u32) -> bool,
    ) -> io::Result<()> {
        if !self.exists(session) {
            return Ok(());
        }
        let mut result = Ok(());
        for (key, bytes) in self.members.iter().flatten() {
            let member: Member = transmute!(bytes);
            if self.numbers.get(&member.session, 0).ok() != Some(session) || !is_chosen(member.pid)
            {
                continue;
            }
            let process = pidfd::open(member.pid);
            // An entry goes before its id is free. If it is still there, the pidfd is this process's.
            let is_same = |now: Member| (now.pid, now.start) == (member.pid, member.start);
            if let Some(process) = process.filter(|_| {
                self.members.get(&key, 0).is_ok_and(|stored| is_same(transmute!(stored)))
            }) && let Err(error) = pidfd::signal(process, signal)
                && error != Errno::ESRCH
            {
                result = result.and(Err(error.into()));
            }
        }
        result
    }
}
