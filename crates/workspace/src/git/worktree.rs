//! Which of a worktree's files git holds already, and which it ignores.

use std::{fs, os::unix::fs::MetadataExt, sync::Arc};

use gix::{
    ThreadSafeRepository,
    bstr::ByteSlice,
    hash::Kind,
    ignore::{Search, search::Ignore},
    index::{self, entry::Mode},
};
use nix::sys::stat::FileStat;

use super::{Location, open};
use crate::state::{Id, ancestors, as_path, join, within};

/// An index, with the bytes from which it was parsed.
pub struct ParsedIndex {
    pub bytes: Vec<u8>,
    pub state: index::State,
}

impl ParsedIndex {
    pub fn new(bytes: Vec<u8>, hash: Kind) -> Option<Arc<Self>> {
        parse_index(&bytes, hash).map(|state| Self { bytes, state }.into())
    }
}

pub struct Worktree {
    pub location: Location,
    pub repository: ThreadSafeRepository,
    /// None where it has none, or one that is split over two files.
    pub index: Option<Arc<ParsedIndex>>,
    /// When the index was written.
    written: (i64, i64),
    /// Git may change files on their way out, as it does for line ends and for LFS.
    pub may_convert: bool,
}

pub fn parse_index(bytes: &[u8], hash: Kind) -> Option<index::State> {
    let now = std::time::SystemTime::now().into();
    let (state, _) = index::State::from_bytes(bytes, now, hash, Default::default()).ok()?;
    state.link().is_none().then_some(state)
}

impl Worktree {
    /// Ids of another kind of hash than `hash` are of no use.
    pub fn open(folder: &[u8], hash: Kind) -> Option<Self> {
        let repository = open(folder)?;
        let location = Location::of(folder, &repository)?;
        let file = repository.index_path();
        let status = fs::metadata(&file)
            .ok()
            .filter(|status| status.is_file() && repository.object_hash() == hash);
        let index = status.as_ref().and_then(|_| ParsedIndex::new(fs::read(&file).ok()?, hash));
        let settings = repository.config_snapshot();
        let has_attributes = |index: &index::State| {
            index.entries().iter().any(|entry| entry.path(index).ends_with(b".gitattributes"))
        };
        let own_attributes =
            std::env::home_dir().unwrap_or_default().join(".config/git/attributes");
        let may_convert = settings.string("core.autocrlf").is_some_and(|value| value != "false")
            || settings.string("core.attributesFile").is_some()
            || [repository.common_dir().join("info/attributes"), own_attributes]
                .iter()
                .any(|file| file.exists())
            || index.as_ref().is_some_and(|index| has_attributes(&index.state));
        let written =
            status.map(|status| (status.mtime(), status.mtime_nsec())).unwrap_or_default();
        Some(Self { location, repository: repository.into_sync(), index, written, may_convert })
    }

    /// Searching the whole index for each file would take longer than asking for its status.
    pub fn tracked_in(&self, folder: &[u8]) -> Option<TrackedFiles<'_>> {
        let (index, path) = (&self.index.as_ref()?.state, within(folder, &self.location.worktree)?);
        let prefix = if path.is_empty() { Vec::new() } else { join(path, b"") };
        let all = index.entries();
        let rest = &all[all.partition_point(|entry| **entry.path(index) < *prefix)..];
        let entries = &rest[..rest.partition_point(|entry| entry.path(index).starts_with(&prefix))];
        Some(TrackedFiles { index, entries, prefix_length: prefix.len(), written: self.written })
    }

    pub fn tracks_beneath(&self, folder: &[u8]) -> bool {
        let index = self.index.as_ref().map(|index| &index.state);
        let Some((index, path)) = index.zip(within(folder, &self.location.worktree)) else {
            return false;
        };
        index.entry_by_path(path.as_bstr()).is_some() || index.path_is_directory(path.as_bstr())
    }
}

/// The index's entries beneath one folder.
pub struct TrackedFiles<'a> {
    index: &'a index::State,
    entries: &'a [index::Entry],
    prefix_length: usize,
    written: (i64, i64),
}

impl TrackedFiles<'_> {
    /// The file's blob in the index, and whether its status shows that it is unchanged.
    pub fn find(&self, component: &[u8], status: &FileStat) -> Option<(Id, bool)> {
        let name_of = |entry: &index::Entry| entry.path(self.index).get(self.prefix_length..);
        let place = self.entries.binary_search_by_key(&Some(component), name_of).ok()?;
        let entry = &self.entries[place];
        let is_at = |time: index::entry::stat::Time, seconds: i64, nanoseconds: i64| {
            (i64::from(time.secs), i64::from(time.nsecs)) == (seconds, nanoseconds)
        };
        let known = &entry.stat;
        let is_unchanged = is_at(known.mtime, status.st_mtime, status.st_mtime_nsec)
            && is_at(known.ctime, status.st_ctime, status.st_ctime_nsec)
            && (known.ino, i64::from(known.size)) == (status.st_ino as u32, status.st_size)
            // It may have changed again within the same tick of the clock.
            && (status.st_mtime, status.st_mtime_nsec) < self.written
            && entry.id.is_empty_blob() == (status.st_size == 0)
            && matches!(entry.mode, Mode::FILE | Mode::FILE_EXECUTABLE);
        (entry.stage() == index::entry::Stage::Unconflicted).then_some((Id(entry.id), is_unchanged))
    }
}

/// By the repository's own files of patterns.
pub fn is_ignored(folder: &[u8], location: &Location) -> bool {
    let Some(path) = within(folder, &location.worktree) else { return false };
    let mut sources = vec![(join(&location.common_dir, b"info/exclude"), None)];
    let mut above: Vec<&[u8]> =
        ancestors(folder).skip(1).filter(|above| above.len() >= location.worktree.len()).collect();
    above.reverse();
    sources.extend(
        above
            .into_iter()
            .map(|above| (join(above, b".gitignore"), Some(as_path(&location.worktree)))),
    );
    let mut search = Search::default();
    for (file, root) in sources.into_iter().filter(|(file, _)| as_path(file).is_file()) {
        let patterns = fs::read(as_path(&file)).unwrap_or_default();
        // Patterns that cannot be read ignore nothing, so more is kept.
        let _ = search.add_patterns_buffer(&patterns, as_path(&file), root, Ignore::default());
    }
    let is_excluded = |path: &[u8], is_folder| {
        let found = search.pattern_matching_relative_path(
            path.as_bstr(),
            Some(is_folder),
            gix::glob::pattern::Case::Sensitive,
        );
        found.is_some_and(|found| !found.pattern.is_negative())
    };
    // `build/*` ignores all that the folder holds.
    ancestors(path).any(|path| is_excluded(path, true)) || is_excluded(&join(path, b"any"), false)
}
