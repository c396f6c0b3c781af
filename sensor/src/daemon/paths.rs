//! Where a daemon is: its state folder, its socket and its scope.

use std::{
    fs::{self, DirBuilder, File},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use sensor_host::host::canonical;
use sensor_model::text;
use sensor_store::{Role, SYSTEM_FOLDER};

pub const SYSTEM_SOCKET: &str = "/run/agent-sensor/control.sock";
/// The socket, or a symlink to it.
pub const SOCKET_IN_STATE: &str = "control.sock";
/// A predecessor that was killed takes a moment to go.
const LOCK_WAIT: Duration = Duration::from_secs(2);
/// As deep as the probes look.
const SCOPE_DEPTH_LIMIT: usize = 15;

/// The system's state folder is closed to the control group, so its socket lies elsewhere.
pub fn default_socket(state_folder: &Path) -> PathBuf {
    if canonical(state_folder) == canonical(SYSTEM_FOLDER.as_ref()) {
        SYSTEM_SOCKET.into()
    } else {
        state_folder.join(SOCKET_IN_STATE)
    }
}

/// Keeps any other daemon from this state folder. The lock is on the folder, so it needs no room.
pub fn lock(state_folder: &Path) -> anyhow::Result<File> {
    let name = state_folder.display();
    let made = DirBuilder::new().recursive(true).mode(0o700).create(state_folder);
    let folder = made.and_then(|()| File::open(state_folder)).map_err(|error| {
        anyhow!("the state folder {name} cannot be written: {error}. Run as root, or choose another with --state-dir")
    })?;
    let deadline = Instant::now() + LOCK_WAIT;
    while folder.try_lock().is_err() {
        ensure!(
            Instant::now() < deadline,
            "another daemon uses the state folder {name}. Stop it, or choose another folder with --state-dir"
        );
        thread::sleep(Duration::from_millis(10));
    }
    Ok(folder)
}

pub fn is_in_use(state_folder: &Path) -> bool {
    File::open(state_folder)
        .is_ok_and(|folder| matches!(folder.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
}

/// The part that a run or a replay plays in this state folder.
pub fn role_in(state_folder: &Path) -> Role {
    if is_in_use(state_folder) { Role::Guest } else { Role::Command }
}

/// The cgroup to which a daemon is confined.
#[derive(Clone)]
pub struct Scope {
    pub folder: PathBuf,
    pub id: u64,
    /// As `/proc/PID/cgroup` has it.
    pub cgroup: String,
}

impl Scope {
    pub fn open(given: &Path) -> anyhow::Result<Self> {
        let (name, remedy) =
            (given.display(), "Name a folder beneath the mount that `findmnt -t cgroup2` shows");
        let folder = fs::canonicalize(given)
            .map_err(|error| anyhow!("the scope {name} cannot be opened: {error}. {remedy}"))?;
        let is_cgroup = |folder: &Path| {
            folder.is_dir()
                && statfs(folder)
                    .is_ok_and(|status| status.filesystem_type() == CGROUP2_SUPER_MAGIC)
        };
        ensure!(is_cgroup(&folder), "the scope {name} is no cgroup of version 2. {remedy}");
        let mount =
            folder.ancestors().take_while(|folder| is_cgroup(folder)).last().unwrap_or(&folder);
        let inner = folder.strip_prefix(mount)?;
        ensure!(
            inner.iter().count() <= SCOPE_DEPTH_LIMIT,
            "the scope {name} lies more than {SCOPE_DEPTH_LIMIT} levels deep. Name one higher up"
        );
        let cgroup = text::from_path(&Path::new("/").join(inner)).trim_end_matches('/').to_owned();
        Ok(Self { id: fs::metadata(&folder)?.ino(), cgroup, folder })
    }

    pub fn holds(&self, cgroup: &str) -> bool {
        cgroup
            .strip_prefix(&self.cgroup)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}
