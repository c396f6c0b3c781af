//! Hearing of changes by anyone. The probes show only the session's own.

use std::{
    os::{
        fd::{AsFd, BorrowedFd},
        unix::ffi::OsStrExt,
    },
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use foldhash::HashMap;
use nix::{
    errno::Errno,
    sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor},
};

use crate::state::{Name, join};

const EVENTS: Flags = Flags::IN_CREATE
    .union(Flags::IN_DELETE)
    .union(Flags::IN_MODIFY)
    .union(Flags::IN_CLOSE_WRITE)
    .union(Flags::IN_MOVE)
    .union(Flags::IN_ATTRIB)
    .union(Flags::IN_DELETE_SELF)
    .union(Flags::IN_MOVE_SELF);
/// So many reads at a time, so that a flood of events starves nothing else.
const READ_LIMIT: usize = 256;

pub struct Watches {
    /// None where the user has as many as the kernel allows.
    inotify: Option<Inotify>,
    folders: Mutex<HashMap<WatchDescriptor, Name>>,
    is_partial: AtomicBool,
}

impl Watches {
    pub fn new() -> Self {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
        Self { is_partial: inotify.is_none().into(), inotify, folders: Mutex::default() }
    }

    /// A folder that has moved gets its new name.
    pub fn add(&self, folder: &[u8]) {
        let flags = EVENTS | Flags::IN_ONLYDIR | Flags::IN_DONT_FOLLOW;
        match self.inotify.as_ref().map(|inotify| inotify.add_watch(folder, flags)) {
            Some(Ok(watch)) => {
                self.folders
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .insert(watch, folder.to_vec());
            }
            Some(Err(Errno::ENOSPC | Errno::ENOMEM)) => self.is_partial.store(true, Relaxed),
            _ => {}
        }
    }

    pub fn is_partial(&self) -> bool {
        self.is_partial.load(Relaxed)
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// The names that have changed, and whether the kernel has dropped any.
    pub fn take(&mut self) -> (Vec<Name>, bool) {
        let folders = self.folders.get_mut().unwrap_or_else(PoisonError::into_inner);
        let batches = std::iter::from_fn(|| self.inotify.as_ref()?.read_events().ok());
        let (mut names, mut has_overflowed) = (Vec::new(), false);
        for event in batches.take(READ_LIMIT).flatten() {
            has_overflowed |= event.mask.contains(Flags::IN_Q_OVERFLOW);
            if event.mask.contains(Flags::IN_IGNORED) {
                folders.remove(&event.wd);
            } else if let Some(folder) = folders.get(&event.wd) {
                names.push(
                    event.name.map_or_else(|| folder.clone(), |name| join(folder, name.as_bytes())),
                );
            }
        }
        (names, has_overflowed)
    }
}
