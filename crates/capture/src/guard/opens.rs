//! Opens that fanotify holds.

use std::{
    fs::{self, File},
    os::fd::{AsRawFd, BorrowedFd},
    time::{Duration, Instant},
};

use nix::libc;
use sensor_model::{
    event::{PathName, ProcessEvent},
    text,
};

use super::{CallKind, GuardedSession, SensitiveCall, caller::Caller, files::open_with};
use crate::decode::file_id;

/// An empty file that is younger than this was created by the held open.
const JUST_CREATED: Duration = Duration::from_secs(1);

impl GuardedSession {
    /// None where the judge has no need to see it.
    pub(super) fn describe_held_open(
        &self,
        caller: Option<Caller>,
        file: BorrowedFd,
        held_since: Instant,
    ) -> Option<SensitiveCall> {
        let flags = caller.map_or(libc::O_RDONLY, |caller| caller.open_flags());
        let path =
            text::from_path(&fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?);
        let id = self.inspector.queries().identify(file).as_ref().map(file_id);
        let name = PathName { path: path.into(), resolved: true, cut: false };
        // A marked folder brings the opens of all its files.
        let is_marked = id.is_some_and(|id| self.marks.is_marked(id));
        let has_secret_name =
            self.names_of(&name.path).any(|name| self.meaning(&name).secret.is_some());
        let was_there = || is_marked || self.earlier_versions.was_there(&name.path) == Some(true);
        let creates = flags & libc::O_CREAT != 0 && !was_there() && is_new(file, held_since);
        if self.has_filter {
            // The filter holds writes.
            let reads = flags & libc::O_ACCMODE != libc::O_WRONLY && !creates;
            let read = ProcessEvent::Open(open_with(libc::O_RDONLY, false, name, id));
            return (reads && (is_marked || has_secret_name))
                .then(|| SensitiveCall::about(read, CallKind::Secret));
        }
        let open = open_with(flags, creates, name, id);
        let is_startup = self.is_startup(&open.name.path);
        if is_startup {
            // What replaces it by a rename, which cannot be held, is most often made from it.
            self.keep_held_version(&open, file);
        }
        let is_secret = has_secret_name || (is_marked && !is_startup);
        let kind = match (is_secret, is_startup) {
            (true, _) if open.reads => CallKind::Secret,
            (true, _) | (_, true) if open.writes => CallKind::Change,
            _ => return None,
        };
        Some(SensitiveCall::about(ProcessEvent::Open(open), kind))
    }
}

fn is_new(file: BorrowedFd, held_since: Instant) -> bool {
    let status = file.try_clone_to_owned().and_then(|file| File::from(file).metadata());
    status.is_ok_and(|status| {
        let age = status.created().ok().map(|time| time.elapsed().unwrap_or_default());
        status.len() == 0 && age.is_some_and(|age| age < JUST_CREATED + held_since.elapsed())
    })
}
