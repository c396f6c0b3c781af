//! Giving up root once the probes are attached.

use std::ffi::CString;

use nix::{
    sys::{prctl, socket::UnixCredentials},
    unistd::{self, Gid, Uid, User},
};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

/// No distribution gives this id to an account.
const NO_ONE: u32 = 65_533;

/// From here on, files are opened with the caller's rights and made in the caller's name, so neither
/// a path nor a database that the caller chose can lead to root. The real and saved ids are no
/// one's, which shuts out the caller's signals and ptrace.
///
/// `stops` keeps the right to signal, since the session may hold other users' processes.
///
/// Capabilities belong to a thread, so no other thread may be running.
pub fn become_caller(caller: &UnixCredentials, stops: bool) -> anyhow::Result<()> {
    let (uid, gid) = (Uid::from_raw(caller.uid()), Gid::from_raw(caller.gid()));
    if uid.is_root() {
        return Ok(());
    }
    let groups = match User::from_uid(uid)? {
        Some(user) => unistd::getgrouplist(&CString::new(user.name)?, gid)?,
        None => vec![gid],
    };
    unistd::setgroups(&groups)?;
    unistd::setresgid(gid, gid, gid)?;
    prctl::set_keepcaps(true)?;
    unistd::setresuid(Uid::from_raw(NO_ONE), uid, Uid::from_raw(NO_ONE))?;
    // Older kernels ask for this at each use of a map.
    let mut kept = CapabilitySet::BPF;
    kept.set(
        CapabilitySet::KILL,
        stops && capabilities(None)?.permitted.contains(CapabilitySet::KILL),
    );
    let inheritable = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
    Ok(prctl::set_no_new_privs()?)
}
