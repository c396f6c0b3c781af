//! Opening a file on behalf of a process that may be able to change its folders.

use std::{
    collections::VecDeque,
    ffi::OsString,
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::Path,
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, openat, readlinkat},
    sys::{
        stat::{Mode, fstat},
        statfs::{PROC_SUPER_MAGIC, fstatfs},
    },
};
use sensor_host::files::Access;

/// As many as the kernel follows.
const SYMLINK_LIMIT: u32 = 40;

/// It follows only symlinks that root owns, takes no file with a second name, and none in `/proc`.
/// `openat2` could do part of that, but systemd's sandbox denies it.
pub fn open(path: &Path, access: Access) -> io::Result<File> {
    let (mut folder, mut rest, mut links) = (reach(AT_FDCWD, ".".as_ref())?, names(path), 0);
    while let Some(name) = rest.pop_front() {
        if fstatfs(&folder)?.filesystem_type() == PROC_SUPER_MAGIC {
            break;
        }
        let entry = reach(&folder, name.as_ref()).map(File::from);
        match entry.as_ref().map(File::metadata) {
            Ok(Ok(status)) if status.is_symlink() => {
                links += 1;
                if status.uid() != 0 || links > SYMLINK_LIMIT {
                    break;
                }
                rest = names(readlinkat(entry?, "")?.as_ref()).into_iter().chain(rest).collect();
            }
            _ if rest.is_empty() => return open_last(&folder, name.as_ref(), access),
            _ => folder = entry?.into(),
        }
    }
    Err(Errno::EACCES.into())
}

/// An absolute path starts with `/`, which leads to the root from any folder.
fn names(path: &Path) -> VecDeque<OsString> {
    path.iter().map(OsString::from).collect()
}

fn reach(folder: impl std::os::fd::AsFd, name: &Path) -> nix::Result<OwnedFd> {
    openat(folder, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
}

fn open_last(folder: &OwnedFd, name: &Path, access: Access) -> io::Result<File> {
    let flags = match access {
        Access::Read => OFlag::O_RDONLY,
        Access::Append => OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CREAT,
    };
    let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let file = openat(folder, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?;
    if fstat(&file)?.st_nlink > 1 { Err(Errno::EACCES.into()) } else { Ok(file.into()) }
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::fs::{lchown, symlink},
    };

    use super::*;

    #[test]
    fn only_roots_symlinks_are_followed() {
        let folder = tempfile::tempdir().unwrap();
        let place = |name: &str| folder.path().join(name);
        fs::create_dir(place("real")).unwrap();
        ["real/file", "twice"].iter().for_each(|name| fs::write(place(name), "decoy").unwrap());
        fs::hard_link(place("twice"), place("second")).unwrap();
        for (name, target, owner) in [
            ("roots", place("real"), 0),
            ("others", place("real"), 7),
            ("last", "real/file".into(), 7),
            ("memory", "/proc/self/mem".into(), 0),
        ] {
            symlink(target, place(name)).unwrap();
            lchown(place(name), Some(owner), None).unwrap();
        }
        for (name, opens) in [
            ("real/file", true),
            ("roots/file", true),
            ("roots/new", true),
            ("others/file", false),
            ("last", false),
            ("second", false),
            ("memory", false),
        ] {
            assert_eq!(open(&place(name), Access::Append).is_ok(), opens, "{name}");
        }
    }
}
