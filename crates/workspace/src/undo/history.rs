//! Putting staged changes, stashes, branches and repositories back, as changes to git's own files.

use foldhash::HashSet;
use gix::{
    bstr::ByteSlice,
    index::{
        self,
        entry::{Flags, Mode, Stat},
    },
};
use sensor_model::text;

use super::plan::{Planner, describe_repository};
use crate::{
    git::{self, FileChange, Location, References, Stash},
    state::{Id, Name, State, as_path, join, shown, split},
    store::Loss,
};

const FILE_MODE: u32 = 0o644;

impl Planner<'_> {
    pub fn want_history(&mut self, loss: &Loss) {
        let is_chosen = |location: &Location| {
            self.undo.is_chosen(&location.git_dir) || self.undo.is_chosen(&location.worktree)
        };
        let (location, description) = match loss {
            Loss::Repository { location, files } if is_chosen(location) => {
                (location, self.want_repository(location, files))
            }
            Loss::Stash { location, stash } if is_chosen(location) => {
                (location, self.want_stash(location, stash))
            }
            Loss::Branch { location, name, id, fork, changes } if is_chosen(location) => {
                (location, self.want_branch(location, (name, *id), *fork, changes))
            }
            Loss::Staged { location, change } => {
                let name = join(&location.worktree, &change.path);
                let is_new = self.undo.is_chosen(&name)
                    && self.want_staged(location, std::slice::from_ref(change));
                (
                    location,
                    is_new.then(|| format!("what was staged of {}", shown(&name, &self.root))),
                )
            }
            _ => return,
        };
        if let Some(description) = description {
            self.plan.history.push(description);
            self.repositories.insert(location.common_dir.clone());
        }
    }

    /// As the plan so far would leave the file.
    fn planned(&self, name: &[u8]) -> Option<Vec<u8>> {
        match self.wanted.get(name) {
            Some((state, bytes)) => {
                bytes.clone().or_else(|| self.blobs.read(state.as_ref()?.id()?).ok())
            }
            None => self.current(name)?.id().and_then(|_| std::fs::read(as_path(name)).ok()),
        }
    }

    fn want_bytes(&mut self, name: Name, bytes: Vec<u8>) {
        let mode = match self.current(&name) {
            Some(State::File { mode, .. }) => mode,
            _ => FILE_MODE,
        };
        self.wanted.insert(name, (self.file_of(&bytes, mode), Some(bytes)));
    }

    fn want_repository(&mut self, location: &Location, files: &[(Name, State)]) -> Option<String> {
        // Once it is back, git's own work on it must stay.
        if self.undo.has_restored(&location.git_dir) && git::open(&location.git_dir).is_some() {
            return None;
        }
        self.wanted
            .extend(files.iter().map(|(name, state)| (name.clone(), (Some(state.clone()), None))));
        if self.current(&location.git_dir).is_some_and(|state| state.is_folder()) {
            self.want_emptied(&location.git_dir, &|name| split(name).1 == b"objects");
        }
        Some(describe_repository(&location.git_dir, &self.root))
    }

    fn want_stash(&mut self, location: &Location, stash: &Stash) -> Option<String> {
        let (log, reference) = (
            join(&location.common_dir, b"logs/refs/stash"),
            join(&location.common_dir, b"refs/stash"),
        );
        let mut stashes = Stash::parse_log(&self.planned(&log).unwrap_or_default());
        let is_listed = stashes.iter().any(|other| other.id == stash.id);
        let top =
            |stashes: &[Stash]| stashes.last().map(|top| format!("{}\n", top.id).into_bytes());
        // An undo that was killed may have written the log alone.
        if is_listed && self.planned(&reference) == top(&stashes) {
            return None;
        }
        stashes.extend((!is_listed).then(|| stash.clone()));
        stashes.sort_by_key(Stash::time);
        let earlier =
            [Id(stash.id.0.kind().null())].into_iter().chain(stashes.iter().map(|stash| stash.id));
        let lines = earlier.zip(&stashes).flat_map(|(earlier, stash)| {
            [format!("{earlier} {} ", stash.id).as_bytes(), &stash.entry, b"\n"].concat()
        });
        self.want_bytes(log, lines.collect());
        self.want_bytes(reference, top(&stashes)?);
        Some(format!("the stash \"{}\"", text::from_bytes(stash.message())))
    }

    /// The branch moves forward again where nothing was committed on it since. Otherwise the lost
    /// commits get a branch of their own.
    fn want_branch(
        &mut self,
        location: &Location,
        (name, id): (&[u8], Id),
        fork: Option<Id>,
        changes: &[FileChange],
    ) -> Option<String> {
        let repository = git::open(&location.git_dir);
        let references = repository.as_ref().and_then(References::read).unwrap_or_default();
        if repository
            .is_some_and(|repository| git::fork_point(&repository, id, &references) == Some(id))
        {
            return None;
        }
        let is_free =
            name != b"HEAD" && references.branches.get(name).is_none_or(|now| Some(*now) == fork);
        let (short, digits) =
            (name.strip_prefix(b"refs/heads/").unwrap_or(name), id.0.to_hex_with_len(7));
        let short = if is_free {
            short.to_vec()
        } else {
            [short, format!("-restored-{digits}").as_bytes()].concat()
        };
        let head = self.planned(&join(&location.git_dir, b"HEAD")).unwrap_or_default();
        if is_free && head.trim().strip_prefix(b"ref: ") == Some(name) {
            self.want_staged(location, changes);
        }
        self.want_bytes(
            join(&location.common_dir, &join(b"refs/heads", &short)),
            format!("{id}\n").into_bytes(),
        );
        Some(format!("the branch {}, at {digits}", text::from_bytes(&short)))
    }

    /// Returns whether the index lacks any of them.
    fn want_staged(&mut self, location: &Location, changes: &[FileChange]) -> bool {
        let (name, hash) = (join(&location.git_dir, b"index"), self.reader.hash);
        let Some(mut state) = self
            .planned(&name)
            .map_or_else(|| Some(index::State::new(hash)), |bytes| git::parse_index(&bytes, hash))
        else {
            self.plan
                .obstacles
                .push(format!("{}: it is split or damaged", shown(&name, &self.root)));
            return false;
        };
        let staged = |change: &FileChange| {
            state
                .entry_by_path(change.path.as_bstr())
                .map(|entry| (Id(entry.id), entry.mode.bits()))
        };
        if changes.iter().all(|change| staged(change) == change.after) {
            return false;
        }
        let paths: HashSet<&[u8]> = changes.iter().map(|change| change.path.as_slice()).collect();
        state.remove_entries(|_, path, _| paths.contains(path.as_bytes()));
        for (path, (id, mode)) in
            changes.iter().filter_map(|change| Some((&change.path, change.after?)))
        {
            state.dangerously_push_entry(
                Stat::default(),
                id.0,
                Flags::empty(),
                Mode::from_bits_retain(mode),
                path.as_bstr(),
            );
        }
        state.sort_entries();
        state.remove_tree();
        let mut bytes = Vec::new();
        let is_written = index::File::from_state(state, as_path(&name))
            .write_to(&mut bytes, Default::default())
            .is_ok();
        if is_written {
            self.want_bytes(name, bytes);
        }
        is_written
    }
}
