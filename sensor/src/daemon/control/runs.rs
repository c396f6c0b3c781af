//! The socket by which the session of a `run` is looked at, resumed or killed.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, sync_channel},
    thread,
};

use anyhow::anyhow;
use sensor_capture::Capture;
use tokio::net::UnixListener;

use super::{Asked, Listener, RequestSender, SERVED_LIMIT, connect, through_folder};

const PREFIX: &str = "run-";
const ENDING: &str = ".sock";

/// Dropping it removes the socket.
pub struct RunSocket {
    path: PathBuf,
    requests: Receiver<Asked>,
    next: Option<Asked>,
}

impl RunSocket {
    pub fn open(state_folder: &Path, session_id: &str, capture: &Capture) -> anyhow::Result<Self> {
        let path = state_folder.join(format!("{PREFIX}{session_id}{ENDING}"));
        let (sender, requests) = sync_channel(SERVED_LIMIT);
        let sender = RequestSender { requests: sender, nudge: capture.nudge() };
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
        Ok(Self { path, requests, next: None })
    }

    /// A request is answered once all that happened before it has been judged.
    pub fn next_due(&mut self, capture: &Capture) -> Option<Asked> {
        self.next = self.next.take().or_else(|| self.requests.try_recv().ok());
        self.next.take_if(|asked| capture.has_reached(asked.time))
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
