//! Stopping a session's processes, and letting them go on.

use std::{collections::HashSet, io};

use aya::maps::{Array, HashMap, MapData};
use rustix::process::{Signal, pidfd_send_signal};
use sensor_common::{Member, SessionNumber, restraint, switch};
use sensor_model::verdict::Halt;
use zerocopy::transmute;

use crate::{
    membership::{Members, Numbers},
    procfs,
};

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

    /// Lets a session run, with the sensor and BPF out of its reach or not.
    pub fn allow(&mut self, session: SessionNumber, is_guarded: bool) -> io::Result<()> {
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
    pub fn halt(&mut self, session: SessionNumber, halt: Halt) -> io::Result<()> {
        let (state, signal) = match halt {
            Halt::Frozen => (restraint::FROZEN, Signal::STOP),
            Halt::Killed => (restraint::KILLED, Signal::KILL),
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
    pub fn is_killed(&self, session: SessionNumber) -> bool {
        self.restraints.get(&session, 0).is_ok_and(|restraint| restraint == restraint::KILLED)
    }

    pub fn is_idle(&self) -> bool {
        self.halted.is_empty()
    }

    pub fn wake(&self, session: SessionNumber) -> io::Result<()> {
        self.signal(session, Signal::CONT, |_| true)
    }

    pub fn kill_some(&self, session: SessionNumber, pids: &HashSet<u32>) -> io::Result<()> {
        self.signal(session, Signal::KILL, |pid| pids.contains(&pid))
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
        let mut result = Ok(());
        for (key, bytes) in self.members.iter().flatten() {
            let member: Member = transmute!(bytes);
            if self.numbers.get(&member.session, 0).ok() != Some(session) || !is_chosen(member.pid)
            {
                continue;
            }
            let process = procfs::open(member.pid);
            // An entry goes before its id is free. If it is still there, the pidfd is this process's.
            let is_same = |now: Member| (now.pid, now.start) == (member.pid, member.start);
            if let Some(process) = process.filter(|_| {
                self.members.get(&key, 0).is_ok_and(|stored| is_same(transmute!(stored)))
            }) && let Err(error) = pidfd_send_signal(process, signal)
                && error != rustix::io::Errno::SRCH
            {
                result = result.and(Err(error.into()));
            }
        }
        result
    }
}
