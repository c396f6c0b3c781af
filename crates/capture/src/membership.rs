//! The kernel's tables of who is watched, and of who might be.

use std::{
    collections::{BTreeSet, HashMap as Seen},
    error::Error,
    fs,
    os::unix::fs::MetadataExt,
};

use aya::{
    Ebpf, Pod,
    maps::{Array, HashMap, IterableMap, MapData, PerCpuHashMap, PerCpuValues},
};
use sensor_common::{
    Account, Discovery, LAUNCHED, Launcher, MEMBER_CAPACITY, Member, NAME_PREFIX_LEN, NO_SESSION,
    SessionNumber, takes, tally,
};
use zerocopy::transmute;

use crate::{
    CaptureError,
    maps::{ONLY_IF_NEW, name_prefix, refusal, share, take},
};

/// Which execs may start an agent, besides those of scripts.
#[derive(Default)]
pub struct Candidates<'a> {
    /// How a component of the program's path or of its cgroup starts.
    pub names: Vec<&'a str>,
    pub users: Vec<u32>,
    pub takes_all: bool,
}

pub(crate) type Members = HashMap<MapData, u32, [u8; size_of::<Member>()]>;
pub(crate) type Numbers = HashMap<MapData, SessionNumber, SessionNumber>;

pub struct Membership {
    members: Members,
    sessions: Numbers,
    accounts: HashMap<MapData, SessionNumber, [u8; size_of::<Account>()]>,
    tallies: Array<MapData, i64>,
    launcher: Array<MapData, [u8; size_of::<Launcher>()]>,
    discovery: Array<MapData, [u8; size_of::<Discovery>()]>,
    names: HashMap<MapData, [u8; NAME_PREFIX_LEN], u8>,
    users: HashMap<MapData, u32, u8>,
    lost: PerCpuHashMap<MapData, SessionNumber, u64>,
    reported: Seen<SessionNumber, u64>,
}

fn failed(error: &(dyn Error + 'static)) -> CaptureError {
    refusal("the session", error)
}

impl Membership {
    pub(crate) fn take_from(ebpf: &mut Ebpf) -> Result<Self, CaptureError> {
        let mut lost: PerCpuHashMap<_, _, _> = take(ebpf, "LOST")?;
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| failed(&error))?;
        let zeros = PerCpuValues::try_from(vec![0; cpus]).map_err(|error| failed(&error))?;
        lost.insert(NO_SESSION, zeros, 0).map_err(|error| failed(&error))?;
        let mut membership = Self {
            members: take(ebpf, "MEMBERS")?,
            sessions: take(ebpf, "SESSIONS")?,
            accounts: take(ebpf, "ACCOUNTS")?,
            tallies: take(ebpf, "TALLIES")?,
            launcher: take(ebpf, "LAUNCHER")?,
            discovery: take(ebpf, "DISCOVERY")?,
            names: take(ebpf, "CANDIDATE_NAMES")?,
            users: take(ebpf, "CANDIDATE_USERS")?,
            reported: Seen::new(),
            lost,
        };
        membership
            .tallies
            .set(tally::FREE, i64::from(MEMBER_CAPACITY), 0)
            .map_err(|error| failed(&error))?;
        // The daemon before may have left sessions.
        membership.sessions().into_values().for_each(|session| membership.open_account(session));
        Ok(membership)
    }

    fn open_account(&mut self, session: SessionNumber) {
        if session != NO_SESSION && session != LAUNCHED {
            // The probes have opened most, and there is room for as many as there are numbers.
            let _ = self.accounts.insert(session, [0; _], ONLY_IF_NEW);
        }
    }

    pub(crate) fn share(&self) -> Result<(Members, Numbers), CaptureError> {
        Ok((share(self.members.map())?, share(self.sessions.map())?))
    }

    /// That of processes, and that of sessions.
    pub(crate) fn tables(&self) -> [&MapData; 2] {
        [self.members.map(), self.sessions.map()]
    }

    /// Watches the next process that `pid` forks, and all its descendants, as the session `LAUNCHED`.
    pub fn watch_next_child(&mut self, pid: u32) -> Result<(), CaptureError> {
        self.sessions.insert(LAUNCHED, LAUNCHED, 0).map_err(|error| failed(&error))?;
        let namespace = fs::metadata("/proc/self/ns/pid").map_err(|error| failed(&error))?;
        let (namespace_device, namespace_inode) = (namespace.dev(), namespace.ino());
        let launcher = Launcher { namespace_device, namespace_inode, pid, is_expected: 1 };
        let launcher: [u8; size_of::<Launcher>()] = transmute!(launcher);
        self.launcher.set(0, launcher, 0).map_err(|error| failed(&error))
    }

    /// From now on, watches such execs provisionally. With none, only what may be work that a
    /// session has handed over. `pid_level` is that of the sensor.
    pub fn discover(
        &mut self,
        candidates: Option<&Candidates>,
        pid_level: u16,
    ) -> Result<(), CaptureError> {
        let takes = candidates.map_or(takes::NONE, |candidates| {
            let names = replace_keys(
                &mut self.names,
                candidates.names.iter().map(|name| name_prefix(name)).collect(),
            );
            let users = replace_keys(&mut self.users, candidates.users.iter().copied().collect());
            if candidates.takes_all || !names || !users { takes::ALL } else { takes::NAMED }
        });
        let namespace = fs::metadata("/proc/self/ns/pid").map_err(|error| failed(&error))?;
        let discovery = Discovery { pid_namespace: namespace.ino() as u32, pid_level, takes };
        let discovery: [u8; size_of::<Discovery>()] = transmute!(discovery);
        self.discovery.set(0, discovery, 0).map_err(|error| failed(&error))
    }

    /// Makes `number` part of `session`, which may be itself. Returns whether there was room.
    pub fn confirm(&mut self, number: SessionNumber, session: SessionNumber) -> bool {
        let is_confirmed = self.sessions.insert(number, session, 0).is_ok();
        if is_confirmed {
            self.open_account(session);
        }
        is_confirmed
    }

    /// What a session forks beyond so many processes is left unfollowed, and counted as lost.
    pub fn limit_processes(&mut self, limit: u32) -> Result<(), CaptureError> {
        self.tallies.set(tally::PROCESS_LIMIT, i64::from(limit), 0).map_err(|error| failed(&error))
    }

    /// How many more processes the kernel can follow, with its reserve.
    pub fn free_places(&self) -> i64 {
        self.tallies.get(&tally::FREE, 0).unwrap_or(0)
    }

    /// Stops watching all processes that have this number.
    pub fn drop_session(&mut self, number: SessionNumber) {
        // It may be gone already.
        let _ = (self.sessions.remove(&number), self.accounts.remove(&number));
    }

    /// Each number, with the session that it is confirmed as.
    pub fn sessions(&self) -> Seen<SessionNumber, SessionNumber> {
        self.sessions.iter().flatten().collect()
    }

    /// The members' ids in the kernel's own namespace.
    pub(crate) fn ids(&self) -> Vec<u32> {
        self.members.keys().flatten().collect()
    }

    pub fn members(&self) -> impl Iterator<Item = Member> {
        self.members.iter().flatten().map(|(_, member)| transmute!(member))
    }

    /// How many more records the kernel has had no room for, by session.
    pub(crate) fn take_losses(&mut self) -> Vec<(SessionNumber, u64)> {
        let totals: Vec<_> = self.lost.iter().flatten().collect();
        let losses = totals.into_iter().map(|(session, counts)| {
            let total: u64 = counts.iter().sum();
            let before = self.reported.insert(session, total).unwrap_or(0);
            let has_ended = session != NO_SESSION && self.sessions.get(&session, 0).is_err();
            if has_ended && self.lost.remove(&session).is_ok() {
                self.reported.remove(&session);
            }
            (session, total.saturating_sub(before))
        });
        losses.filter(|(_, count)| *count > 0).collect()
    }
}

/// Adds before it removes, so that no key which stays is ever missing. Returns whether all fit.
fn replace_keys<K: Pod + Ord>(map: &mut HashMap<MapData, K, u8>, wanted: BTreeSet<K>) -> bool {
    let fits = wanted.iter().all(|key| map.insert(key, 1, 0).is_ok());
    let unwanted: Vec<K> = map.keys().flatten().filter(|key| !wanted.contains(key)).collect();
    // One that stays only makes more candidates.
    unwanted.iter().for_each(|key| drop(map.remove(key)));
    fits
}
