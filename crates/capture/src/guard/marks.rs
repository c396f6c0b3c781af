//! Which files' opens are held: secrets, and the files that carry a label.
//!
//! A mark holds every process's open, so only files and folders of the session's own user get one.

use std::{
    mem,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use foldhash::HashSet;
use nix::{
    libc,
    sys::{fanotify::MaskFlags, stat::fstat},
};
use sensor_host::{console::OngoingFault, view::View};
use sensor_model::{event::FileId, path, program::Program, recent::Recent, text};

use super::GuardedSession;
use crate::{decode::file_id, sensitive_files::SensitiveFiles};

const NAME_LIMIT: usize = 16_384;
const MARK_LIMIT: usize = 65_536;
/// Of one command.
const WORD_LIMIT: usize = 256;
/// What ends a name in a script, or in an option such as `--data=@file`.
const DELIMITERS: &str = "\"'`<>|;&(),=@";

struct Table {
    /// Each with whether the session has written it.
    names: Recent<FileId, (Arc<str>, bool)>,
    due: HashSet<FileId>,
    marked: HashSet<FileId>,
}

pub struct Marks {
    table: Mutex<Table>,
    /// Those that the judge knows as sensitive, with a name here or not.
    sensitive: Arc<SensitiveFiles>,
    fault: OngoingFault,
}

impl Marks {
    pub fn new(sensitive: Arc<SensitiveFiles>) -> Self {
        let table = Table {
            names: Recent::new(NAME_LIMIT),
            due: HashSet::default(),
            marked: HashSet::default(),
        };
        Self { table: table.into(), sensitive, fault: OngoingFault::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_name(&self, file: FileId, name: Arc<str>, is_written: bool) {
        let mut table = self.lock();
        let was_written = table.names.get(&file).is_some_and(|(_, was_written)| *was_written);
        table.names.insert(file, (name, is_written || was_written));
    }

    pub fn are_due(&self) -> bool {
        !self.lock().due.is_empty()
    }

    pub fn is_marked(&self, file: FileId) -> bool {
        self.lock().marked.contains(&file)
    }

    pub fn want(&self, file: FileId) {
        let mut table = self.lock();
        if table.names.contains(&file)
            && !table.marked.contains(&file)
            && table.due.len() < MARK_LIMIT
        {
            table.due.insert(file);
        }
    }
}

impl GuardedSession {
    /// Marks the files that have turned out to be sensitive. It looks at the user's filesystems.
    pub(super) fn apply_marks(&self, view: &View) {
        let due = mem::take(&mut self.marks.lock().due);
        for file in due {
            let Some((name, is_written)) = self.marks.lock().names.get(&file).cloned() else {
                continue;
            };
            let meaning = self.meaning(&name);
            if meaning.secret.is_some() || (is_written && meaning.startup.is_none()) {
                self.mark_if(&name, view, |found| found == file);
            }
        }
    }

    /// The first look at the host finds only secrets in their usual places. A command often names
    /// the others, or a copy that an earlier session has made.
    pub(super) fn mark_named_files(&self, program: &Program, view: &View) {
        let is_delimiter =
            |character: char| character.is_whitespace() || DELIMITERS.contains(character);
        let arguments = program.arguments().0.iter().map(String::as_str);
        let pieces = arguments
            .clone()
            .filter(|word| word.contains(is_delimiter))
            .flat_map(|word| word.split(is_delimiter));
        let lists = &self.config().programs;
        let passes_on =
            [&lists.printers, &lists.transfer].iter().any(|list| list.matches(&program.name));
        for word in arguments
            .chain(pieces)
            .filter(|word| !word.is_empty() && !word.starts_with('-'))
            .take(WORD_LIMIT)
        {
            let in_home =
                ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| word.strip_prefix(start));
            let name = match in_home.zip(self.start.homes.first()) {
                Some((rest, home)) => path::join(home, rest),
                None => path::join(&program.cwd, word),
            };
            let meaning = self.meaning(&name);
            if meaning.secret.is_some() {
                self.mark_if(&name, view, |_| true);
            } else if passes_on && meaning.startup.is_none() {
                self.mark_if(&name, view, |found| self.marks.sensitive.contains(found));
            }
        }
    }

    pub(super) fn mark_if(
        &self,
        name: &str,
        view: &View,
        is_wanted: impl Fn(FileId) -> bool,
    ) -> Option<()> {
        let real_path = view.resolve(b"", &text::to_bytes(name), true);
        let file = view.reach(&real_path)?;
        fstat(&file).ok().filter(|status| {
            status.st_mode & libc::S_IFMT == libc::S_IFREG && Some(status.st_uid) == self.start.uid
        })?;
        let id = Some(file_id(&self.inspector.queries().identify(file.as_fd())?))
            .filter(|id| is_wanted(*id))?;
        let table = self.marks.lock();
        let (is_marked, is_full) = (table.marked.contains(&id), table.marked.len() >= MARK_LIMIT);
        drop(table);
        if is_full {
            self.marks.fault.report(format!(
                "{MARK_LIMIT} files are guarded, and the opens of further ones are not held. Start the agent again"
            ));
        } else if !is_marked {
            // One that its owner cannot read takes no mark, and needs none.
            self.groups.as_ref()?.files.mark(file.as_fd(), MaskFlags::FAN_OPEN_PERM).ok()?;
            self.marks.lock().marked.insert(id);
            // A filter holds every connect anyway.
            if !self.has_filter
                && (self.meaning(name).secret.is_some() || !self.is_startup(name))
                && let Ok(mut files) = self.marks.sensitive.share()
            {
                files.hold_connects_after(id);
            }
            self.mark_folder_of_secret(&text::from_bytes(&real_path), view);
        }
        Some(())
    }

    /// A login renews its secret by renaming a new file onto it, and that file has no mark. The
    /// workspace's folders are too busy for this.
    fn mark_folder_of_secret(&self, real_path: &str, view: &View) -> Option<OwnedFd> {
        let is_in_home = |name: &str| {
            self.in_workspace(name).is_none()
                && self.start.homes.iter().any(|home| path::beneath(name, home).is_some())
        };
        self.names_of(real_path)
            .find(|name| self.meaning(name).secret.is_some() && is_in_home(name))?;
        self.mark_folder(path::ancestors(real_path).nth(1)?, view)
    }

    /// Holds the opens of all files in it. Returns the folder where it has taken the mark.
    pub(super) fn mark_folder(&self, real_path: &str, view: &View) -> Option<OwnedFd> {
        let folder = view.reach(&text::to_bytes(real_path))?;
        fstat(&folder).ok().filter(|status| {
            status.st_mode & libc::S_IFMT == libc::S_IFDIR && Some(status.st_uid) == self.start.uid
        })?;
        let events = MaskFlags::FAN_OPEN_PERM | MaskFlags::FAN_EVENT_ON_CHILD;
        self.groups.as_ref()?.files.mark(folder.as_fd(), events).ok()?;
        Some(folder)
    }
}
