//! The verdict on stashes and branches that the session has dropped.

use foldhash::HashSet;

use super::{holders::Holders, repositories::Repository};
use crate::{
    git::{self, FileChange},
    state::{Id, Name, join},
    store::Loss,
};

/// Of one stash or branch, so many files are compared.
const SAMPLE_LIMIT: usize = 200;

#[derive(Default)]
pub struct Dropped {
    pub losses: Vec<Loss>,
    /// Stashes that have been applied.
    pub applied: Vec<Id>,
    /// The files that those have gone into, each with the version that was stashed.
    pub continued: Vec<(Name, Vec<Id>)>,
}

impl Dropped {
    pub fn of(followed: &Repository, holders: &Holders) -> Self {
        let (mut dropped, location) = (Self::default(), &followed.location);
        let Some(live) = &followed.live else { return dropped };
        let repository = &live.repository;
        let is_dropped = |id: Id| {
            followed.losses.iter().all(|loss| loss.commit() != Some(id)) && !live.reaches(id)
        };
        let lost_among = |changes: &[FileChange]| {
            // A file that was only renamed is no work of its own.
            let earlier: HashSet<Id> = changes.iter().filter_map(|change| change.before).collect();
            let is_new =
                |change: &&FileChange| change.after.is_some_and(|(id, _)| !earlier.contains(&id));
            let kept = changes.iter().filter(is_new).take(SAMPLE_LIMIT);
            kept.fold((0, 0), |(lost, all), change| {
                (lost + usize::from(!survives(change, followed, holders)), all + 1)
            })
        };
        for stash in followed.users.stashes.iter().filter(|stash| is_dropped(stash.id)) {
            let commit = repository.find_commit(stash.id.0).ok();
            let parents: Vec<Id> =
                commit.iter().flat_map(gix::Commit::parent_ids).map(|id| Id(id.detach())).collect();
            let mut changes = git::changes_between(repository, parents.first().copied(), stash.id);
            // The third parent has the untracked files.
            changes.extend(
                parents
                    .get(2)
                    .into_iter()
                    .flat_map(|untracked| git::changes_between(repository, None, *untracked)),
            );
            if commit.is_none() || lost_among(&changes).0 > 0 {
                dropped
                    .losses
                    .push(Loss::Stash { location: location.clone(), stash: stash.clone() });
            } else {
                dropped.applied.push(stash.id);
                let version = |change: &FileChange| {
                    Some((join(&location.worktree, &change.path), vec![change.after?.0]))
                };
                dropped.continued.extend(changes.iter().filter_map(version));
            }
        }
        for (name, id) in followed.users.branches.iter().filter(|(_, id)| is_dropped(**id)) {
            let (id, fork) = (*id, git::fork_point(repository, *id, &live.references));
            let changes = git::changes_between(repository, fork, id);
            let (lost, all) = lost_among(&changes);
            // A branch that was squashed long ago has some files that have been rewritten since.
            if 2 * lost > all || !live.has_object(id) {
                dropped.losses.push(Loss::Branch {
                    location: location.clone(),
                    name: name.clone(),
                    id,
                    fork,
                    changes,
                });
            }
        }
        dropped
    }
}

/// Whether a file or a commit has that version, or one that was made from it.
fn survives(change: &FileChange, followed: &Repository, holders: &Holders) -> bool {
    let Some((id, _)) = change.after else { return true };
    if id.0.is_empty_blob() || !holders.files_with(id).is_empty() || holders.is_committed(id) {
        return true;
    }
    let name = join(&followed.location.worktree, &change.path);
    holders.compare(id, change.before.filter(|before| *before != id).as_slice()).is_some_and(
        |old| {
            holders
                .id_at(&name)
                .is_some_and(|new| Some(new) != change.before && holders.continues(&old, new))
                || holders.is_committed_edited(&name, &old)
        },
    )
}
