//! Working out what must be written.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use foldhash::HashSet;

use super::Undo;
use crate::{
    generated::Generated,
    git,
    scan::{Found, Reader, Walker},
    state::{Id, Name, State, ancestors, as_path, name_of, shown, split, within},
    store::{BlobReader, Loss, Merge},
};

const NEW_FOLDER_MODE: u32 = 0o755;

pub struct Step {
    pub current: Option<State>,
    pub wanted: Option<State>,
    /// Contents that are worked out, and in no store.
    pub bytes: Option<Vec<u8>>,
    /// It is one of a repository's own files.
    pub is_history: bool,
}

impl Step {
    pub fn verb(&self) -> &'static str {
        match (&self.current, &self.wanted) {
            (_, None) => "remove",
            (None, _) => "restore",
            _ if self.bytes.is_some() => "merge",
            (Some(current), Some(wanted)) if current.has_same_content(wanted) => "chmod",
            _ => "replace",
        }
    }
}

#[derive(Default)]
pub struct Plan {
    pub steps: BTreeMap<Name, Step>,
    /// Git's loose objects and packs that are missing.
    pub objects: Vec<Name>,
    /// What the steps do to repositories, in words.
    pub history: Vec<String>,
    pub obstacles: Vec<String>,
    /// Some folders cannot be read before their modes are restored.
    pub is_partial: bool,
}

/// A plan in the making.
pub struct Planner<'a> {
    pub undo: &'a Undo,
    pub blobs: BlobReader,
    pub reader: Reader,
    pub root: Name,
    /// Each name's state, with contents that are in no store.
    pub wanted: BTreeMap<Name, (Option<State>, Option<Vec<u8>>)>,
    /// The states that a walk has found already.
    seen: BTreeMap<Name, State>,
    /// The repositories whose objects are needed.
    pub repositories: BTreeSet<Name>,
    pub plan: Plan,
}

impl Undo {
    pub(super) fn make_plan(&self) -> anyhow::Result<Plan> {
        let header = &self.checkpoint.header;
        let mut planner = Planner {
            undo: self,
            blobs: BlobReader::open(&self.checkpoint, &self.manifest.repositories),
            reader: Reader { hash: header.hash(), file_bytes: header.file_bytes },
            root: header.root(),
            wanted: BTreeMap::new(),
            seen: BTreeMap::new(),
            repositories: BTreeSet::new(),
            plan: Plan::default(),
        };
        if self.is_all {
            planner.want_start()?;
        } else {
            planner.want_losses();
        }
        planner.want_objects();
        planner.want_folders();
        planner.make_steps();
        Ok(planner.plan)
    }
}

/// Whether no symlink lies on the way to the name.
fn has_no_symlink_above(name: &[u8]) -> bool {
    let folder = split(name).0;
    folder.is_empty() || as_path(folder).canonicalize().is_ok_and(|real| real == as_path(folder))
}

pub fn describe_repository(folder: &[u8], root: &[u8]) -> String {
    format!("the repository {}, with its index, branches and stashes", shown(folder, root))
}

impl Planner<'_> {
    /// None also where a symlink has been put on the way.
    pub fn current(&self, name: &[u8]) -> Option<State> {
        self.seen
            .get(name)
            .cloned()
            .or_else(|| has_no_symlink_above(name).then(|| self.reader.state_at(name))?)
    }

    fn want_start(&mut self) -> anyhow::Result<()> {
        let Undo { manifest, journal, .. } = self.undo;
        let start = manifest.all_entries(&self.blobs).context("the checkpoint is damaged")?;
        let skipped: HashSet<Name> = manifest.skipped.iter().cloned().collect();
        let walker = Walker {
            rules: &Generated::load()?,
            hash: self.reader.hash,
            skipped: &skipped,
            is_known: &|name| start.contains_key(name),
            repositories: &manifest.repositories,
            takes_new_objects: true,
            enter: &|_| {},
            limit: usize::MAX - 1,
        };
        let listing = walker.walk(
            manifest.roots.iter().map(Vec::as_slice).filter(|root| has_no_symlink_above(root)),
        );
        let read = |found: &Found| Some((found.name.clone(), self.reader.read(found).ok()?.0));
        self.seen = listing.found.iter().filter_map(read).collect();
        self.plan.is_partial = !listing.unreadable.is_empty();

        // Other worktrees share a repository that lies elsewhere, so only this session's changes to it go.
        let own = manifest.repositories.iter().find(|location| {
            location.worktree == self.root && location.git_dir != location.common_dir
        });
        let changed: HashSet<&Name> = journal.changes.iter().map(|change| &change.name).collect();
        let is_ours = |name: &Name| {
            within(name, &self.root).is_some()
                || changed.contains(name)
                || own.is_some_and(|own| within(name, &own.git_dir).is_some())
        };
        let is_hidden = |name: &Name| {
            listing.unreadable.iter().any(|folder| folder != name && within(name, folder).is_some())
        };
        // What the limit has left out cannot be told from what is new.
        let new = self.seen.keys().filter(|name| !start.contains_key(*name) && !manifest.is_cut);
        let all = start
            .iter()
            .map(|(name, state)| (name, Some(state)))
            .chain(new.map(|name| (name, None)));
        let differing = all.filter(|(name, state)| {
            self.seen.get(*name) != *state
                && is_ours(name)
                && !is_hidden(name)
                && self.undo.is_chosen(name)
        });
        self.wanted =
            differing.map(|(name, state)| (name.clone(), (state.cloned(), None))).collect();
        let chosen = manifest.repositories.iter().filter(|location| {
            self.undo.is_chosen(&location.git_dir) && !is_hidden(&location.git_dir)
        });
        self.repositories = chosen.map(|location| location.common_dir.clone()).collect();
        Ok(())
    }

    fn want_losses(&mut self) {
        // What was lost from a repository goes into the one that comes back.
        let (whole, parts): (Vec<&Loss>, _) = self
            .undo
            .journal
            .losses
            .iter()
            .partition(|loss| matches!(loss, Loss::Repository { .. }));
        for loss in whole.into_iter().chain(parts) {
            match loss {
                Loss::File { name, state, merge } if self.undo.is_chosen(name) => {
                    let merged = state
                        .as_ref()
                        .zip(*merge)
                        .and_then(|(state, merge)| self.merged(name, state, merge));
                    self.wanted.insert(
                        name.clone(),
                        merged.map_or((state.clone(), None), |(state, bytes)| {
                            (Some(state), Some(bytes))
                        }),
                    );
                }
                Loss::File { .. } => {}
                history => self.want_history(history),
            }
        }
    }

    /// The lost changes together with those that were made after the file was reverted. None where
    /// there are no such, or they conflict.
    fn merged(
        &self,
        name: &[u8],
        lost: &State,
        Merge { base, reverted_to }: Merge,
    ) -> Option<(State, Vec<u8>)> {
        let (State::File { mode, id, .. }, Some(State::File { id: now, .. })) =
            (lost, self.current(name))
        else {
            return None;
        };
        if [Some(base), Some(*id), reverted_to].contains(&Some(now)) {
            return None;
        }
        let ours = std::fs::read(as_path(name)).ok()?;
        let bytes =
            diffy::merge_bytes(&self.blobs.read(base).ok()?, &ours, &self.blobs.read(*id).ok()?)
                .ok()?;
        Some((self.file_of(&bytes, *mode)?, bytes))
    }

    pub fn file_of(&self, bytes: &[u8], mode: u32) -> Option<State> {
        Some(State::File {
            mode,
            id: Id::of(bytes, self.reader.hash).ok()?,
            size: bytes.len() as u64,
        })
    }

    /// Plans to remove everything beneath a folder that is not being restored.
    pub fn want_emptied(&mut self, folder: &[u8], is_spared: &dyn Fn(&[u8]) -> bool) {
        let mut waiting = vec![folder.to_vec()];
        while let Some(folder) = waiting.pop() {
            for entry in std::fs::read_dir(as_path(&folder)).into_iter().flatten().flatten() {
                let name = name_of(&entry.path());
                if !is_spared(&name) {
                    waiting.extend(
                        entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| name.clone()),
                    );
                    self.wanted.entry(name).or_insert((None, None));
                }
            }
        }
    }

    fn want_objects(&mut self) {
        let later = self.undo.journal.objects.iter().filter(|_| !self.undo.is_all);
        let all = self.undo.manifest.objects.iter().chain(later);
        let mut lacks_some = false;
        for name in
            all.filter(|name| self.repositories.iter().any(|folder| within(name, folder).is_some()))
        {
            let stored = self
                .blobs
                .object_file(name)
                .and_then(|file| file.metadata())
                .ok()
                .map(|status| status.len());
            let present =
                Found::at(name).ok().filter(|_| has_no_symlink_above(name)).map(|found| found.size);
            match (stored, present) {
                (None, None) => lacks_some |= self.undo.manifest.objects.contains(name),
                (Some(_), _) if stored != present => self.plan.objects.push(name.clone()),
                _ => {}
            }
            if lacks_some && self.plan.obstacles.is_empty() {
                self.plan.obstacles.push(
                    "some of the repository's history: the checkpoint has no copy of it".into(),
                );
            }
        }
    }

    /// Clears the way for what is wanted.
    fn want_folders(&mut self) {
        let is_in_the_way = |(name, (state, _)): &(&Name, &(Option<State>, _))| {
            state.as_ref().is_some_and(|state| !state.is_folder())
                && Found::at(name).is_ok_and(|found| found.kind() == nix::libc::S_IFDIR)
                && has_no_symlink_above(name)
        };
        for folder in self
            .wanted
            .iter()
            .filter(is_in_the_way)
            .map(|(name, _)| name.clone())
            .collect::<Vec<_>>()
        {
            self.want_emptied(&folder, &|_| false);
        }
        let placed =
            self.wanted.iter().filter(|(_, (state, _))| state.is_some()).map(|(name, _)| name);
        let above: BTreeSet<Name> = placed
            .chain(&self.plan.objects)
            .flat_map(|name| ancestors(name).skip(1))
            .map(<[u8]>::to_vec)
            .collect();
        for folder in above {
            let state = self
                .wanted
                .get(&folder)
                .map_or_else(|| self.current(&folder), |(state, _)| state.clone());
            if !state.is_some_and(|state| state.is_folder()) {
                let mode = self.undo.manifest.folder_mode(&folder).unwrap_or(NEW_FOLDER_MODE);
                self.wanted.insert(folder, (Some(State::Folder { mode }), None));
            }
        }
    }

    fn make_steps(&mut self) {
        let (repositories, mut missing) = (&self.undo.manifest.repositories, HashSet::default());
        for (name, (wanted, bytes)) in std::mem::take(&mut self.wanted) {
            let current = self.current(&name);
            let needed = wanted
                .as_ref()
                .and_then(State::id)
                .filter(|id| bytes.is_none() && current.as_ref().and_then(State::id) != Some(*id));
            if needed.is_some_and(|id| !self.blobs.has(id)) {
                missing.extend(needed);
                self.plan.obstacles.push(format!(
                    "{}: the checkpoint has no copy of it",
                    shown(&name, &self.root)
                ));
            } else if current != wanted {
                // A repository that goes is listed like any folder, and so is a `.git` that is a file.
                let is_history = git::own_folder(&name, repositories).is_some_and(|folder| {
                    folder != name || wanted.as_ref().is_some_and(State::is_folder)
                });
                self.plan.steps.insert(name, Step { current, wanted, bytes, is_history });
            }
        }
        // The session may have moved a file of which the checkpoint has no copy.
        let is_only_copy = |step: &Step| {
            step.wanted.is_none()
                && step.current.as_ref().and_then(State::id).is_some_and(|id| missing.contains(&id))
        };
        let spared: Vec<Name> = self
            .plan
            .steps
            .iter()
            .filter(|(_, step)| is_only_copy(step))
            .map(|(name, _)| name.clone())
            .collect();
        for name in spared.iter().flat_map(|name| ancestors(name)) {
            if self.plan.steps.get(name).is_some_and(|step| step.wanted.is_none()) {
                self.plan.steps.remove(name);
            }
        }
        if self.plan.history.is_empty() {
            let names = self
                .plan
                .steps
                .iter()
                .filter(|(_, step)| step.is_history)
                .map(|(name, _)| name)
                .chain(&self.plan.objects);
            let folders: BTreeSet<&[u8]> =
                names.filter_map(|name| git::own_folder(name, repositories)).collect();
            let staying = folders
                .into_iter()
                .filter(|folder| self.plan.steps.get(*folder).is_none_or(|step| step.is_history));
            self.plan.history =
                staying.map(|folder| describe_repository(folder, &self.root)).collect();
        }
    }
}
