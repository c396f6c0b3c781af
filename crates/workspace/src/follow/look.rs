//! Looking again at the names that have changed, and telling the session's changes from the user's.
//!
//! A look has two halves. Between them, the helper hears of all that the session did until then.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    rc::Rc,
    time::Instant,
};

use foldhash::HashSet;
use sensor_host::clock;
use sensor_model::workspace::{TouchKind, Toucher};

use super::{
    Follower,
    displaced::culprit,
    files::{Author, Entry},
    pending::{Edit, Readers, WaitingNames},
    saving::SWEEP_BYTES,
};
use crate::{
    git::{self, Location},
    scan::{FileStamp, Found},
    state::{Id, Name, State, ancestors, join, split, subtree, within},
    store::{BlobReader, Change},
};

/// For one change.
const TURN_LIMIT: usize = 8;

pub struct Rescan {
    names: WaitingNames,
    /// The names that are not as they were. None for one that is gone.
    differences: Vec<(Name, Option<(State, FileStamp)>)>,
    /// Folders that hold a `.git`, and are not known as worktrees.
    worktrees: Vec<Name>,
}

/// What the user has changed in a repository's own folder.
#[derive(Default)]
struct UsersChanges {
    references: bool,
    index: bool,
}

impl Follower {
    pub fn begin_rescan(&mut self, names: WaitingNames) -> Rescan {
        let all: BTreeSet<Name> =
            names.0.keys().map(|name| self.files.first_unknown(name).to_vec()).collect();
        let starts: Vec<&[u8]> = all
            .iter()
            .map(Vec::as_slice)
            .filter(|start| !ancestors(start).skip(1).any(|above| all.contains(above)))
            .collect();
        let now = clock::now().0;
        self.files.writer.measure_disk();
        let listing = self.files.list(starts.iter().copied());
        let new = listing.objects.iter().filter(|name| !self.files.objects.contains(*name));
        let new: Vec<Name> = new
            .take(self.files.limit().saturating_sub(self.journal.objects.len()))
            .cloned()
            .collect();
        self.is_unsaved |= !new.is_empty();
        self.journal.objects.extend(new.iter().cloned());
        self.files.keep_objects(new, 0);
        // Objects can go with no other trace.
        for repository in &mut self.repositories {
            if starts.iter().any(|start| within(&repository.location.common_dir, start).is_some()) {
                repository.is_stale = true;
                self.unjudged_since.get_or_insert_with(Instant::now);
            }
        }

        let present: HashSet<&[u8]> =
            listing.found.iter().map(|found| found.name.as_slice()).collect();
        let is_unknown = |name: &[u8]| {
            listing.is_cut || listing.unreadable.iter().any(|folder| within(name, folder).is_some())
        };
        let known = starts.iter().flat_map(|start| subtree(&self.files.entries, start));
        let gone =
            known.filter(|(name, _)| !present.contains(name.as_slice()) && !is_unknown(name));
        let mut differences: Vec<_> = gone.map(|(name, _)| (name.clone(), None)).collect();
        let blobs = BlobReader::open(&self.checkpoint, &[]);
        for found in &listing.found {
            differences
                .extend(self.read(found, now, &blobs).map(|seen| (found.name.clone(), Some(seen))));
        }
        let worktrees =
            listing.found.iter().map(|found| split(&found.name)).filter(|(folder, component)| {
                *component == git::FOLDER
                    && self.files.repositories.iter().all(|known| known.worktree != *folder)
            });
        Rescan {
            names,
            differences,
            worktrees: worktrees.map(|(folder, _)| folder.to_vec()).collect(),
        }
    }

    /// None where it is as it was, or is still being changed.
    fn read(&mut self, found: &Found, now: i64, blobs: &BlobReader) -> Option<(State, FileStamp)> {
        let (known, version) = (self.files.entries.get(&found.name), FileStamp::of(found, now));
        if known.is_some_and(|entry| entry.version.is_current(found))
            || self.pending.has_edits_of(&found.name)
        {
            return None;
        }
        if known.is_none() && self.files.entries.len() >= self.files.limit() {
            self.files.omissions.add_overflow();
            return None;
        }
        let (mut state, contents) = self.files.reader.read(found).ok()?;
        if let (State::File { id, size, .. }, Some(contents)) = (&mut state, contents) {
            let earlier = known
                .and_then(|entry| Some((entry.state.id()?, entry.version.may_be_current(found))));
            match (contents, earlier) {
                // A chmod has made it unreadable.
                (Err(_), Some((earlier, true))) => *id = earlier,
                (Ok(_), _)
                    if earlier.is_some_and(|(earlier, _)| earlier == *id)
                        || self.is_in_git(*id, blobs) => {}
                (contents, _) => match contents
                    .and_then(|contents| self.files.writer.keep((*id, *size), contents, false))
                {
                    Ok(kept) => {
                        (*id, *size) = kept;
                        self.files.unkept.remove(id);
                        self.unswept_bytes += *size;
                        self.is_unsaved |= self.unswept_bytes >= SWEEP_BYTES;
                    }
                    Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
                    Err(error) => self.files.omit(&found.name, Some(*id), &error),
                },
            }
        }
        if let Some(entry) =
            self.files.entries.get_mut(&found.name).filter(|entry| entry.state == state)
        {
            entry.version = version;
            return None;
        }
        Some((state, version))
    }

    /// Whether it is in the store as an object of this workspace's repositories. Another's may be pruned.
    fn is_in_git(&self, id: Id, blobs: &BlobReader) -> bool {
        self.repositories
            .iter()
            .flat_map(|repository| &repository.live)
            .any(|live| live.has_object(id))
            && blobs.has_object(id)
    }

    fn edits_of(&self, name: &[u8], names: &WaitingNames) -> Vec<Rc<Edit>> {
        let edits = names.edits_of(name);
        if edits.is_empty() {
            self.writers.get(name).or(self.edit_blamed_during_gap()).cloned().into_iter().collect()
        } else {
            edits
        }
    }

    pub fn finish_rescan(&mut self, Rescan { names, differences, worktrees }: Rescan) {
        let mut by_user = BTreeMap::<Name, UsersChanges>::new();
        for (name, seen) in differences {
            if self.pending.has_edits_of(&name) {
                continue;
            }
            let mut edits = self.edits_of(&name, &names);
            if let Some(folder) = git::own_folder(&name, &self.files.repositories) {
                // Agents refresh the index all the time, also while the user commits.
                let is_refresh = names.0.get(folder).is_some_and(|waiting| {
                    !waiting.moves_references && waiting.edits.len() == edits.len()
                });
                let is_index = split(&name).1 == b"index";
                if edits.is_empty()
                    || (is_refresh
                        && !is_index
                        && within(&name, &join(folder, b"objects")).is_none())
                {
                    edits.clear();
                    let changes = by_user.entry(folder.to_vec()).or_default();
                    *if is_index { &mut changes.index } else { &mut changes.references } = true;
                }
            }
            self.apply(name, seen, &edits);
        }
        for (folder, changes) in by_user {
            self.adopt(&folder, &changes);
        }
        for worktree in worktrees {
            let location =
                git::open(&worktree).and_then(|repository| Location::of(&worktree, &repository));
            let is_users =
                self.files.entries.get(&join(&worktree, git::FOLDER)).map(|entry| entry.is_users());
            location
                .zip(is_users)
                .into_iter()
                .for_each(|(location, is_users)| self.follow_repository(location, is_users));
        }
        for (name, waiting) in names.0 {
            if self.pending.has_edits_of(&name) {
                self.pending.put_back(&name, waiting);
            } else if !self.files.is_git(&name) {
                let writes = |edit: &Rc<Edit>| {
                    matches!(edit.kind, TouchKind::Write { .. }) && edit.by != Toucher::Agent
                };
                waiting
                    .edits
                    .into_iter()
                    .rfind(writes)
                    .into_iter()
                    .for_each(|edit| self.note_writer(name.clone(), edit));
            }
        }
    }

    fn adopt(&mut self, folder: &[u8], changes: &UsersChanges) {
        for place in 0..self.repositories.len() {
            if within(&self.repositories[place].location.common_dir, folder).is_some() {
                if changes.references {
                    self.repositories[place].adopt_references();
                }
                if changes.index {
                    self.adopt_index(place);
                }
            }
        }
    }

    fn apply(&mut self, name: Name, seen: Option<(State, FileStamp)>, edits: &[Rc<Edit>]) {
        let old = self.files.entries.remove(&name).map(|entry| *entry);
        let edit = culprit(edits, seen.is_none());
        if edit.is_some() {
            self.record(
                &name,
                old.as_ref().map(|old| &old.state),
                seen.as_ref().map(|(state, _)| state),
                edits,
            );
        }
        let is_same =
            |old: &Entry| seen.as_ref().is_some_and(|(state, _)| old.state.has_same_content(state));
        let edited_from = old.as_ref().and_then(|old| {
            let is_as_the_user_left_it =
                matches!(&old.author, Author::User(earlier) if earlier.is_empty());
            if edit.is_some() || is_as_the_user_left_it { old.edited_from } else { old.state.id() }
        });
        let (author, readers) = match (old, edit) {
            (Some(old), _) if is_same(&old) => (old.author, old.readers),
            (_, None) => (Author::User(Vec::new()), Readers::default()),
            (old, Some(edit)) => {
                // An edited file has been read as much as the one that it was made from.
                let readers = Readers { packed_in: None, ..edit.readers };
                // A worktree's `.git` may be a file that says where its repository is.
                let is_work = |old: &Entry| {
                    !self.files.is_git(&name)
                        || (split(&name).1 == git::FOLDER && !old.state.is_folder())
                };
                if let Some(old) = old.filter(is_work) {
                    self.displaced.note(&name, old, edit, self.files.reader.hash);
                }
                (Author::Session, readers)
            }
        };
        self.files.entries.extend(seen.map(|(state, version)| {
            (name, Entry { state, version, author, readers, edited_from }.into())
        }));
        self.unjudged_since.get_or_insert_with(Instant::now);
    }

    fn record(
        &mut self,
        name: &Name,
        before: Option<&State>,
        after: Option<&State>,
        edits: &[Rc<Edit>],
    ) {
        let changes = &mut self.journal.changes;
        let last = self
            .last_changes
            .get(name)
            .copied()
            .filter(|place| changes[*place].after.as_ref() == before);
        if last.is_none() && changes.len() >= 2 * self.files.limit() {
            return self.files.omissions.add_overflow();
        }
        let place = last.unwrap_or_else(|| {
            self.last_changes.insert(name.clone(), changes.len());
            changes.push(Change {
                name: name.clone(),
                before: before.cloned(),
                after: None,
                turns: Vec::new(),
            });
            changes.len() - 1
        });
        let change = &mut changes[place];
        change.after = after.cloned();
        change.turns.extend(edits.iter().map(|edit| edit.turn));
        change.turns.dedup();
        change.turns.drain(..change.turns.len().saturating_sub(TURN_LIMIT));
        self.is_unsaved = true;
    }
}
