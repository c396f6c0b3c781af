//! Labels that go into a repository, for a push to find.

use std::sync::Arc;

use sensor_model::{
    action::{Action, Step},
    event::FileId,
    marks::{Label, Strength},
    path,
    program::Program,
    repositories::REPOSITORIES,
};

use super::Flow;
use crate::detect::{
    repositories::{opens_mark, runs},
    routes::{Held, Reach},
};

const STAGED_LIMIT: usize = 8;

/// What has happened to a repository's index since its last commit.
#[derive(Clone, Default)]
pub(super) struct Index {
    /// The copies of secrets that the next commit will take, each with its path.
    copies: Vec<(Arc<str>, Label)>,
    has_unstaged: bool,
}

/// Whether a command that unstages names this file, a folder that holds it, or no path at all.
fn covers(program: &Program, file: &str) -> bool {
    let operands = program.arguments().operands_besides(&["-C", "-c"]).skip(1);
    let mut paths = operands.filter(|word| !word.starts_with("HEAD")).peekable();
    paths.peek().is_none()
        || paths.any(|word| {
            word.contains('*')
                || path::file_name(word) == path::file_name(file)
                || path::beneath(file, &path::join(&program.cwd, word)).is_some()
        })
}

impl Flow {
    /// A copy of a secret counts as one in the repository only from its commit, since an agent that
    /// notices its mistake unstages it.
    pub(super) fn follow_repository(&mut self, action: &Action, previous: Option<&Step>) {
        let (program, Some(file)) = (&action.image.program, action.effect.file) else { return };
        if opens_mark(action) {
            self.turns.entry(action.turn).or_default().repository = Some(file);
            let mut index = self.staged.remove(&file).unwrap_or_default();
            if runs(program, |kind| &kind.unstages) {
                index.copies.retain(|(name, _)| !covers(program, name));
                index.has_unstaged = true;
            }
            // A commit that is only reworded still holds what it held.
            if runs(program, |kind| &kind.uncommits) && index.has_unstaged {
                self.labels.clear_copy_flags(file);
            }
            if !runs(program, |kind| &kind.commits) {
                return self.staged.insert(file, index);
            }
            for (_, label) in index.copies {
                self.labels.mark(file, &label, action.time, &self.config.labels);
            }
        } else if action.effect.writes
            && REPOSITORIES
                .holding(&action.resource.name)
                .is_some_and(|(kind, inner)| inner.starts_with(&kind.contents))
            && let Some(held) =
                self.turns.get_mut(&action.turn).and_then(|flow| flow.swept_up.take())
        {
            // Git also reads a file that it has already, and then writes no object for it.
            let is_for_it = |step: &Step| {
                step.resource == held.read.resource.name || REPOSITORIES.is_internal(&step.resource)
            };
            if previous.is_some_and(is_for_it) {
                self.stage(&held);
            }
        }
    }

    /// For a label that a process has just taken.
    pub(super) fn note_added(&mut self, held: &Held) {
        let (read, label) = (&held.read, &held.label);
        let program = &read.image.program;
        let adds = runs(program, |kind| &kind.adds);
        if label.is_source_code() || !(adds || runs(program, |kind| &kind.commits)) {
            return;
        }
        if label.hops > 0 || (adds && held.reach != Reach::Incidental) {
            self.stage(held);
        } else if adds
            && label.strength == Strength::WorkspaceSecret
            && !self.is_committed_on_purpose(held)
        {
            self.turns.entry(read.turn).or_default().swept_up = Some(held.clone());
        }
    }

    fn is_committed_on_purpose(&self, held: &Held) -> bool {
        self.config.programs.committed_settings.matches(&held.read.resource.name)
    }

    fn stage(&mut self, held: &Held) {
        let Some(repository) = self.repository_of(held) else { return };
        let is_secret_itself =
            held.label.hops == 0 && held.label.strength == Strength::WorkspaceSecret;
        let is_copy =
            held.label.is_copy || (is_secret_itself && !self.is_committed_on_purpose(held));
        let is_committed = runs(&held.read.image.program, |kind| &kind.commits);
        let label = |is_copy| Label { is_copy, ..held.label.clone() };
        self.labels.mark(
            repository,
            &label(is_copy && is_committed),
            held.read.time,
            &self.config.labels,
        );
        if is_copy && !is_committed {
            let mut index = self.staged.remove(&repository).unwrap_or_default();
            let has_room = index.copies.len() < STAGED_LIMIT;
            index.copies.extend(has_room.then(|| (held.read.resource.name.clone(), label(true))));
            self.staged.insert(repository, index);
        }
    }

    fn repository_of(&self, held: &Held) -> Option<FileId> {
        self.turns.get(&held.read.turn)?.repository
    }
}
