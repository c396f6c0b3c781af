//! Taking the checkpoint. The agent waits for the part that it could spoil, and no longer.

use std::{
    fs::File,
    io,
    sync::{Arc, Mutex, PoisonError},
    thread::{self, JoinHandle},
};

use foldhash::HashMap;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sensor_host::clock;

use super::{
    files::{Author, Entry, Files},
    omissions::reason,
    pending::Readers,
};
use crate::{
    git::{Location, ParsedIndex},
    scan::{Contents, FileStamp, Found, Listing, on_each_core},
    state::{Id, Name, State, as_path, join, within},
    store::{Checkpoint, Manifest},
};

/// Left for all else that the process opens.
const SPARE_DESCRIPTORS: u64 = 256;

/// What is safe from the agent, but not in the store yet.
pub struct DeferredCopies {
    manifest: Manifest,
    indexes: JoinHandle<Vec<StoredIndex>>,
    /// An open file outlasts its name.
    objects: Vec<(Name, File)>,
    /// False where an earlier daemon has taken the session's checkpoint.
    is_first: bool,
}

/// The repositories' indexes, by the names of their files.
pub struct Indexes(HashMap<Name, (Id, Arc<ParsedIndex>)>);

impl Indexes {
    pub fn of(&self, location: &Location) -> Option<(Id, &gix::index::State)> {
        self.0.get(&join(&location.git_dir, b"index")).map(|(id, index)| (*id, &index.state))
    }
}

struct StoredIndex {
    name: Name,
    id: Id,
    index: Option<Arc<ParsedIndex>>,
    failure: Option<io::Error>,
}

struct Reading {
    name: Name,
    entry: Box<Entry>,
    index: Option<Vec<u8>>,
    failure: Option<io::Error>,
}

impl Files {
    pub fn take_checkpoint(&mut self, is_first: bool) -> io::Result<DeferredCopies> {
        let (now, workspace) = (clock::now().0, self.workspace().to_vec());
        let mut listing = self.list([workspace.as_slice()]);
        self.repositories.clone_from(&listing.repositories);
        // A linked worktree, or a submodule that is the workspace, has its repository elsewhere.
        let own = self.repositories.iter().find(|location| location.worktree == workspace).cloned();
        for folder in own.into_iter().flat_map(|own| [own.common_dir, own.git_dir]) {
            if self.roots.iter().all(|root| within(&folder, root).is_none()) {
                self.roots.push(folder.clone());
                listing.append(self.list([folder.as_slice()]));
            }
        }
        let Listing { found, objects, indexes, unreadable, is_cut, .. } = listing;
        let indexes = self.read_all(found, indexes, now, is_first)?;
        let manifest = Manifest {
            roots: self.roots.clone(),
            repositories: self.repositories.clone(),
            objects: objects.clone(),
            skipped: self.skipped.iter().cloned().chain(unreadable).collect(),
            is_cut,
            ..Manifest::default()
        };
        // The service's sandbox may refuse to raise the limit.
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
        let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
        let objects = self.keep_objects(objects, limit.saturating_sub(SPARE_DESCRIPTORS) as usize);
        Ok(DeferredCopies { manifest, indexes, objects, is_first })
    }

    fn read_all(
        &mut self,
        mut found: Vec<Found>,
        parsed: Vec<Arc<ParsedIndex>>,
        now: i64,
        is_shared: bool,
    ) -> io::Result<JoinHandle<Vec<StoredIndex>>> {
        let mut costly: Vec<Found> = found.extract_if(.., |found| found.needs_reading()).collect();
        // Where the room runs out, the large and the expendable are left.
        let is_expendable = |name: &Name| {
            within(name, self.workspace())
                .is_some_and(|path| self.rules.is_expendable(path) && !self.is_git(name))
        };
        costly.sort_by_cached_key(|found| {
            std::cmp::Reverse((is_expendable(&found.name), found.size))
        });
        let (reader, writer) = (self.reader, &*self.writer);
        let read = |found: Found| {
            let (mut state, contents) = reader.read(&found).ok()?;
            let (mut index, mut failure) = (None, None);
            if let (State::File { id, size, .. }, Some(contents)) = (&mut state, contents) {
                match contents {
                    Ok(Contents::Index(bytes)) => index = Some(bytes),
                    contents => match contents
                        .and_then(|contents| writer.keep((*id, *size), contents, is_shared))
                    {
                        Ok(kept) => (*id, *size) = kept,
                        Err(error) => failure = Some(error),
                    },
                }
            }
            // Git can make a converted file again.
            let author =
                Author::User(found.tracked.filter(|_| found.is_converted).into_iter().collect());
            let entry = Entry {
                state,
                version: FileStamp::of(&found, now),
                author,
                readers: Readers::default(),
                edited_from: None,
            };
            Some(Reading { name: found.name, entry: entry.into(), index, failure })
        };
        let queue = Mutex::new(costly);
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let parts = on_each_core(|| std::iter::from_fn(next).filter_map(read).collect::<Vec<_>>());
        let mut readings: Vec<Reading> = parts.into_iter().flatten().collect();
        let indexes = readings.iter_mut().filter_map(|Reading { name, entry, index, .. }| {
            Some((name.clone(), entry.state.id()?, index.take()?))
        });
        let indexes = self.store_indexes(indexes.collect(), parsed, is_shared)?;
        let mut failures = Vec::new();
        let take = |Reading { name, entry, failure, .. }| {
            failures.extend(failure.map(|error| (name.clone(), entry.state.id(), error)));
            (name, entry)
        };
        let mut entries = Vec::with_capacity(found.len() + readings.len());
        entries.extend(found.into_iter().filter_map(read).chain(readings).map(take));
        self.entries = entries.into_iter().collect();
        failures.into_iter().for_each(|(name, id, error)| self.omit(&name, id, &error));
        Ok(indexes)
    }

    /// Packing a large index takes long, and the agent need not wait for it.
    fn store_indexes(
        &self,
        indexes: Vec<(Name, Id, Vec<u8>)>,
        parsed: Vec<Arc<ParsedIndex>>,
        is_shared: bool,
    ) -> io::Result<JoinHandle<Vec<StoredIndex>>> {
        let (writer, hash) = (Arc::clone(&self.writer), self.reader.hash);
        let store = move |(name, id, bytes): (Name, Id, Vec<u8>)| {
            // Git may have replaced it since the walk.
            let known = parsed.iter().find(|index| index.bytes == bytes).cloned();
            let index = known.or_else(|| ParsedIndex::new(bytes.clone(), hash));
            let version = (id, bytes.len() as u64);
            let failure = writer.keep(version, Contents::Index(bytes), is_shared).err();
            StoredIndex { name, id, index, failure }
        };
        thread::Builder::new()
            .name("index".into())
            .spawn(|| indexes.into_iter().map(store).collect())
    }

    /// Links these, or else copies them. Up to `held` are only opened, and returned.
    pub fn keep_objects(&mut self, mut names: Vec<Name>, held: usize) -> Vec<(Name, File)> {
        self.objects.extend(names.iter().cloned());
        // Packs are held first. A pack's index must not be in the store before it.
        names.sort_by_key(|name| (!name.ends_with(b".pack"), !name.ends_with(b".idx")));
        let mut opened = Vec::new();
        for name in names {
            if self.writer.link_object(&name) {
                continue;
            }
            let kept = File::open(as_path(&name)).and_then(|file| {
                self.writer.reserve(file.metadata()?.len())?;
                if opened.len() >= held {
                    return self.writer.copy_object(&name, file);
                }
                opened.push((name, file));
                Ok(())
            });
            if let Some(error) = kept.err().filter(|error| error.kind() != io::ErrorKind::NotFound)
            {
                self.omit_history(&error);
            }
        }
        opened
    }

    /// Copies the objects on a thread of its own, which drops `locks` as it ends.
    pub fn finish_checkpoint(
        &mut self,
        deferred: DeferredCopies,
        checkpoint: &Checkpoint,
        locks: [File; 2],
    ) -> io::Result<(JoinHandle<io::Result<()>>, Indexes)> {
        let DeferredCopies { mut manifest, indexes, objects, is_first } = deferred;
        let indexes = self.await_indexes(indexes);
        if is_first {
            let states = self.entries.iter().map(|(name, entry)| (name.as_slice(), &entry.state));
            let stored = |location: &Location| {
                indexes.of(location).filter(|(id, _)| !self.unkept.contains(id))
            };
            manifest.set_entries(states.collect(), stored);
            if let Err(error) = checkpoint.write_manifest(&manifest) {
                self.omissions.add(format!(
                    "the list of files, which `undo --all` needs: {}",
                    reason(&error)
                ));
            }
        }
        let writer = Arc::clone(&self.writer);
        let copying = thread::Builder::new().name("copy".into()).spawn(move || {
            let _locks = locks;
            objects.into_iter().try_for_each(|(name, file)| writer.copy_object(&name, file))
        });
        Ok((copying?, indexes))
    }

    fn await_indexes(&mut self, storing: JoinHandle<Vec<StoredIndex>>) -> Indexes {
        let mut parsed = HashMap::default();
        // Panics abort, so there is no failure to hear of.
        for StoredIndex { name, id, index, failure } in storing.join().unwrap_or_default() {
            failure.iter().for_each(|error| self.omit(&name, Some(id), error));
            parsed.extend(index.map(|index| (name, (id, index))));
        }
        Indexes(parsed)
    }
}
