//! Root's work in a state folder that another account owns, such as the service's.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

use nix::{
    libc,
    unistd::{self, Gid, Uid, geteuid},
};
use sensor_host::rights::Identity;

use crate::{DATABASE, StoreError, files::private};

/// The folder's owner, where this process is root and that is someone else, such as the service.
pub fn other_owner(folder: &Path) -> io::Result<Option<Identity>> {
    let status = fs::metadata(folder)?;
    let owner = Identity { uid: status.uid(), gid: status.gid() };
    Ok((geteuid().is_root() && owner.uid != 0).then_some(owner))
}

/// Does the work with the owner's rights to files, so that no link which the owner has put in the
/// folder leads root anywhere. Only this thread is affected.
pub fn as_owner_of<T>(folder: &Path, work: impl FnOnce() -> T) -> T {
    let Ok(Some(owner)) = other_owner(folder) else { return work() };
    let group = unistd::setfsgid(Gid::from_raw(owner.gid));
    let user = unistd::setfsuid(Uid::from_raw(owner.uid));
    let result = work();
    unistd::setfsuid(user);
    unistd::setfsgid(group);
    result
}

/// Makes the database where it is missing, and gives it to the folder's owner. That owner could put
/// a link to any file in its place, and so no link is followed.
pub fn create_for(owner: Identity, file: &Path) -> io::Result<()> {
    let opened = private().custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(file)?;
    let status = opened.metadata()?;
    if !status.is_file() || status.nlink() > 1 {
        return Err(io::Error::other("its database is a link or no regular file"));
    }
    if status.uid() == owner.uid {
        Ok(())
    } else {
        fchown(opened, Some(owner.uid), Some(owner.gid))
    }
}

/// Returns the folder's owner where that is not root, which this process is.
pub fn give_to_owner(folder: &Path) -> Result<Option<Identity>, StoreError> {
    let give = || {
        let Some(owner) = other_owner(folder)? else { return Ok(None) };
        for ending in ["", "-wal", "-shm"] {
            let file = folder.join(format!("{DATABASE}{ending}"));
            if file.symlink_metadata().is_ok() {
                create_for(owner, &file)?;
            }
        }
        io::Result::Ok(Some(owner))
    };
    give().map_err(|error| StoreError::new(folder, error.into()))
}
