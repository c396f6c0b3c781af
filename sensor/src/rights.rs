//! How the sensor's main process gives up its rights, once the capture process has its own.

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use anyhow::Context;
use caps::CapSet;
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    unistd::geteuid,
};
use sensor_host::{
    rights::{self, Identity},
    seccomp,
};

/// Leaves it with no capability. Root goes on as the `caller` of a `run` through sudo, or else as
/// the state folder's owner. Returns the path by which that folder is reached from now on.
///
/// No other thread may be running.
pub fn give_up(state_folder: &Path, caller: Option<Identity>) -> anyhow::Result<PathBuf> {
    let mut folder = state_folder.to_owned();
    if let Some(caller) = caller {
        rights::act_as(caller)?;
    } else if geteuid().is_root() {
        folder = folder.canonicalize()?;
        if let Some(owner) = sensor_store::give_to_owner(&folder)? {
            rights::act_as(owner)?;
        }
        keep_in_reach(&folder).with_context(|| {
            format!("the state folder {} lies in a folder that its owner cannot enter. Choose another with --state-dir", folder.display())
        })?;
    }
    rights::keep_capabilities(&[])?;
    seccomp::deny_bpf_and_exec().context("cannot confine the sensor. It needs seccomp filters")?;
    Ok(folder)
}

/// With no capability, root cannot enter another user's home, where `sudo` may have been given a
/// state folder. Then the closed folder is covered, for this process alone, with one that holds
/// nothing but the way to the state folder.
fn keep_in_reach(folder: &Path) -> anyhow::Result<()> {
    caps::clear(None, CapSet::Effective)?;
    let is_closed = |above: &&Path| {
        fs::metadata(above.join("."))
            .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    };
    let Some(closed) = folder.ancestors().skip(1).filter(is_closed).last() else { return Ok(()) };
    caps::set(None, CapSet::Effective, &caps::read(None, CapSet::Permitted)?)?;
    let none = None::<&str>;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)?;
    let opened = File::open(folder)?;
    mount(Some("tmpfs"), closed, Some("tmpfs"), MsFlags::empty(), Some("mode=755,size=64k"))?;
    fs::create_dir_all(folder)?;
    let source = format!("/proc/self/fd/{}", opened.as_raw_fd());
    mount(Some(&*source), folder, none, MsFlags::MS_BIND | MsFlags::MS_REC, none)?;
    // An output file in the closed folder must be opened by the capture process, and not made here.
    Ok(mount(none, closed, none, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, none)?)
}
