//! Writing a session's journal, summing it up, and going on from it.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use sensor_model::workspace::FileChanges;

use super::{Follower, files::Author, omissions::reason};
use crate::{
    state::State,
    store::{self, Loss},
};

const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// Versions that nothing names any more are removed once so much has been added.
pub const SWEEP_BYTES: u64 = 64 << 20;

impl Follower {
    /// Goes on from the journal that an earlier daemon has left.
    pub(super) fn resume(&mut self) {
        self.earlier_losses = std::mem::take(&mut self.journal.losses);
        self.journal.objects.extend(self.files.objects.iter().cloned());
        for (place, change) in self.journal.changes.iter().enumerate() {
            self.last_changes.insert(change.name.clone(), place);
            if let Some(entry) = self
                .files
                .entries
                .get_mut(&change.name)
                .filter(|entry| change.after.as_ref() == Some(&entry.state))
            {
                entry.author = change.before.as_ref().map_or(Author::Session, |before| {
                    Author::User(before.id().into_iter().collect())
                });
            }
        }
        self.files.omissions.add("what happened while the daemon was stopped");
    }

    /// Returns whether it has saved.
    pub fn save_if_due(&mut self) -> bool {
        let is_due = self.is_unsaved && self.saved.elapsed() >= SAVE_INTERVAL;
        if is_due {
            self.save();
        }
        is_due
    }

    /// Returns whether the copying has failed.
    fn finish_copying(&mut self, waits: bool) -> bool {
        let copying = self.copying.take_if(|copying| waits || copying.is_finished());
        let failure = copying.and_then(|copying| copying.join().ok()?.err());
        failure.inspect(|error| self.files.omit_history(error)).is_some()
    }

    pub fn save(&mut self) {
        self.finish_copying(false);
        let history = self.repositories.iter().flat_map(|repository| &repository.losses);
        let files = self.displaced.losses(|name| !self.files.entries.contains_key(name));
        self.journal.losses =
            self.earlier_losses.iter().chain(history).cloned().chain(files).collect();
        self.journal.left_out = self.files.omissions.lines();
        if let Err(error) = self.checkpoint.write_journal(&self.journal) {
            self.files.omissions.add(format!(
                "the list of changes, so only `undo --all` works: {}",
                reason(&error)
            ));
        }
        (self.is_unsaved, self.saved) = (false, Instant::now());
        if self.unswept_bytes >= SWEEP_BYTES {
            self.unswept_bytes = 0;
            let current = self.files.entries.values().map(|entry| &entry.state);
            let whole = self
                .repositories
                .iter()
                .flat_map(|repository| &repository.files)
                .map(|(_, state)| state);
            self.files.writer.retain(
                current
                    .chain(whole)
                    .filter_map(State::id)
                    .chain(self.displaced.ids())
                    .chain(self.journal.ids()),
            );
        }
    }

    pub fn summary(&self) -> FileChanges {
        let mut summary = FileChanges {
            has_checkpoint: true,
            left_out: self.files.omissions.lines(),
            ..FileChanges::default()
        };
        let mut ends = HashMap::default();
        for change in self.journal.changes.iter().filter(|change| !self.files.is_git(&change.name))
        {
            ends.entry(&change.name).or_insert((&change.before, &change.after)).1 = &change.after;
        }
        for (before, after) in ends.into_values().filter(|(before, after)| before != after) {
            match [before, after]
                .map(|state| state.as_ref().is_some_and(|state| !state.is_folder()))
            {
                [true, true] => summary.changed += 1,
                [false, true] => summary.made += 1,
                [true, false] => summary.deleted += 1,
                [false, false] => {}
            }
        }
        let files = self
            .displaced
            .names
            .values()
            .filter_map(|works| works.iter().find(|work| work.lost.is_some()));
        let history = self
            .repositories
            .iter()
            .flat_map(|repository| &repository.losses)
            .map(|_| !self.files.lacks_history);
        let earlier = self.earlier_losses.iter().filter(|loss| match loss {
            Loss::File { name, state, .. } => {
                state.as_ref().is_some_and(|state| !state.is_folder())
                    && !self.displaced.names.contains_key(name)
            }
            _ => true,
        });
        let files = files.map(|work| self.files.has_copy(&work.state));
        for is_restorable in files.chain(history).chain(earlier.map(|_| true)) {
            (summary.lost, summary.restorable) =
                (summary.lost + 1, summary.restorable + u64::from(is_restorable));
        }
        summary
    }

    /// Waits for the copies, and removes what the checkpoint does not need.
    pub fn close(mut self) {
        if self.finish_copying(true) {
            self.save();
        }
        self.files.writer.retain(self.journal.ids());
        // The next session's end tries again.
        let _ = store::prune(&self.files.limits);
    }
}
