//! From the verdicts on files, stashes, branches and repositories to reports of lost work.

use std::{collections::BTreeMap, rc::Rc};

use sensor_model::{
    text,
    workspace::{Fate, LostWork},
};

use super::{
    Follower, displaced::Verdicts, dropped::Dropped, holders::Holders, pending::Edit,
    repositories::Repository,
};
use crate::{
    git::References,
    state::{Name, as_path, join, shown},
    store::{BlobReader, Loss},
};

/// Something that is newly lost.
pub struct NewLoss {
    pub name: Name,
    description: String,
    fate: Fate,
    edit: Rc<Edit>,
    is_restorable: bool,
}

/// One report for each turn.
pub fn reports(losses: Vec<NewLoss>) -> Vec<LostWork> {
    let mut by_turn = BTreeMap::<_, LostWork>::new();
    for NewLoss { name, description, fate, edit, is_restorable } in losses {
        let path = text::from_bytes(&name).into();
        let first = LostWork {
            turn: edit.turn,
            pid: edit.pid,
            fate,
            path,
            names: Vec::new(),
            count: 0,
            restorable: 0,
        };
        let report = by_turn.entry(edit.turn).or_insert(first);
        report.fate = if report.fate == fate { fate } else { Fate::Destroyed };
        report.names.extend((report.names.len() < LostWork::NAME_LIMIT).then_some(description));
        (report.count, report.restorable) =
            (report.count + 1, report.restorable + u64::from(is_restorable));
    }
    by_turn.into_values().collect()
}

impl Follower {
    /// Adds to `self.new_losses`, and takes out what has turned up again.
    pub fn judge(&mut self) {
        let mut history = self.judge_repositories();
        if self.displaced.names.is_empty()
            && history.is_empty()
            && self.repositories.iter().all(Repository::has_kept_references)
        {
            let reported = std::mem::take(&mut self.new_losses);
            self.new_losses =
                reported.into_iter().filter(|loss| self.is_still_lost(&loss.name)).collect();
            return;
        }
        let blobs = BlobReader::open(&self.checkpoint, &self.files.repositories);
        let holders = Holders::new(&self.files, &self.repositories, &self.elsewhere, &blobs);
        let Verdicts { mut continued, lost } = self.displaced.judge(&holders);
        let dropped: Vec<Dropped> =
            self.repositories.iter().map(|repository| Dropped::of(repository, &holders)).collect();
        for (repository, mut dropped) in self.repositories.iter_mut().zip(dropped) {
            repository.users.stashes.retain(|stash| !dropped.applied.contains(&stash.id));
            continued.append(&mut dropped.continued);
            // Linked worktrees share their branches.
            let unreported: Vec<Loss> = dropped
                .losses
                .iter()
                .filter(|loss| history.iter().all(|other| other.commit() != loss.commit()))
                .cloned()
                .collect();
            history.extend(unreported);
            repository.losses.append(&mut dropped.losses);
        }
        for (name, versions) in continued {
            if let Some(entry) = self.files.entries.get_mut(&name) {
                entry.inherit(versions);
            }
        }
        let mut losses = std::mem::take(&mut self.new_losses);
        losses.retain(|loss| self.is_still_lost(&loss.name));
        losses.extend(history.iter().filter_map(|loss| self.describe(loss)));
        for (name, place) in lost {
            let work = &self.displaced.names[&name][place];
            let edit = if work.is_recent { Some(&work.edit) } else { self.last_removal.as_ref() };
            // What was staged of a file counts with it.
            if let Some(((fate, _), edit)) = work
                .lost
                .zip(edit.cloned())
                .filter(|_| losses.last().is_none_or(|last| last.name != name))
            {
                let (description, is_restorable) =
                    (shown(&name, self.files.workspace()), self.files.has_copy(&work.state));
                losses.push(NewLoss { name, description, fate, edit, is_restorable });
            }
        }
        self.displaced.names.values_mut().flatten().for_each(|work| work.is_recent = false);
        (self.new_losses, self.is_unsaved) = (losses, true);
    }

    fn is_still_lost(&self, name: &Name) -> bool {
        self.displaced
            .names
            .get(name)
            .is_some_and(|works| works.iter().any(|work| work.lost.is_some()))
            || self.repositories.iter().any(|repository| {
                repository.location.git_dir == *name && !repository.losses.is_empty()
            })
    }

    fn describe(&self, loss: &Loss) -> Option<NewLoss> {
        let (location, fate, description) = match loss {
            Loss::Repository { location, .. } => (
                location,
                Fate::Deleted,
                format!("the repository {}", shown(&location.git_dir, self.files.workspace())),
            ),
            Loss::Stash { location, stash } => {
                (location, Fate::Deleted, format!("the stash {}", stash.id.0.to_hex_with_len(7)))
            }
            Loss::Branch { location, name, .. } => {
                let name = text::from_bytes(name.strip_prefix(b"refs/heads/").unwrap_or(name));
                (location, Fate::Destroyed, format!("commits of {name}"))
            }
            Loss::File { .. } | Loss::Staged { .. } => return None,
        };
        let edit = self.last_git_edit.clone().or(self.last_removal.clone())?;
        Some(NewLoss {
            name: location.git_dir.clone(),
            description,
            fate,
            edit,
            is_restorable: !self.files.lacks_history,
        })
    }

    /// Reads those that have changed. Returns those that are newly lost as a whole.
    fn judge_repositories(&mut self) -> Vec<Loss> {
        let mut lost = Vec::new();
        for repository in self.repositories.iter_mut().filter(|repository| repository.is_stale) {
            let location = repository.location.clone();
            let has_head = |folder: &Name| as_path(&join(folder, b"HEAD")).is_file();
            let now = [location.git_dir.clone()]
                .into_iter()
                .chain(self.elsewhere.later_names(&location.git_dir))
                .find(has_head);
            let is_in_place = now.as_ref() == Some(&location.git_dir);
            // No look shows what happens to one that has been moved.
            repository.is_stale = !is_in_place && now.is_some();
            repository.read(now.as_ref().unwrap_or(&location.git_dir));
            let is_whole = if repository.was_readable {
                repository.is_same_repository()
            } else {
                now.is_some()
            };
            // A linked worktree within the workspace takes no history along.
            let has_history = location.git_dir == location.common_dir
                || location.worktree == self.files.workspace();
            if repository.is_users && !is_whole {
                if has_history
                    && (!repository.was_readable || repository.users.tips().next().is_some())
                {
                    let loss =
                        Loss::Repository { location, files: std::mem::take(&mut repository.files) };
                    lost.push(loss.clone());
                    repository.losses.push(loss);
                }
                (repository.is_users, repository.users, repository.staged) =
                    (false, References::default(), Vec::new());
                continue;
            }
            if is_in_place && repository.is_users {
                repository.note_files(&self.files.entries);
            }
            if let Some(live) = &repository.live {
                repository.losses.retain(|loss| loss.commit().is_none_or(|id| !live.reaches(id)));
            }
            for (change, edit) in
                repository.take_unstaged().into_iter().zip(self.last_git_edit.iter().cycle())
            {
                self.displaced.note_unstaged(&location, change, edit.clone());
            }
        }
        lost
    }
}
