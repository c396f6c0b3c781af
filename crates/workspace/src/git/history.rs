//! Commits, and the files that they hold.

use std::{collections::BTreeMap, fs, path::PathBuf};

use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::HashSet;
use gix::{ObjectId, Repository, bstr::ByteSlice, objs::tree::EntryMode};

use crate::state::{Id, join};

/// How many commits one walk visits.
const WALK_LIMIT: usize = 2000;
const TREE_DEPTH_LIMIT: usize = 256;
/// Where git keeps a stash that it will apply itself.
const AUTOSTASHES: [&str; 3] =
    ["rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH"];

/// Its borsh form is stored.
#[derive(Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Stash {
    pub id: Id,
    /// Its line in the stash's log, after the two ids.
    pub entry: Vec<u8>,
}

impl Stash {
    /// The oldest first.
    pub fn parse_log(log: &[u8]) -> Vec<Self> {
        let parse = |line: &[u8]| {
            let mut fields = line.splitn_str(3, " ").skip(1);
            Some(Self {
                id: Id(ObjectId::from_hex(fields.next()?).ok()?),
                entry: fields.next()?.to_vec(),
            })
        };
        log.lines().filter_map(parse).collect()
    }

    /// In seconds since 1970.
    pub fn time(&self) -> u64 {
        let mut signature = self.entry.split_str("\t").next().unwrap_or_default().rsplit_str(" ");
        signature.nth(1).and_then(|seconds| seconds.to_str().ok()?.parse().ok()).unwrap_or(0)
    }

    pub fn message(&self) -> &[u8] {
        self.entry.split_once_str("\t").map_or(&[], |(_, message)| message)
    }
}

/// All by which a repository keeps commits alive. Reflogs expire, and do not count.
#[derive(Clone, Default)]
pub struct References {
    pub head: Option<Id>,
    /// By their full names. A `HEAD` that is on no branch is among them.
    pub branches: BTreeMap<Vec<u8>, Id>,
    pub stashes: Vec<Stash>,
    autostashes: Vec<Id>,
    /// Tags, remotes' branches and the like.
    others: Vec<Id>,
}

impl References {
    pub fn read(repository: &Repository) -> Option<Self> {
        let head = repository.head().ok()?;
        let mut found = Self { head: head.id().map(|id| Id(id.detach())), ..Self::default() };
        found
            .branches
            .extend(found.head.filter(|_| head.is_detached()).map(|id| (b"HEAD".to_vec(), id)));
        for mut reference in repository.references().ok()?.all().ok()?.flatten() {
            let name = reference.name().as_bstr().to_vec();
            let Ok(id) = reference.peel_to_id().map(|id| Id(id.detach())) else { continue };
            if name.starts_with(b"refs/heads/") {
                found.branches.insert(name, id);
            } else {
                found.others.push(id);
            }
        }
        // Opening a pipe would block.
        let read = |file: PathBuf| file.is_file().then(|| fs::read(file).ok()).flatten();
        let log = read(repository.common_dir().join("logs/refs/stash"));
        found.stashes = Stash::parse_log(&log.unwrap_or_default());
        let read_id =
            |file: &&str| ObjectId::from_hex(read(repository.git_dir().join(file))?.trim()).ok();
        found.autostashes = AUTOSTASHES.iter().filter_map(read_id).map(Id).collect();
        Some(found)
    }

    /// Those that are likeliest to hold recent work come first.
    pub fn tips(&self) -> impl Iterator<Item = Id> {
        let stashes = self.stashes.iter().rev().map(|stash| &stash.id).chain(&self.autostashes);
        self.head.iter().chain(stashes).chain(self.branches.values()).chain(&self.others).copied()
    }

    /// The commits that these lead to, and those of `earlier` do not.
    pub fn commits_since(&self, earlier: &Self, repository: &Repository) -> Vec<Id> {
        let known: HashSet<Id> = earlier.tips().collect();
        let new: Vec<Id> = self.tips().filter(|tip| !known.contains(tip)).collect();
        only_from(repository, new, earlier.tips())
    }
}

fn is_commit(repository: &Repository, id: &Id) -> bool {
    repository.find_header(id.0).is_ok_and(|header| header.kind() == gix::objs::Kind::Commit)
}

fn only_from(repository: &Repository, tips: Vec<Id>, hidden: impl Iterator<Item = Id>) -> Vec<Id> {
    let tips: Vec<ObjectId> =
        tips.iter().filter(|id| is_commit(repository, id)).map(|id| id.0).collect();
    if tips.is_empty() {
        return Vec::new();
    }
    let hidden = hidden.filter(|id| is_commit(repository, id)).map(|id| id.0);
    let walk = repository.rev_walk(tips).with_hidden(hidden).all().into_iter().flatten();
    walk.map_while(Result::ok).take(WALK_LIMIT).map(|commit| Id(commit.id)).collect()
}

/// The commit itself where a reference leads to it, or else its nearest first parent that one leads to.
pub fn fork_point(repository: &Repository, commit: Id, references: &References) -> Option<Id> {
    if references.tips().any(|tip| tip == commit) {
        return Some(commit);
    }
    let dropped: HashSet<Id> =
        only_from(repository, vec![commit], references.tips()).into_iter().collect();
    let parent =
        |id: &Id| Some(Id(repository.find_commit(id.0).ok()?.parent_ids().next()?.detach()));
    std::iter::successors(Some(commit), parent)
        .find(|id| !dropped.contains(id))
        .filter(|id| is_commit(repository, id))
}

pub fn tree_of(repository: &Repository, commit: Id) -> Option<ObjectId> {
    Some(repository.find_commit(commit.0).ok()?.tree_id().ok()?.detach())
}

/// Empty where it cannot be read.
fn entries_of(
    repository: &Repository,
    tree: Option<ObjectId>,
) -> BTreeMap<Vec<u8>, (ObjectId, EntryMode)> {
    let Some(tree) = tree.and_then(|id| repository.find_tree(id).ok()) else {
        return BTreeMap::new();
    };
    tree.iter()
        .map_while(Result::ok)
        .map(|entry| (entry.filename().to_vec(), (entry.object_id(), entry.mode())))
        .collect()
}

pub fn blob_at(repository: &Repository, commit: Id, path: &[u8]) -> Option<Id> {
    let tree = repository.find_tree(tree_of(repository, commit)?).ok()?;
    let entry = tree.lookup_entry(path.split_str("/")).ok()??;
    entry.mode().is_blob_or_symlink().then(|| Id(entry.object_id()))
}

/// How one path differs between two commits. Its borsh form is stored.
#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub struct FileChange {
    pub path: Vec<u8>,
    pub before: Option<Id>,
    /// With git's mode.
    pub after: Option<(Id, u32)>,
}

pub fn changes_between(repository: &Repository, before: Option<Id>, after: Id) -> Vec<FileChange> {
    let roots = (before.and_then(|commit| tree_of(repository, commit)), tree_of(repository, after));
    let (mut waiting, mut changes) = (vec![(Vec::new(), roots, 0)], Vec::new());
    while let Some((folder, (before, after), depth)) = waiting.pop() {
        let (before, after) = (entries_of(repository, before), entries_of(repository, after));
        for name in before.keys().chain(after.keys().filter(|name| !before.contains_key(*name))) {
            let sides = [before.get(name), after.get(name)];
            if sides[0] == sides[1] {
                continue;
            }
            let path = if folder.is_empty() { name.clone() } else { join(&folder, name) };
            let trees =
                sides.map(|side| side.filter(|(_, mode)| mode.is_tree()).map(|(id, _)| *id));
            if trees != [None; 2] && depth < TREE_DEPTH_LIMIT {
                waiting.push((path.clone(), trees.into(), depth + 1));
            }
            let blobs = sides.map(|side| side.filter(|(_, mode)| mode.is_blob_or_symlink()));
            if blobs != [None; 2] {
                let after = blobs[1].map(|(id, mode)| (Id(*id), mode.value().into()));
                changes.push(FileChange { path, before: blobs[0].map(|(id, _)| Id(*id)), after });
            }
        }
    }
    changes
}

/// The blobs of some commits. A tree that several share is read once.
#[derive(Default)]
pub struct Blobs {
    pub commits: HashSet<Id>,
    trees: HashSet<ObjectId>,
    blobs: HashSet<ObjectId>,
}

impl Blobs {
    pub fn contains(&self, id: Id) -> bool {
        self.blobs.contains(&id.0)
    }

    pub fn add(&mut self, repository: &Repository, commit: Id) {
        let mut waiting = Vec::from_iter(
            self.commits.insert(commit).then(|| tree_of(repository, commit)).flatten(),
        );
        while let Some(tree) = waiting.pop() {
            let Some(tree) =
                self.trees.insert(tree).then(|| repository.find_tree(tree).ok()).flatten()
            else {
                continue;
            };
            for entry in tree.iter().map_while(Result::ok) {
                if entry.mode().is_tree() {
                    waiting.push(entry.object_id());
                } else {
                    self.blobs.insert(entry.object_id());
                }
            }
        }
    }
}
