//! Opening the files that settings and options name. The sensor's main process has no capability,
//! so it has the capture process open those that are closed to it.

use std::{
    fs::{File, OpenOptions},
    io,
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::Path,
    sync::OnceLock,
};

use borsh::{BorshDeserialize, BorshSerialize};

#[derive(Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Access {
    Read,
    /// It is made where it is missing.
    Append,
}

/// None where it will not try.
type Delegate = Box<dyn Fn(&Path, Access) -> Option<io::Result<File>> + Send + Sync>;

static DELEGATE: OnceLock<Delegate> = OnceLock::new();

/// Only the first call counts.
pub fn set_delegate(delegate: Delegate) {
    DELEGATE.get_or_init(|| delegate);
}

pub fn open(path: &Path, access: Access) -> io::Result<File> {
    let opened = match access {
        Access::Read => File::open(path),
        // A terminal or a pipe is its user's, and cannot be opened again without capabilities.
        Access::Append if path == "/dev/stdout" => {
            io::stdout().as_fd().try_clone_to_owned().map(File::from)
        }
        Access::Append if path == "/dev/stderr" => {
            io::stderr().as_fd().try_clone_to_owned().map(File::from)
        }
        Access::Append => OpenOptions::new().append(true).create(true).mode(0o600).open(path),
    };
    opened.or_else(|error| DELEGATE.get().and_then(|ask| ask(path, access)).unwrap_or(Err(error)))
}
