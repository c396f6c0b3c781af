//! Following a repository: what it holds now, and what the user had in it.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
};

use foldhash::HashSet;
use gix::{bstr::ByteSlice, index::entry::Stage};

use super::files::Entry;
use crate::{
    git::{self, Blobs, FileChange, Location, References},
    state::{Id, Name, State, subtree, within},
    store::Loss,
};

/// So many of the latest commits are searched for an edited version of a file.
const LATEST_COMMITS: usize = 32;

/// A repository that can be read, as it is now.
pub struct Live {
    pub repository: gix::Repository,
    pub references: References,
    /// The user's `HEAD`, or the latest of its forebears that is left.
    pub anchor: Option<Id>,
    /// Those whose files count as held, the likeliest first.
    commits: Vec<Id>,
    index: OnceCell<Option<gix::index::File>>,
    staged: OnceCell<HashSet<Id>>,
}

impl Live {
    fn open(folder: &[u8], users: &References) -> Option<Self> {
        let repository = git::open(folder)?;
        let references = References::read(&repository)?;
        let fork = |id: &Id| git::fork_point(&repository, *id, &references);
        let anchor = users.head.as_ref().and_then(fork);
        let new = references.commits_since(users, &repository);
        let commits = anchor.into_iter().chain(references.head).chain(new).chain(references.tips());
        let commits = commits.chain(users.branches.values().filter_map(fork)).collect();
        Some(Self {
            repository,
            references,
            anchor,
            commits,
            index: OnceCell::new(),
            staged: OnceCell::new(),
        })
    }

    fn index(&self) -> Option<&gix::index::File> {
        self.index.get_or_init(|| self.repository.open_index().ok()).as_ref()
    }

    pub fn has_object(&self, id: Id) -> bool {
        self.repository.object_hash() == id.0.kind() && self.repository.has_object(id.0)
    }

    pub fn has_staged(&self, id: Id) -> bool {
        let ids = || {
            self.index()
                .into_iter()
                .flat_map(|index| index.entries())
                .map(|entry| Id(entry.id))
                .collect()
        };
        self.has_object(id) && self.staged.get_or_init(ids).contains(&id)
    }

    pub fn reaches(&self, commit: Id) -> bool {
        git::fork_point(&self.repository, commit, &self.references) == Some(commit)
    }

    /// The versions that the latest commits have at this path.
    pub fn versions_at(&self, path: &[u8]) -> impl Iterator<Item = Id> {
        let latest =
            self.commits.iter().take(LATEST_COMMITS).filter(|commit| Some(**commit) != self.anchor);
        latest.filter_map(move |commit| git::blob_at(&self.repository, *commit, path))
    }
}

pub struct Repository {
    pub location: Location,
    /// False where the session has made it.
    pub is_users: bool,
    /// As the user has last left them.
    pub users: References,
    /// What the user has staged, and no commit holds.
    pub staged: Vec<FileChange>,
    /// None where it is gone or damaged, or in a format that gix does not read.
    pub live: Option<Live>,
    pub was_readable: bool,
    /// It has changed since it was last read.
    pub is_stale: bool,
    /// Its own files, as they were when it was last whole.
    pub files: Vec<(Name, State)>,
    pub losses: Vec<Loss>,
    blobs: RefCell<Blobs>,
}

impl Repository {
    pub fn new(location: Location, is_users: bool) -> Self {
        let mut repository = Self {
            location,
            is_users: false,
            was_readable: true,
            users: References::default(),
            staged: Vec::new(),
            live: None,
            is_stale: true,
            files: Vec::new(),
            losses: Vec::new(),
            blobs: RefCell::default(),
        };
        if is_users {
            repository.adopt_references();
        }
        repository
    }

    /// `folder` is where it is now.
    pub fn read(&mut self, folder: &[u8]) {
        self.live = Live::open(folder, &self.users);
        let commits: HashSet<&Id> = self.live.iter().flat_map(|live| &live.commits).collect();
        if !self.blobs.get_mut().commits.iter().all(|commit| commits.contains(commit)) {
            self.blobs = RefCell::default();
        }
    }

    pub fn note_files(&mut self, entries: &BTreeMap<Name, Box<Entry>>) {
        let folders = [&self.location.common_dir, &self.location.git_dir];
        let files: BTreeMap<_, _> =
            folders.into_iter().flat_map(|folder| subtree(entries, folder)).collect();
        self.files =
            files.into_iter().map(|(name, entry)| (name.clone(), entry.state.clone())).collect();
    }

    /// Treats the branches and stashes that it has now as the user's.
    pub fn adopt_references(&mut self) {
        let repository = git::open(&self.location.git_dir);
        let users = repository.as_ref().and_then(References::read);
        (self.is_users, self.was_readable, self.is_stale) =
            (repository.is_some(), users.is_some(), true);
        self.users = users.unwrap_or_default();
    }

    /// Treats the changes that this index has staged as the user's.
    pub fn adopt_index(&mut self, index: &gix::index::State) {
        self.staged.clear();
        let Some(repository) = git::open(&self.location.git_dir).filter(|_| self.was_readable)
        else {
            return;
        };
        let (head, cached) =
            (self.users.head, index.tree().filter(|tree| tree.num_entries.is_some()));
        if head.is_some_and(|head| {
            git::tree_of(&repository, head)
                .is_none_or(|tree| cached.is_some_and(|cached| cached.id == tree))
        }) {
            return;
        }
        let mut committed = Blobs::default();
        head.into_iter().for_each(|head| committed.add(&repository, head));
        let is_staged = |entry: &&gix::index::Entry| {
            let is_file = !entry.mode.is_submodule() && !entry.mode.is_sparse();
            entry.stage() == Stage::Unconflicted
                && is_file
                && !entry.id.is_empty_blob()
                && !committed.contains(Id(entry.id))
        };
        let change = |entry: &gix::index::Entry| {
            let path = entry.path(index).to_vec();
            let before = head.and_then(|head| git::blob_at(&repository, head, &path));
            FileChange { path, before, after: Some((Id(entry.id), entry.mode.bits())) }
        };
        self.staged = index.entries().iter().filter(is_staged).map(change).collect();
    }

    /// Those of the user's staged changes that the index has no longer.
    pub fn take_unstaged(&mut self) -> Vec<FileChange> {
        let Some(live) = &self.live else { return Vec::new() };
        let is_gone = |change: &mut FileChange| {
            let entry = live.index().and_then(|index| index.entry_by_path(change.path.as_bstr()));
            entry.map(|entry| Id(entry.id)) != change.after.map(|(id, _)| id)
        };
        self.staged.extract_if(.., is_gone).collect()
    }

    /// Whether a commit that a branch, a tag or a stash leads to holds the blob.
    pub fn holds(&self, id: Id) -> bool {
        let Some(live) = &self.live else {
            // With no way to read its references, any object counts.
            let has = |repository: gix::Repository| {
                repository.object_hash() == id.0.kind() && repository.has_object(id.0)
            };
            return !self.was_readable && git::open(&self.location.git_dir).is_some_and(has);
        };
        let mut blobs = self.blobs.borrow_mut();
        blobs.contains(id)
            || (live.has_object(id)
                && live.commits.iter().any(|commit| {
                    blobs.add(&live.repository, *commit);
                    blobs.contains(id)
                }))
    }

    /// Whether each of the user's branches and stashes is where it was.
    pub fn has_kept_references(&self) -> bool {
        self.live.as_ref().is_none_or(|Live { references: now, .. }| {
            self.users.branches.iter().all(|(name, id)| now.branches.get(name) == Some(id))
                && self.users.stashes.iter().all(|stash| now.stashes.contains(stash))
        })
    }

    /// Whether it has any of the commits that the user had.
    pub fn is_same_repository(&self) -> bool {
        let Some(live) = &self.live else { return false };
        let is_there = |id: &Id| {
            git::tree_of(&live.repository, *id).is_some_and(|tree| live.has_object(Id(tree)))
        };
        self.users.branches.is_empty() || self.users.branches.values().any(is_there)
    }
}

/// The innermost repository whose worktree has the name, and the path within that.
pub fn containing<'a, 'n>(
    all: &'a [Repository],
    name: &'n [u8],
) -> Option<(&'a Repository, &'n [u8])> {
    let around = all
        .iter()
        .filter_map(|repository| Some((repository, within(name, &repository.location.worktree)?)));
    around.min_by_key(|(_, path)| path.len())
}
