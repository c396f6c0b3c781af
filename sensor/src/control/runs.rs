//! The socket by which the session of a `run` is looked at, resumed or killed.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    thread,
};

use anyhow::anyhow;
use tokio::net::UnixListener;

use super::{Listener, RequestSender, connect, through_folder};

const PREFIX: &str = "run-";
const ENDING: &str = ".sock";

/// Dropping it removes the socket.
pub struct RunSocket {
    path: PathBuf,
}

impl RunSocket {
    pub fn open(
        state_folder: &Path,
        session_id: &str,
        sender: RequestSender,
    ) -> anyhow::Result<Self> {
        let path = state_folder.join(format!("{PREFIX}{session_id}{ENDING}"));
        let listen = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let bound =
                runtime.block_on(async { through_folder(&path, |path| UnixListener::bind(path)) });
            let mut listener = Listener::new(bound?, Vec::new());
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            let serve = async move {
                loop {
                    listener.admit(&sender).await;
                }
            };
            thread::Builder::new().name("control".into()).spawn(move || runtime.block_on(serve))
        };
        listen().map_err(|error| {
            anyhow!(
                "cannot listen on {}: {error}. Choose a --state-dir that can hold a socket",
                path.display()
            )
        })?;
        Ok(Self { path })
    }
}

impl Drop for RunSocket {
    fn drop(&mut self) {
        // The state folder may have gone.
        let _ = fs::remove_file(&self.path);
    }
}

/// Those of the runs that use this state folder. One that a killed sensor has left is removed.
pub fn run_sockets(state_folder: &Path) -> Vec<PathBuf> {
    let is_one = |name: &str| name.starts_with(PREFIX) && name.ends_with(ENDING);
    let entries = fs::read_dir(state_folder).into_iter().flatten().flatten();
    let mut sockets: Vec<PathBuf> = entries
        .filter(|entry| entry.file_name().to_str().is_some_and(is_one))
        .map(|entry| entry.path())
        .collect();
    let is_dead = |path: &mut PathBuf| {
        connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    };
    // Another command may have removed it.
    sockets.extract_if(.., is_dead).for_each(|path| drop(fs::remove_file(path)));
    sockets
}
