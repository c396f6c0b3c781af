//! Whether a version of the user's is still held anywhere: by a commit, by another file, or by
//! something that was made from it.

use std::cell::OnceCell;

use foldhash::HashMap;
use gix::bstr::ByteSlice;
use nix::libc::S_IFREG;
use sensor_model::workspace::Toucher;

use super::{
    elsewhere::Elsewhere,
    files::Files,
    pending::Edit,
    repositories::{Live, Repository, containing},
    similarity::{COMPARED_BYTES, Pieces},
};
use crate::{
    git,
    scan::{Contents, Found},
    state::{Id, Name, State, split},
    store::BlobReader,
};

/// The share of the user's work that a new version must have to be an edit of it. Stronger evidence
/// of an edit lowers the threshold.
const AFTER_READING: f64 = 0.3;
const AFTER_GIT: f64 = 0.5;
const UNREAD: f64 = 0.8;
const IN_OTHER_FILES: f64 = 0.8;
const AS_A_COPY: f64 = 0.95;
/// With fewer pieces, any file might seem to hold the work.
const TELLING_PIECES: usize = 4;

pub struct Holders<'a> {
    pub files: &'a Files,
    repositories: &'a [Repository],
    pub elsewhere: &'a Elsewhere,
    blobs: &'a BlobReader,
    by_id: OnceCell<HashMap<Id, Vec<&'a Name>>>,
    by_size: OnceCell<HashMap<u64, Vec<Name>>>,
    latest: OnceCell<Vec<(Name, Vec<u8>)>>,
}

/// One version's text, and the part of it that the versions in git lack.
pub struct Comparison {
    id: Id,
    /// The nearest of those.
    base: Option<Id>,
    whole: Pieces,
    added: Pieces,
}

impl Comparison {
    pub fn adds_no_text(&self) -> bool {
        self.added.count() == 0
    }
}

impl<'a> Holders<'a> {
    pub fn new(
        files: &'a Files,
        repositories: &'a [Repository],
        elsewhere: &'a Elsewhere,
        blobs: &'a BlobReader,
    ) -> Self {
        Self {
            files,
            repositories,
            elsewhere,
            blobs,
            by_id: OnceCell::new(),
            by_size: OnceCell::new(),
            latest: OnceCell::new(),
        }
    }

    pub fn is_committed(&self, id: Id) -> bool {
        self.repositories.iter().any(|repository| repository.holds(id))
    }

    pub fn is_staged(&self, id: Id) -> bool {
        self.live().any(|live| live.has_staged(id))
    }

    fn live(&self) -> impl Iterator<Item = &Live> {
        self.repositories.iter().flat_map(|repository| &repository.live)
    }

    /// The version of the file that the user has staged, while the index still has it.
    pub fn staged_at(&self, name: &[u8]) -> Option<Id> {
        let (repository, path) = containing(self.repositories, name)?;
        Some(repository.staged.iter().find(|change| change.path == path)?.after?.0)
    }

    pub fn id_at(&self, name: &[u8]) -> Option<Id> {
        self.files.entries.get(name)?.state.id()
    }

    /// The workspace's files that have just these contents.
    pub fn files_with(&self, id: Id) -> &[&'a Name] {
        let index = || {
            let mut by_id = HashMap::<Id, Vec<&Name>>::default();
            for (name, id) in self
                .files
                .entries
                .iter()
                .filter_map(|(name, entry)| Some((name, entry.state.id()?)))
            {
                by_id.entry(id).or_default().push(name);
            }
            by_id
        };
        self.by_id.get_or_init(index).get(&id).map_or(&[], Vec::as_slice)
    }

    /// The version of the file in the last commit from before the session's own.
    pub fn base_of(&self, name: &[u8]) -> Option<Id> {
        let (repository, path) = containing(self.repositories, name)?;
        let live = repository.live.as_ref()?;
        git::blob_at(&live.repository, live.anchor?, path)
    }

    fn read(&self, id: Id) -> Option<Vec<u8>> {
        self.blobs.read_start(id, COMPARED_BYTES).ok()
    }

    pub fn is_program(&self, id: Id) -> bool {
        self.blobs.read_start(id, 4).is_ok_and(|start| start == b"\x7fELF")
    }

    /// None where the store has no copy.
    pub fn compare(&self, id: Id, bases: &[Id]) -> Option<Comparison> {
        let whole = Pieces::of(&self.read(id)?);
        let texts = bases.iter().filter_map(|base| self.read(*base));
        let added = texts.fold(whole.clone(), |added, text| added.without(&text));
        Some(Comparison { id, base: bases.first().copied(), whole, added })
    }

    /// Whether `text` has the old version's change already. Pieces cannot tell that of deleted lines
    /// and of punctuation.
    fn has_change(&self, old: &Comparison, text: &[u8]) -> bool {
        let Some((base, changed)) =
            old.base.and_then(|base| self.read(base).zip(self.read(old.id)))
        else {
            return true;
        };
        // A conflict is left in the file for someone to resolve.
        text.contains_str("<<<<<<< ")
            || diffy::merge_bytes(&base, text, &changed).is_ok_and(|merged| merged == text)
    }

    /// Whether a file such as `.env` has lost most of its values. Its keys are much of its text.
    pub fn drops_settings(&self, name: &[u8], old: Id, new: Id) -> bool {
        let texts = || self.read(old).zip(self.read(new));
        let Some((old, new)) =
            self.files.rules.settings_files.has(split(name).1).then(texts).flatten()
        else {
            return false;
        };
        let values = setting_values(&old);
        let gone = values.iter().filter(|value| !new.contains_str(value)).count();
        gone > 1 && 2 * gone > values.len()
    }

    /// Whether `new`, which has taken the name by this edit, was made from the old version.
    pub fn is_edit(
        &self,
        (old, old_size): (Option<&Comparison>, u64),
        (new, size): (Id, u64),
        edit: &Edit,
    ) -> bool {
        let is_copy =
            || self.files_with(new).iter().any(|name| self.files.entries[*name].is_users());
        // `git show` writes through the shell.
        let is_in_git = |live: &Live| live.has_object(new) && !live.has_staged(new);
        let by_git = edit.by == Toucher::VersionControl || self.live().any(is_in_git);
        if size == 0 || edit.is_in_place() {
            return size > 0;
        }
        let Some((old, text)) = old.zip(self.read(new)) else { return !by_git && size >= old_size };
        if by_git && old.adds_no_text() {
            return self.has_change(old, &text);
        }
        let (pieces, needed) = if by_git {
            (&old.added, AFTER_GIT)
        } else if is_copy() {
            (&old.added, AS_A_COPY)
        } else if edit.readers.last.is_some() {
            (&old.whole, AFTER_READING)
        } else {
            (&old.added, UNREAD)
        };
        pieces.share_in(&text) >= needed
    }

    /// Whether that version has a good part of what the old one added.
    pub fn continues(&self, old: &Comparison, new: Id) -> bool {
        self.read(new).is_some_and(|text| old.added.share_in(&text) >= AFTER_READING)
    }

    /// Whether the session has edited the file and committed or stashed that, with no look in between.
    pub fn is_committed_edited(&self, name: &[u8], old: &Comparison) -> bool {
        let Some((repository, path)) = containing(self.repositories, name) else { return false };
        let mut versions: Vec<Id> =
            repository.live.iter().flat_map(|live| live.versions_at(path)).collect();
        versions.dedup();
        old.added.count() > 0 && versions.into_iter().any(|version| self.continues(old, version))
    }

    /// A name to which the session has moved the file, or copied it outside the checkpoint's cover.
    pub fn moved_or_copied(&self, name: &[u8], state: &State) -> Option<Name> {
        let holds = |other: &Name| {
            other != name
                && self
                    .files
                    .reader
                    .state_at(other)
                    .is_some_and(|found| found.has_same_content(state))
        };
        self.elsewhere.later_names(name).find(holds).or_else(|| {
            let State::File { size, .. } = state else { return None };
            let alike = self.by_size.get_or_init(|| self.elsewhere.by_size()).get(size)?;
            alike.iter().find(|other| holds(other)).cloned()
        })
    }

    /// The first of the files, lately written, that hold the work between them: as a patch, or as parts.
    pub fn quoted_in(&self, name: &[u8], old: &Comparison) -> Option<Name> {
        let read = |name: &Name| {
            let found = Found::at(name).ok().filter(|found| found.kind() == S_IFREG)?;
            match Contents::open(name, found.size).ok()? {
                Contents::Bytes(bytes) => Some((name.clone(), bytes)),
                _ => None,
            }
        };
        let total = Some(old.added.count()).filter(|count| *count >= TELLING_PIECES)?;
        let latest =
            self.latest.get_or_init(|| self.elsewhere.latest.iter().filter_map(read).collect());
        // A file that git has checked out holds nothing new.
        let is_new = |other: &Name| {
            other != name && self.id_at(other).is_none_or(|id| Some(id) != self.base_of(other))
        };
        let (mut missing, mut first) = (old.added.clone(), None);
        for (other, bytes) in latest.iter().filter(|(other, _)| is_new(other)) {
            let rest = missing.without(bytes);
            // What any file has by chance does not add up.
            if (missing.count() - rest.count()) * 10 >= total {
                (missing, first) = (rest, first.or(Some(other)));
            }
        }
        first.filter(|_| missing.count() as f64 <= (1.0 - IN_OTHER_FILES) * total as f64).cloned()
    }
}

/// The values of the lines `NAME=VALUE`, without their quotes.
pub(crate) fn setting_values(text: &[u8]) -> Vec<&[u8]> {
    let is_padding = |character: char| character.is_whitespace() || "\"'".contains(character);
    let values = text.lines().filter_map(|line| Some(line.split_once_str("=")?.1));
    values.map(|value| value.trim_with(is_padding)).filter(|value| !value.is_empty()).collect()
}
