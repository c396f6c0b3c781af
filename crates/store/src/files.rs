//! The files in the state folder.

use std::{
    fs::{File, OpenOptions},
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

pub const DATABASE: &str = "agent-sensor.db";
pub const SYSTEM_FOLDER: &str = "/var/lib/agent-sensor";

/// The state folder and the database's files, as the probes would report them.
pub fn paths(folder: &Path) -> Vec<String> {
    let folder = sensor_host::host::canonical(folder);
    let files =
        ["", "-wal", "-shm", "-journal"].map(|ending| format!("{folder}/{DATABASE}{ending}"));
    files.into_iter().chain([folder]).collect()
}

pub fn create_private(file: &Path) -> io::Result<File> {
    private().open(file)
}

pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(false).mode(0o600);
    options
}
