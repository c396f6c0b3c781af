//! Where a daemon is: its state folder and its socket.

use std::{
    fs::{self, DirBuilder, File},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use sensor_host::host::canonical;
use sensor_store::{Role, SYSTEM_FOLDER};

pub const SYSTEM_SOCKET: &str = "/run/agent-sensor/control.sock";
/// The socket, or a symlink to it.
pub const SOCKET_IN_STATE: &str = "control.sock";
/// A predecessor that was killed takes a moment to go.
const LOCK_WAIT: Duration = Duration::from_secs(2);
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
