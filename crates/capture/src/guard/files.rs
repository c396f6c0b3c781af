//! Held calls that change a file or its name.

use std::{
    borrow::Cow,
    iter,
    os::fd::AsFd,
    sync::{Arc, MutexGuard, PoisonError},
};

use nix::{
    libc,
    sys::stat::{FileStat, fstat},
};
use sensor_host::view::View;
use sensor_model::{
    config::{Meaning, PathClass, resource_names::is_raw_device},
    event::{Change, FileId, FileKind, Link, Open, Operation, Outcome, PathName, ProcessEvent},
    path::{ancestors, beneath},
    recent::Recent,
    text,
    workspace::CHECKPOINT_FOLDER,
};

use super::{CallKind, GuardedSession, SensitiveCall, caller::Caller};
use crate::decode::{file_id, file_kind};

/// A name that a call has given, with what it leads to now.
pub struct Target {
    pub bytes: Vec<u8>,
    pub path: Arc<str>,
    /// None where nothing has that name.
    pub status: Option<FileStat>,
}

impl Target {
    pub fn at(bytes: Vec<u8>, view: &View) -> Self {
        let status = view.reach(&bytes).and_then(|file| fstat(file).ok());
        Self { path: text::borrowed(&bytes).into(), bytes, status }
    }

    pub fn name(&self) -> PathName {
        PathName { path: self.path.clone(), resolved: false, cut: false }
    }

    pub fn kind(&self) -> FileKind {
        self.status.map_or(FileKind::Unknown, |status| file_kind(status.st_mode))
    }

    pub fn change(&self, operation: Operation) -> Change {
        Change {
            operation,
            name: self.name(),
            from: None,
            file: None,
            kind: FileKind::Unknown,
            exchanges: false,
            is_taken: false,
            elevates: false,
            outcome: Outcome::Ok,
        }
    }

    fn has_folder(&self, view: &View) -> bool {
        let end = self.bytes.iter().rposition(|byte| *byte == b'/');
        end.is_some_and(|end| view.reach(&self.bytes[..=end]).is_some())
    }
}

impl GuardedSession {
    /// As the judge finds it, less what the session's own past adds.
    pub(super) fn meaning(&self, path: &str) -> Meaning<'_> {
        let homes = self.start.homes.iter().chain(&self.start.other_homes);
        let in_home = homes.filter_map(|home| beneath(path, home)).min_by_key(|rest| rest.len());
        self.rules.meaning(&[self.in_workspace(path), in_home, Some(path)])
    }

    /// The path, and the names of the session's known symlinks that lead to it.
    pub(super) fn names_of<'a>(&'a self, path: &'a str) -> impl Iterator<Item = Cow<'a, str>> {
        let through =
            |link: &Link| Some([&link.path, beneath(path, &link.target)?].concat().into());
        iter::once(path.into()).chain(self.start.links.iter().filter_map(through))
    }

    fn aliases(&self) -> MutexGuard<'_, Recent<Arc<str>, ()>> {
        self.aliases.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn in_workspace<'a>(&self, path: &'a str) -> Option<&'a str> {
        beneath(path, self.start.workspace()?)
    }

    /// Whether no change to it can raise an alert that a refusal would prevent. The checkpoint
    /// looks after the workspace. `is_folder_or_symlink` is true where one of those is being put at this path.
    pub(super) fn is_ordinary(
        &self,
        Target { path, status, .. }: &Target,
        is_folder_or_symlink: bool,
    ) -> bool {
        let Meaning { secret, startup, place, .. } = self.meaning(path);
        let overlaps = |other: &str| beneath(path, other).or(beneath(other, path)).is_some();
        let own = self.start.sensor_paths.iter().map(String::as_str).chain([CHECKPOINT_FOLDER]);
        let linked = self.start.links.iter().map(|link| link.target.as_str());
        let holds_startup = || {
            let in_home = self.start.homes.iter().find_map(|home| beneath(path, home));
            let names = [in_home.map(|rest| format!("~{rest}")), Some(path.to_string())];
            names.iter().flatten().any(|name| self.rules.startup_within(name).is_some())
        };
        let is_replaceable = match (status, place) {
            (None, _) => true,
            (_, Some(rule)) if !rule.shipped => rule.class != PathClass::Personal,
            (_, rule) => {
                self.in_workspace(path).is_some()
                    || rule.is_some_and(|rule| rule.class != PathClass::Personal)
            }
        };
        let is_alias = || {
            let names = self.aliases();
            ancestors(path).any(|folder| names.contains(folder))
        };
        is_replaceable
            && !is_alias()
            && secret.or(startup).is_none()
            && self.config().deny.is_empty()
            && !is_raw_device(path)
            && !own.chain(linked).any(overlaps)
            && !(is_folder_or_symlink && holds_startup())
    }

    pub(super) fn identify(&self, target: &Target, view: &View) -> Option<FileId> {
        self.inspector.queries().identify(view.reach(&target.bytes)?.as_fd()).as_ref().map(file_id)
    }

    /// None where it is ordinary, or will fail by itself.
    pub(super) fn describe_open(&self, caller: &Caller) -> Option<SensitiveCall> {
        let flags = caller.open_flags();
        let has = |flag| flags & flag != 0;
        let changes = has(libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC);
        // `O_TMPFILE` includes `O_DIRECTORY`.
        if !changes || has(libc::O_PATH | libc::O_DIRECTORY) {
            return None;
        }
        let name = caller.name(1).filter(|name| name != b"/dev/null")?;
        let (view, is_exclusive) =
            (self.inspector.view_of(caller.thread), has(libc::O_CREAT) && has(libc::O_EXCL));
        let follows = !has(libc::O_NOFOLLOW) && !is_exclusive;
        let target = Target::at(caller.resolve(caller.argument(0), &name, follows, &view)?, &view);
        let creates = target.status.is_none();
        // It may be a start-up file under another name.
        let is_linked = target.status.is_some_and(|status| status.st_nlink > 1);
        if self.is_ordinary(&target, false) && !is_linked {
            return None;
        }
        let fails = match creates {
            true => !has(libc::O_CREAT) || !target.has_folder(&view),
            false => is_exclusive || matches!(target.kind(), FileKind::Folder | FileKind::Unknown),
        };
        let open = open_with(flags, creates, target.name(), self.identify(&target, &view));
        let open = Open { kind: if creates { FileKind::Regular } else { target.kind() }, ..open };
        (!fails).then(|| SensitiveCall::about(ProcessEvent::Open(open), CallKind::Change))
    }

    /// The same, for a call that returns no descriptor.
    pub(super) fn describe_change(&self, caller: &Caller) -> Option<SensitiveCall> {
        let (operation, flags) = (caller.call.operation, caller.detail());
        let view = self.inspector.view_of(caller.thread);
        let find = |place: usize, follows: bool| {
            // `ftruncate` gives only a descriptor.
            let name =
                caller.argument(place + 1).map_or(Some(Vec::new()), |_| caller.name(place + 1))?;
            Some(Target::at(caller.resolve(caller.argument(place), &name, follows, &view)?, &view))
        };
        let follows = caller.call.follows_link
            || (operation == Operation::Link && flags & libc::AT_SYMLINK_FOLLOW != 0);
        let (from, target) = match operation {
            Operation::Rename | Operation::Link => (Some(find(0, follows)?), find(2, false)?),
            _ => (None, find(0, follows)?),
        };
        let kind = from.as_ref().map_or(FileKind::Unknown, Target::kind);
        let is_folder_or_symlink = matches!(operation, Operation::Symlink | Operation::Rename)
            && kind != FileKind::Regular;
        if from.iter().any(|from| !self.is_ordinary(from, false)) {
            self.aliases().insert(target.path.clone(), ());
        } else if self.is_ordinary(&target, is_folder_or_symlink) {
            return None;
        }
        let has = |flag: u32| operation == Operation::Rename && flags as u32 & flag != 0;
        let fails = match operation {
            Operation::Unlink | Operation::Truncate => {
                target.status.is_none() || target.kind() == FileKind::Folder
            }
            // A link's source may be a file that has no name yet.
            Operation::Link | Operation::Symlink => target.status.is_some(),
            _ => {
                from.as_ref().is_some_and(|from| from.status.is_none())
                    || (has(libc::RENAME_NOREPLACE) && target.status.is_some())
            }
        };
        let change = Change {
            file: from.as_ref().and_then(|from| self.identify(from, &view)),
            from: from.as_ref().map(Target::name),
            kind,
            exchanges: has(libc::RENAME_EXCHANGE),
            ..target.change(operation)
        };
        (!fails && target.has_folder(&view))
            .then(|| SensitiveCall::about(ProcessEvent::Change(change), CallKind::Change))
    }
}

/// Of a regular file.
pub fn open_with(flags: i32, creates: bool, name: PathName, file: Option<FileId>) -> Open {
    let has = |flag| flags & flag != 0;
    Open {
        name,
        file,
        kind: FileKind::Regular,
        reads: !has(libc::O_WRONLY),
        writes: creates || has(libc::O_WRONLY | libc::O_RDWR | libc::O_TRUNC),
        creates,
        truncates: has(libc::O_TRUNC),
        appends: has(libc::O_APPEND),
        elevates: false,
        owner: None,
        handed: None,
        outcome: Outcome::Ok,
        is_hurried: false,
        may_repeat: false,
    }
}
