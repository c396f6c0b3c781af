//! Following one workspace through a session: keeping its checkpoint up, and noticing lost work.

mod displaced;
mod dropped;
mod elsewhere;
mod files;
pub(crate) mod holders;
mod look;
mod omissions;
mod pending;
mod repositories;
mod saving;
mod similarity;
mod start;
mod touches;
mod verdicts;
mod watches;
mod work;

use std::{
    collections::BTreeMap,
    io,
    os::fd::BorrowedFd,
    rc::Rc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use sensor_host::clock;
use sensor_model::{assignment::Assignment, text, time::Time, workspace::LostWork};

use self::{
    displaced::Displaced,
    elsewhere::Elsewhere,
    files::Files,
    omissions::Omissions,
    pending::{Edit, Pending, WaitingNames},
    repositories::Repository,
    verdicts::NewLoss,
    watches::Watches,
};
use crate::{
    generated::Generated,
    git::{self, Location},
    scan::Reader,
    state::{Name, join, within},
    store::{self, BlobReader, BlobWriter, Checkpoint, Journal, Loss},
};

/// Verdicts wait for the session to pause, but no longer than this.
const PAUSE_WAIT: Duration = Duration::from_secs(3);
/// A report waits for what is still being done to the very thing, but no longer than this.
const REPORT_WAIT: Duration = Duration::from_secs(10);
const REPOSITORY_LIMIT: usize = 256;

pub struct Follower {
    checkpoint: Checkpoint,
    files: Files,
    repositories: Vec<Repository>,
    pending: Pending,
    elsewhere: Elsewhere,
    displaced: Displaced,
    /// They are not reported yet.
    new_losses: Vec<NewLoss>,
    /// Files that a process of the session may still have open for writing.
    writers: HashMap<Name, Rc<Edit>>,
    /// The session's last edit, its last that took something away, and its last within a repository's folder.
    last_edit: Option<Rc<Edit>>,
    last_removal: Option<Rc<Edit>>,
    last_git_edit: Option<Rc<Edit>>,
    /// When touches were last missing.
    gap: Option<Instant>,
    journal: Journal,
    /// The place in the journal of each name's last change.
    last_changes: HashMap<Name, usize>,
    /// Those from before a restart of the daemon.
    earlier_losses: Vec<Loss>,
    copying: Option<JoinHandle<io::Result<()>>>,
    /// Until then the agent may have been running beside the checkpoint.
    taken_at: Time,
    unjudged_since: Option<Instant>,
    is_unsaved: bool,
    saved: Instant,
    unswept_bytes: u64,
}

impl Follower {
    /// Takes the checkpoint, and calls `release` as soon as the agent can spoil nothing.
    pub fn start(
        assignment: &Assignment,
        checkpoint: Checkpoint,
        release: impl FnOnce(),
    ) -> anyhow::Result<Self> {
        let locks = [store::lock_shared()?, checkpoint.copying_lock()?];
        locks[1].lock()?;
        let (header, limits) = (&checkpoint.header, assignment.limits);
        let own_files = assignment.start.sensor_paths.iter().map(|path| text::to_bytes(path));
        let mut files = Files {
            entries: BTreeMap::new(),
            roots: vec![header.root()],
            repositories: Vec::new(),
            skipped: own_files
                .filter(|name| within(name, &header.root()).is_some_and(|path| !path.is_empty()))
                .collect(),
            objects: HashSet::default(),
            unkept: HashSet::default(),
            lacks_history: false,
            omissions: Omissions::default(),
            rules: Generated::load()?,
            watches: Watches::new(),
            reader: Reader { hash: header.hash(), file_bytes: header.file_bytes },
            writer: BlobWriter::new(&checkpoint, limits.total_bytes)?.into(),
            limits,
        };
        let is_first = checkpoint.manifest()?.is_none();
        let deferred = files.take_checkpoint(is_first)?;
        if files.repositories.len() > REPOSITORY_LIMIT {
            files.repositories.truncate(REPOSITORY_LIMIT);
            files.omissions.add_further_repositories(REPOSITORY_LIMIT);
        }
        let repositories = files
            .repositories
            .iter()
            .map(|location| Repository::new(location.clone(), true))
            .collect();
        let taken_at = clock::now();
        release();

        let (copying, indexes) = files.finish_checkpoint(deferred, &checkpoint, locks)?;
        let mut follower = Self {
            journal: checkpoint.journal()?,
            checkpoint,
            files,
            repositories,
            pending: Pending::default(),
            elsewhere: Elsewhere::new(),
            displaced: Displaced::default(),
            new_losses: Vec::new(),
            writers: HashMap::default(),
            last_edit: None,
            last_removal: None,
            last_git_edit: None,
            gap: None,
            last_changes: HashMap::default(),
            earlier_losses: Vec::new(),
            copying: Some(copying),
            taken_at,
            unjudged_since: None,
            is_unsaved: true,
            saved: Instant::now(),
            unswept_bytes: 0,
        };
        for repository in &mut follower.repositories {
            if let Some((_, index)) = indexes.of(&repository.location) {
                repository.adopt_index(index);
            }
            repository.note_files(&follower.files.entries);
            repository.read(&repository.location.git_dir.clone());
        }
        if !is_first {
            follower.resume();
        }
        Ok(follower)
    }

    fn follow_repository(&mut self, location: Location, is_users: bool) {
        if self.repositories.len() < REPOSITORY_LIMIT {
            self.files.repositories.push(location.clone());
            self.repositories.push(Repository::new(location, is_users));
        } else {
            self.files.omissions.add_further_repositories(REPOSITORY_LIMIT);
        }
    }

    /// Treats the changes in that repository's last seen index as the user's.
    fn adopt_index(&mut self, place: usize) {
        let repository = &mut self.repositories[place];
        let id = self
            .files
            .entries
            .get(&join(&repository.location.git_dir, b"index"))
            .and_then(|entry| entry.state.id());
        let bytes = id.and_then(|id| BlobReader::open(&self.checkpoint, &[]).read(id).ok());
        if let Some(index) =
            bytes.and_then(|bytes| git::parse_index(&bytes, self.files.reader.hash))
        {
            repository.adopt_index(&index);
        }
    }

    /// It is readable where anyone has changed the workspace.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.files.watches.descriptor()
    }

    /// Whether anything is due, or will be with no further event.
    pub fn has_work(&self) -> bool {
        !self.pending.names.0.is_empty() || self.unjudged_since.is_some() || self.is_unsaved
    }

    pub fn take_due(&mut self, takes_users_changes: bool) -> WaitingNames {
        self.pending.take_due(takes_users_changes)
    }

    /// At the session's end. What only the user has changed no longer matters.
    pub fn take_all(&mut self) -> WaitingNames {
        for (name, edit) in self.writers.drain() {
            self.pending.add(&name, Some(edit));
        }
        let mut names = std::mem::take(&mut self.pending).names;
        names.0.retain(|_, waiting| !waiting.edits.is_empty());
        names
    }

    /// Returns whether something seems lost. That holds only if the session turns out to have done
    /// nothing meanwhile, since repositories are read as they are now.
    pub fn judge_if_due(&mut self) -> bool {
        if self
            .unjudged_since
            .is_none_or(|since| self.pending.has_edits() && since.elapsed() < PAUSE_WAIT)
        {
            return false;
        }
        self.judge();
        self.unjudged_since.take_if(|_| self.new_losses.is_empty()).is_none()
    }

    pub fn take_lost_work(&mut self) -> Vec<LostWork> {
        let waited = self.unjudged_since.map_or(REPORT_WAIT, |since| since.elapsed());
        let names = self.new_losses.iter().map(|loss| &loss.name);
        let mut names =
            names.chain(self.files.repositories.iter().map(|location| &location.git_dir));
        let is_changing = names.any(|name| {
            self.pending.has_edits_of(name)
                || self.displaced.was_moved_since_judged(name, &self.elsewhere)
        });
        if (self.pending.has_edits() && waited < PAUSE_WAIT)
            || (is_changing && waited < REPORT_WAIT)
        {
            return Vec::new();
        }
        self.unjudged_since = None;
        // The alert names a command that reads the journal.
        self.save();
        verdicts::reports(std::mem::take(&mut self.new_losses))
    }
}
