//! Asking the daemon.

use std::{
    io::{ErrorKind, Read, Write},
    path::Path,
};

use anyhow::{Context, bail};
use sensor_model::json;
use serde::de::DeserializeOwned;

use super::{PATIENCE, Request, connect};
use crate::state_folder::{SOCKET_IN_STATE, is_in_use};

const ANSWER_LIMIT: u64 = 1 << 30;

pub fn ask<T: DeserializeOwned>(socket: &Path, request: Request) -> anyhow::Result<T> {
    let name = socket.display();
    let mut stream = match connect(socket) {
        Ok(stream) => stream,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!(
                "{name} is closed to this user. Use sudo, or join the group that `control_group` names (agent-sensor by default)"
            )
        }
        Err(error) => bail!(
            "no daemon is running at {name}: {error}. Start it with `systemctl start agent-sensor`, or name its --state-dir"
        ),
    };
    let mut answer = Vec::new();
    stream.set_read_timeout(Some(PATIENCE))?;
    let exchanged = stream
        .write_all(&json::to_line(&request))
        .and_then(|()| stream.take(ANSWER_LIMIT).read_to_end(&mut answer));
    let answer: Option<Result<T, String>> =
        exchanged.ok().and_then(|_| serde_json::from_slice(&answer).ok());
    answer
        .with_context(|| {
            format!("the daemon at {name} does not answer. Look at its log, and restart it")
        })?
        .map_err(anyhow::Error::msg)
}

/// Fails where a daemon uses this state folder, and watches this process or cannot be asked.
pub fn ask_permission(state_folder: &Path) -> anyhow::Result<()> {
    if is_in_use(state_folder) {
        ask(&state_folder.join(SOCKET_IN_STATE), Request::Permission)
    } else {
        Ok(())
    }
}
