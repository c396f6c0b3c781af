//! The folder in the BPF filesystem by which membership outlasts the daemon.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use aya::programs::links::FdLink;
use nix::sys::statfs::{BPF_FS_MAGIC, fstatfs, statfs};
use sensor_host::{host, view::read_folder};

use crate::CaptureError;

const FILESYSTEM: &str = "/sys/fs/bpf";
/// The version of the pinned maps' layout. A release with another one starts afresh.
const LAYOUT: &str = "v1";

pub struct Pins {
    /// Holds a folder for each layout.
    folder: PathBuf,
}

impl Pins {
    /// Those of the daemon that uses this state folder. The filesystem allows no dots in names.
    pub fn of(state_folder: &Path) -> Self {
        let name = blake3::hash(host::canonical(state_folder).as_bytes()).to_hex();
        Self { folder: Path::new(FILESYSTEM).join("agent-sensor").join(&name[..16]) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn check_filesystem() -> Result<(), CaptureError> {
        match statfs(FILESYSTEM) {
            Ok(found) if found.filesystem_type() == BPF_FS_MAGIC => Ok(()),
            Ok(_) => Err(failure(&"nothing is mounted there")),
            Err(error) => Err(failure(&error)),
        }
    }

    pub fn prepare(&self) -> Result<(), CaptureError> {
        Self::check_filesystem()?;
        let prepare = || {
            DirBuilder::new().recursive(true).mode(0o700).create(self.folder.join(LAYOUT))?;
            // The service's account owns the folder, and could have put a symlink in its place.
            let folder = File::open(&self.folder)?;
            if fstatfs(&folder)?.filesystem_type() != BPF_FS_MAGIC {
                return Err(io::Error::other("a symlink leads out of it"));
            }
            let entries = read_folder(&folder)?;
            let mut others = entries.flatten().filter(|entry| entry.file_name() != LAYOUT);
            others.try_for_each(|other| fs::remove_dir_all(other.path()))
        };
        prepare().map_err(|error| failure(&error))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(LAYOUT).join(name)
    }

    /// The earlier link goes only once this one is in its place.
    pub(crate) fn replace(&self, name: &str, link: FdLink) -> Result<(), CaptureError> {
        let draft = self.path("draft");
        // Only a daemon that was killed just here leaves one.
        let _ = fs::remove_file(&draft);
        link.pin(&draft).map_err(|error| failure(&error))?;
        fs::rename(draft, self.path(name)).map_err(|error| failure(&error))
    }

    /// Returns whether there were any.
    pub fn remove(&self) -> io::Result<bool> {
        let removed = fs::remove_dir_all(&self.folder);
        // It stays where another daemon uses it, or where systemd has mounted it for this one.
        let _ = self.folder.parent().map(fs::remove_dir);
        match removed {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }
}

fn failure(cause: &dyn std::fmt::Display) -> CaptureError {
    CaptureError::Pin { folder: FILESYSTEM.into(), cause: cause.to_string() }
}
