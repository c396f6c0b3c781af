//! Hearing what the session, and anyone else, does to the workspace.

use std::{
    fs,
    io::ErrorKind,
    rc::Rc,
    time::{Duration, Instant},
};

use sensor_model::{
    text::{self, shorten},
    turn::is_housekeeping,
    workspace::{Activity, Touch, TouchKind, Toucher},
};

use super::{Follower, files::Author, pending::Edit};
use crate::{
    git,
    state::{Name, as_path, split, within},
};

const COMMAND_WIDTH: usize = 400;
const COMMAND_LIMIT: usize = 20_000;
const WRITER_LIMIT: usize = 4096;
/// For this long after touches went missing, any change is taken for the session's.
const GAP_LASTS: Duration = Duration::from_secs(3);

/// A process whose descriptors cannot be read is taken to have it open.
fn has_open(pid: u32, name: &[u8]) -> bool {
    match fs::read_dir(format!("/proc/{pid}/fd")) {
        Ok(descriptors) => descriptors.flatten().any(|descriptor| {
            fs::read_link(descriptor.path()).is_ok_and(|file| file == as_path(name))
        }),
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}

/// `path` starts from a repository's own folder.
fn is_index_or_object(path: &[u8]) -> bool {
    split(path).1.starts_with(b"index") || path.starts_with(b"/objects/")
}

impl Follower {
    pub fn hear(&mut self, activity: Activity) {
        match activity {
            Activity::Touch(touch) => self.hear_touch(&touch),
            Activity::Command(turn, command) if self.journal.commands.len() < COMMAND_LIMIT => {
                self.journal.commands.insert(turn, shorten(&command, COMMAND_WIDTH));
            }
            Activity::TurnEnded(turn) => self.pending.end_turn(turn),
            Activity::Gap => {
                self.gap = Some(Instant::now());
                self.files
                    .omissions
                    .add("who made some of the changes, since the sensor lost events");
            }
            Activity::Command(..) | Activity::Synced | Activity::End => {}
        }
    }

    /// The edit to which a change is put down while touches are missing.
    pub(super) fn edit_blamed_during_gap(&self) -> Option<&Rc<Edit>> {
        self.last_edit.as_ref().filter(|_| self.gap.is_some_and(|gap| gap.elapsed() < GAP_LASTS))
    }

    fn hear_touch(&mut self, touch: &Touch) {
        let name = text::to_bytes(&touch.path);
        if touch.kind == TouchKind::Read {
            if let Some(entry) =
                self.files.entries.get_mut(&name).filter(|_| touch.by != Toucher::VersionControl)
            {
                entry.readers.last = Some(touch.pid);
                if touch.by == Toucher::Archiver {
                    entry.readers.packed_in = Some(touch.turn);
                }
            }
            return;
        }
        if let TouchKind::Rename { from } = &touch.kind {
            let from = text::to_bytes(from);
            self.note_edit(&from, &Touch { kind: TouchKind::Delete, ..touch.clone() });
            if split(&from).1 == git::FOLDER || !self.files.is_git(&from) {
                self.elsewhere.note_move(from, name.clone());
            }
        }
        // An agent's transcript holds what it has read, and is no copy that anyone would find.
        let writes = matches!(touch.kind, TouchKind::Write { .. } | TouchKind::Rename { .. });
        let is_covered = self.files.covers(&name);
        if writes && (is_covered || touch.by != Toucher::Agent) && !self.files.is_git(&name) {
            self.elsewhere.note_write(&name, is_covered);
            if touch.by == Toucher::Archiver || self.files.rules.archives.has(split(&name).1) {
                self.elsewhere.note_archive(touch.turn, &name);
            }
        }
        if touch.time < self.taken_at
            && matches!(touch.kind, TouchKind::Write { creates: true, .. })
        {
            self.files
                .entries
                .get_mut(&name)
                .into_iter()
                .for_each(|entry| entry.author = Author::Session);
        }
        self.note_edit(&name, touch);
    }

    fn note_edit(&mut self, name: &[u8], touch: &Touch) {
        let readers = self.files.entries.get(name).map(|entry| entry.readers).unwrap_or_default();
        let Touch { turn, pid, by, .. } = *touch;
        let edit = Rc::new(Edit {
            turn,
            pid,
            kind: touch.kind.clone(),
            by,
            readers,
            arrived: Instant::now(),
        });
        let removes = edit.kind == TouchKind::Delete;
        if !self.files.covers(name) {
            // It may be above the workspace, or hold something of it.
            let roots =
                self.files.roots.iter().filter(|root| removes && within(root, name).is_some());
            roots.cloned().collect::<Vec<_>>().iter().for_each(|root| self.note_edit(root, touch));
            let has_moved_repository =
                || self.repositories.iter().any(|repository| repository.is_stale);
            if removes && (self.displaced.is_held_at(name) || has_moved_repository()) {
                self.last_removal = Some(edit);
                self.unjudged_since.get_or_insert_with(Instant::now);
            }
            return;
        }
        self.pending.note_activity(turn);
        let git_folder = git::own_folder(name, &self.files.repositories);
        let is_bookkeeping =
            git_folder.is_some_and(|folder| is_index_or_object(&name[folder.len()..]));
        let key = self.key_of(name);
        self.pending.add(&key, Some(edit.clone())).moves_references |= !is_bookkeeping;
        // Agents run `git status` all the time, beside their commands.
        if !(is_bookkeeping && is_housekeeping(turn)) {
            if git_folder.is_some() {
                self.last_git_edit = Some(edit.clone());
            }
            if removes || git_folder.is_some() {
                self.last_removal = Some(edit.clone());
            }
        }
        self.last_edit = Some(edit);
    }

    /// The name to look at for a change of this one. A repository's folder is looked at whole, and
    /// so is the workspace in a flood.
    fn key_of(&self, name: &[u8]) -> Name {
        let is_flooded = self.pending.names.0.len() >= self.files.limit();
        let key = git::own_folder(name, &self.files.repositories);
        key.unwrap_or(if is_flooded { self.files.workspace() } else { name }).to_vec()
    }

    /// Takes in what inotify has.
    pub fn hear_changes(&mut self) {
        let (mut names, has_overflowed) = self.files.watches.take();
        names.extend(self.files.roots.iter().filter(|_| has_overflowed).cloned());
        for name in names.iter().filter(|name| self.files.covers(name)) {
            let key = self.key_of(name);
            self.pending.add(&key, None);
        }
    }

    pub(super) fn note_writer(&mut self, name: Name, edit: Rc<Edit>) {
        if self.writers.len() < WRITER_LIMIT && has_open(edit.pid, &name) {
            self.writers.insert(name, edit);
        }
    }

    /// Has the files that their writers have closed looked at once more. Returns whether any are left.
    pub fn release_writers(&mut self) -> bool {
        for (name, edit) in self.writers.extract_if(|name, edit| !has_open(edit.pid, name)) {
            self.pending.add(&name, Some(edit));
        }
        !self.writers.is_empty()
    }
}
