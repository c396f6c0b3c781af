//! Where one use of the agent's own read and write tools ends, and the next begins.
//!
//! These start no process, and the requests to the model are not seen. So the files tell them apart.

use std::sync::Arc;

use foldhash::HashMap;
use sensor_model::{
    action::Action,
    capability::Capability,
    event::Operation,
    path,
    time::{Span, Time},
};

/// No model answers as fast, so what follows sooner is part of the same call: a search, or a patch.
const BURST: Span = Span::milliseconds(15);
/// An edit checks its file, and reads it again within this long.
const SECOND_READ: Span = Span::milliseconds(30);
/// An agent may look into a file this long before or after it runs a command that names it.
const AROUND_COMMAND: Span = Span::milliseconds(100);
/// An agent that watches files reads one within this long of its change.
const WATCHER_DELAY: Span = Span::milliseconds(400);
/// A use that only reads so many files is the agent's index of the project.
const INDEX_FILES: u32 = 4;
const CHANGED_LIMIT: usize = 256;

struct Call {
    file: Arc<str>,
    /// How many it has gone through.
    files: u32,
    has_written: bool,
    /// Whether the call before it read the same file, so that this one is likely an edit.
    follows_read: bool,
    /// Its last action was held, and the probes will report that again, however late.
    was_held: bool,
    last: Time,
}

struct Change {
    time: Time,
    is_of_latest_call: bool,
}

#[derive(Default)]
pub struct FileTools {
    current: Option<Call>,
    /// Agents read these again for themselves.
    changes: HashMap<Arc<str>, Change>,
    /// The latest tool call's command. Some agents read the files that it names once it has ended.
    command: Option<Arc<str>>,
    /// Until the agent has reached its model, nobody has asked it to read anything.
    pub has_reached_model: bool,
    /// When a tool call was last active.
    active: Time,
}

/// A file is written under a longer name beside it, and then renamed.
fn is_same_file(left: &str, right: &str) -> bool {
    let is_draft = |draft: &str, file: &str| {
        draft.strip_prefix(file).is_some_and(|rest| rest.contains("tmp") && !rest.contains('/'))
    };
    left == right || is_draft(left, right) || is_draft(right, left)
}

impl FileTools {
    pub fn note_command(&mut self, command: &Arc<str>, now: Time) {
        self.age_changes(now);
        (self.command, self.has_reached_model, self.current) = (Some(command.clone()), true, None);
    }

    /// Whether the latest use was only the agent's look at a file of this command.
    pub fn has_prepared(&self, command: &str, now: Time) -> bool {
        self.current.as_ref().is_some_and(|current| {
            !current.has_written
                && now.since(current.last) < AROUND_COMMAND
                && command.contains(path::file_name(&current.file))
        })
    }

    pub fn note_activity(&mut self, now: Time) {
        self.active = now;
    }

    pub fn note_change(&mut self, file: &Arc<str>, time: Time) {
        if self.changes.len() < CHANGED_LIMIT || self.changes.contains_key(file) {
            self.changes.insert(file.clone(), Change { time, is_of_latest_call: true });
        }
    }

    pub fn is_indexing(&self) -> bool {
        self.current.as_ref().is_some_and(|call| call.files >= INDEX_FILES && !call.has_written)
    }

    fn age_changes(&mut self, now: Time) {
        self.changes.retain(|_, change| now.since(change.time) < WATCHER_DELAY);
        self.changes.values_mut().for_each(|change| change.is_of_latest_call = false);
    }

    fn is_just_changed(&self, file: &str, now: Time, pause: Span) -> bool {
        self.changes.get(file).is_some_and(|change| {
            now.since(change.time) < WATCHER_DELAY
                || (change.is_of_latest_call && now.since(self.active) < pause)
        })
    }

    /// Whether this action on one of the user's files begins a tool call.
    pub fn begins_call(&mut self, action: &Action, pause: Span) -> bool {
        let (file, now) = (&action.resource.name, action.time);
        let reads = matches!(action.capability, Capability::Read | Capability::Auth);
        let is_just_named = now.since(self.active) < AROUND_COMMAND
            && self.command.as_ref().is_some_and(|command| command.contains(path::file_name(file)));
        let is_for_itself =
            !self.has_reached_model || is_just_named || self.is_just_changed(file, now, pause);
        if reads && is_for_itself {
            return false;
        }
        let current = self.current.take();
        let same = (current.as_ref())
            .filter(|call| now.since(call.last) < pause && is_same_file(file, &call.file));
        // An edit reads, writes, and then may rename.
        let is_next_step = |same: &Call| match reads {
            true => !same.has_written && (same.follows_read || now.since(same.last) < SECOND_READ),
            false => !same.has_written || action.operation != Operation::Open,
        };
        let is_reported_now = |same: &Call| same.was_held && !action.is_held;
        let goes_on = same.is_some_and(|same| is_next_step(same) || is_reported_now(same))
            || current.as_ref().is_some_and(|current| now.since(current.last) < BURST);
        let ongoing = current.as_ref().filter(|_| goes_on);
        self.current = Some(Call {
            file: file.clone(),
            files: ongoing.map_or(1, |call| call.files.saturating_add(u32::from(same.is_none()))),
            has_written: !reads || ongoing.is_some_and(|call| call.has_written),
            follows_read: ongoing.map_or(same.is_some(), |call| call.follows_read),
            was_held: action.is_held,
            last: now,
        });
        self.active = now;
        if !goes_on {
            self.age_changes(now);
            self.command = None;
        }
        !goes_on
    }
}
