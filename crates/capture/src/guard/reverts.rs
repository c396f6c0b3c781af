//! Putting back a change that could not be refused. Only its new content shows whether a write has
//! widened an agent's permissions, and the daemon cannot hold a rename onto a start-up file.

use std::{
    ffi::OsString,
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Read, Write},
    os::unix::{
        ffi::OsStringExt,
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use foldhash::HashSet;
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use sensor_host::rights::{self, Identity};
use sensor_model::{
    event::{Change, Deed, Open, Operation, Outcome},
    path,
    recent::Recent,
    text,
};

use super::GuardedSession;
use crate::procfs;

const FILE_LIMIT: usize = 64;
const SIZE_LIMIT: u64 = 1 << 20;
/// Writes this close together are one change, since the first may not have been judged yet.
const ONE_CHANGE: Duration = Duration::from_secs(1);

enum Version {
    Missing,
    File {
        content: Vec<u8>,
        mode: u32,
    },
    /// It is too large, or is not the user's own file.
    Unknown,
}

struct Table {
    /// Each file as it was before the session's last change, and when the session last opened it.
    versions: Recent<Arc<str>, (Version, Instant)>,
    /// Every open of a file in these is seen.
    marked_folders: HashSet<String>,
}

pub struct EarlierVersions(Mutex<Table>);

impl EarlierVersions {
    pub fn new() -> Self {
        Self(Table { versions: Recent::new(FILE_LIMIT), marked_folders: HashSet::default() }.into())
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_marked_folder(&self, folder: String) {
        self.lock().marked_folders.insert(folder);
    }
}

impl GuardedSession {
    /// For a call that a filter holds.
    pub(super) fn keep_permissions(&self, thread: u32, deed: &Deed) {
        if let Deed::Open(Open { name, writes: true, .. }) | Deed::Change(Change { name, .. }) =
            deed
        {
            let files = self.inspector.permissions().affected_by(&name.path);
            files.iter().for_each(|path| self.keep_version(thread, path, false));
        }
    }

    /// `is_new` where the open that is being held has made the file.
    pub(super) fn keep_version(&self, pid: u32, path: &str, is_new: bool) {
        let current = match is_new {
            true => Version::Missing,
            false => self.with_file(pid, path, read_version).unwrap_or(Version::Unknown),
        };
        let versions = &mut self.earlier_versions.lock().versions;
        let recent = versions.remove(path).filter(|(_, then)| then.elapsed() < ONE_CHANGE);
        versions
            .insert(path.into(), (recent.map_or(current, |(earlier, _)| earlier), Instant::now()));
    }

    /// For a call that has not been held, and may have made a start-up file.
    pub(super) fn note_new_file(&self, deed: &Deed) {
        let (name, may_replace) = match deed {
            Deed::Open(Open { name, creates: true, .. }) => (name, false),
            Deed::Change(Change { name, operation, outcome: Outcome::Ok, .. }) => match operation {
                Operation::Rename => (name, true),
                Operation::Link | Operation::Symlink => (name, false),
                _ => return,
            },
            _ => return,
        };
        if !self.is_startup(&name.path) {
            return;
        }
        let mut table = self.earlier_versions.lock();
        // Whatever a rename has replaced is gone. It must not have been read into what is there now.
        let folder = path::ancestors(&name.path).nth(1).unwrap_or_default();
        if !table.versions.contains(&name.path)
            && (!may_replace || table.marked_folders.contains(folder))
        {
            table.versions.insert(name.path.clone(), (Version::Missing, Instant::now()));
        }
    }

    /// Returns whether it was put back. It looks at the filesystem of that process.
    pub fn revert(&self, pid: u32, path: &str) -> bool {
        let Some((version, _)) = self.earlier_versions.lock().versions.remove(path) else {
            return false;
        };
        let is_reverted =
            self.with_file(pid, path, |file, uid| restore(file, &version, uid)).is_some();
        // For the next try.
        self.earlier_versions.lock().versions.insert(path.into(), (version, Instant::now()));
        is_reverted
    }

    /// fanotify holds an open only once that has made the file. An empty profile would hide the user's own.
    pub(super) fn remove_refused_file(&self, pid: u32, path: &str) {
        self.with_file(pid, path, |file, _| match fs::symlink_metadata(file)?.len() {
            0 => fs::remove_file(file),
            _ => Ok(()),
        });
    }

    /// The agent can lead a name to any file, so this has no more than its user's rights to change
    /// one. It goes through that process's mounts, since the service's own are read-only.
    fn with_file<T>(
        &self,
        pid: u32,
        path: &str,
        work: impl FnOnce(&Path, u32) -> io::Result<T>,
    ) -> Option<T> {
        let (uid, credentials) = (self.start.uid?, procfs::credentials(pid));
        let root = credentials.map(|_| format!("/proc/{pid}/root")).unwrap_or_default();
        let file = PathBuf::from(OsString::from_vec(text::to_bytes(&(root + path))));
        let gid = credentials.map_or(uid, |credentials| credentials.gids[0]);
        rights::with_file_rights(Identity { uid, gid }, || work(&file, uid).ok())?
    }
}

/// The sensor can read any file, and must not copy another's for the user.
fn open_own(file: &Path, options: &mut OpenOptions, uid: u32) -> io::Result<(File, fs::Metadata)> {
    let opened = options.custom_flags(O_NOFOLLOW | O_NONBLOCK).open(file)?;
    let status = opened.metadata()?;
    let is_own = status.is_file() && status.uid() == uid;
    is_own.then_some((opened, status)).ok_or(ErrorKind::PermissionDenied.into())
}

fn read_version(file: &Path, uid: u32) -> io::Result<Version> {
    let (opened, status) = match open_own(file, File::options().read(true), uid) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Version::Missing),
        opened => opened?,
    };
    let mut content = Vec::new();
    let is_whole = (opened.take(SIZE_LIMIT).read_to_end(&mut content)? as u64) < SIZE_LIMIT;
    Ok(if is_whole {
        Version::File { content, mode: status.mode() & 0o777 }
    } else {
        Version::Unknown
    })
}

fn restore(file: &Path, version: &Version, uid: u32) -> io::Result<()> {
    let (content, mode) = match version {
        Version::Unknown => return Err(ErrorKind::Unsupported.into()),
        Version::Missing => return fs::remove_file(file),
        Version::File { content, mode } => (content, *mode),
    };
    // A link would pass the write on to some other file.
    if fs::symlink_metadata(file).is_ok_and(|status| status.is_symlink() || status.nlink() > 1) {
        fs::remove_file(file)?;
    }
    let (mut opened, _) = open_own(file, File::options().write(true).create(true), uid)?;
    opened.write_all(content)?;
    opened.set_len(content.len() as u64)?;
    opened.set_permissions(fs::Permissions::from_mode(mode))
}
