//! Giving up root and capabilities. Capabilities belong to a thread, so most of these must be
//! called while the process has only one.

use std::{ffi::CString, fs};

use anyhow::{Context, ensure};
use borsh::{BorshDeserialize, BorshSerialize};
use caps::{CapSet, Capability};
use nix::{
    sys::prctl,
    unistd::{self, Gid, Uid, User},
};

/// No distribution gives this id to an account.
const NO_ONE: u32 = 65_533;

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
}

/// From here on, files are opened with that user's rights and made in that user's name. The real
/// and saved ids are no one's, which shuts out that user's signals and ptrace. Capabilities stay
/// permitted, for `keep_capabilities` to choose from.
pub fn act_as(identity: Identity) -> anyhow::Result<()> {
    let (uid, gid) = (Uid::from_raw(identity.uid), Gid::from_raw(identity.gid));
    if uid == unistd::geteuid() {
        return Ok(());
    }
    let groups = match User::from_uid(uid)? {
        Some(user) => unistd::getgrouplist(&CString::new(user.name)?, gid)?,
        None => vec![gid],
    };
    let switch = || {
        unistd::setgroups(&groups)?;
        unistd::setresgid(gid, gid, gid)?;
        prctl::set_keepcaps(true)?;
        unistd::setresuid(Uid::from_raw(NO_ONE), uid, Uid::from_raw(NO_ONE))
    };
    switch().context("the sensor cannot give up root. It needs CAP_SETUID and CAP_SETGID")
}

pub fn has_capability(capability: Capability) -> bool {
    caps::has_cap(None, CapSet::Permitted, capability).unwrap_or(false)
}

/// Keeps those of these that the process has, and gives up the rest for good.
pub fn keep_capabilities(wanted: &[Capability]) -> anyhow::Result<()> {
    ensure!(fs::read_dir("/proc/self/task")?.count() == 1, "another thread would keep its rights");
    let kept = wanted.iter().copied().filter(|capability| has_capability(*capability)).collect();
    // That empties the ambient set too.
    caps::clear(None, CapSet::Inheritable)?;
    caps::set(None, CapSet::Effective, &kept)?;
    caps::set(None, CapSet::Permitted, &kept)?;
    Ok(prctl::set_no_new_privs()?)
}

/// Gives it up for good, for this thread and those that it starts. Any thread may call this.
pub fn give_up(capability: Capability) -> anyhow::Result<()> {
    caps::drop(None, CapSet::Effective, capability)?;
    Ok(caps::drop(None, CapSet::Permitted, capability)?)
}

/// Has this thread do the work with that user's rights over files. None where it may not take them.
pub fn with_file_rights<T>(identity: Identity, work: impl FnOnce() -> T) -> Option<T> {
    let (uid, gid) = (Uid::from_raw(identity.uid), Gid::from_raw(identity.gid));
    let (own_gid, own_uid) = (unistd::setfsgid(gid), unistd::setfsuid(uid));
    // The call reports no failure, only the id that was in force.
    let result = (unistd::setfsuid(uid) == uid).then(work);
    unistd::setfsuid(own_uid);
    unistd::setfsgid(own_gid);
    result
}
