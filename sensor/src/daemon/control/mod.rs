//! The control socket: one request and one answer, each a line of JSON.
//!
//! The socket's own rights admit root and one group. The watcher then refuses any watched process.

mod answers;
mod client;
mod runs;
mod server;

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::{
        fd::AsRawFd,
        unix::{fs::OpenOptionsExt, net::UnixStream},
    },
    path::Path,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    answers::RecentAlert,
    client::{ask, ask_permission},
    runs::{RunSocket, run_sockets},
    server::{Asked, Listener, RequestSender, SERVED_LIMIT},
};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Sessions,
    /// The latest, for one who may not open the store.
    Alerts,
    /// Leave to change what the sensor takes for normal.
    Permission,
    /// With a whole session id.
    Detail(String),
    Resume(String),
    Kill(String),
    /// From the sensor of a `run`, while it is root.
    Run(super::runs::Announcement),
}

pub type Answer = Result<Value, String>;

/// An address holds 107 bytes, and a path through its folder's descriptor is always shorter.
fn through_folder<T>(socket: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let socket = std::path::absolute(socket)?;
    let (folder, name) = socket.parent().zip(socket.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let folder = File::options().read(true).custom_flags(nix::libc::O_PATH).open(folder)?;
    work(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
}

/// Whether no sensor is behind a socket, or the socket is not there.
pub fn is_deserted(socket: &Path) -> bool {
    connect(socket).is_err_and(|error| {
        matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
    })
}

fn connect(socket: &Path) -> io::Result<UnixStream> {
    through_folder(socket, |path| UnixStream::connect(path))
}
