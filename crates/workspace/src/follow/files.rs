//! The workspace as it was last seen, and whose work each file is.

use std::{collections::BTreeMap, io, sync::Arc};

use foldhash::HashSet;
use sensor_model::assignment::Limits;

use super::{
    omissions::{Omissions, reason},
    pending::Readers,
    watches::Watches,
};
use crate::{
    generated::Generated,
    git::{self, Location},
    scan::{FileStamp, Listing, Reader, Walker},
    state::{Id, Name, State, ancestors, shown, split, within},
    store::BlobWriter,
};

/// Of a file that is edited over and over.
const VERSION_LIMIT: usize = 256;

#[derive(Clone)]
pub enum Author {
    Session,
    /// With the earlier versions, which the session has edited into this one. The first is the user's own.
    User(Vec<Id>),
}

pub struct Entry {
    pub state: State,
    pub version: FileStamp,
    pub author: Author,
    pub readers: Readers,
    /// The session's last version before the user edited it.
    pub edited_from: Option<Id>,
}

impl Entry {
    pub fn is_users(&self) -> bool {
        matches!(self.author, Author::User(_))
    }

    /// It turns out to be made from these versions of the user's.
    pub fn inherit(&mut self, mut versions: Vec<Id>) {
        if let Author::User(earlier) = &mut self.author {
            versions.splice(..0, earlier.drain(..));
        }
        versions.retain(|id| self.state.id() != Some(*id));
        versions.dedup();
        if versions.len() > VERSION_LIMIT {
            versions.drain(1..=versions.len() - VERSION_LIMIT);
        }
        self.author = Author::User(versions);
    }
}

pub struct Files {
    /// Boxed, since building the map from a list would otherwise take memory for each one twice.
    pub entries: BTreeMap<Name, Box<Entry>>,
    /// The workspace first.
    pub roots: Vec<Name>,
    pub repositories: Vec<Location>,
    /// Generated folders, and the sensor's own files.
    pub skipped: HashSet<Name>,
    /// Git's loose objects and packs that have been met.
    pub objects: HashSet<Name>,
    /// The versions of which the store has no copy.
    pub unkept: HashSet<Id>,
    pub lacks_history: bool,
    pub omissions: Omissions,
    pub rules: Generated,
    pub watches: Watches,
    pub reader: Reader,
    pub writer: Arc<BlobWriter>,
    pub limits: Limits,
}

impl Files {
    pub fn workspace(&self) -> &[u8] {
        self.roots.first().map_or(&[], Vec::as_slice)
    }

    pub fn limit(&self) -> usize {
        self.limits.files as usize
    }

    pub fn is_git(&self, name: &[u8]) -> bool {
        git::own_folder(name, &self.repositories).is_some()
    }

    pub fn has_copy(&self, state: &State) -> bool {
        state.id().is_none_or(|id| !self.unkept.contains(&id))
    }

    pub fn covers(&self, name: &[u8]) -> bool {
        let Some(root) = self.roots.iter().find(|root| within(name, root).is_some()) else {
            return false;
        };
        let is_left_out = |above: &[u8]| {
            let is_generated = || {
                above != name
                    && self.rules.folders.has(split(above).1)
                    && !self.entries.contains_key(above)
            };
            self.skipped.contains(above) || (is_generated() && !self.is_git(above))
        };
        !ancestors(name).take_while(|above| above.len() > root.len()).any(is_left_out)
    }

    /// Where a look at the name must start: at the first folder on its way that is not known.
    pub fn first_unknown<'a>(&self, name: &'a [u8]) -> &'a [u8] {
        let is_anchored = |name: &&[u8]| {
            self.roots.iter().any(|root| root == name)
                || self.entries.get(split(name).0).is_some_and(|entry| entry.state.is_folder())
        };
        ancestors(name).find(is_anchored).unwrap_or(name)
    }

    /// Also watches each folder that it meets.
    pub fn list<'a>(&mut self, names: impl IntoIterator<Item = &'a [u8]>) -> Listing {
        let (entries, roots, watches) = (&self.entries, &self.roots, &self.watches);
        let walker = Walker {
            rules: &self.rules,
            hash: self.reader.hash,
            skipped: &self.skipped,
            is_known: &|name| entries.contains_key(name) || roots.iter().any(|root| root == name),
            repositories: &self.repositories,
            takes_new_objects: false,
            enter: &|folder| watches.add(folder),
            limit: self.limit(),
        };
        let listing = walker.walk(names);
        if self.skipped.len() < self.limit() {
            self.skipped.extend(listing.generated.iter().cloned());
        }
        for name in &listing.unreadable {
            if !self.entries.contains_key(name) {
                self.omit(name, None, &io::ErrorKind::PermissionDenied.into());
            }
        }
        if listing.is_cut {
            self.omissions.add_overflow();
        }
        if self.watches.is_partial() {
            self.omissions.add("some of your changes during the session, for want of inotify watches. Raise the sysctls under fs.inotify");
        }
        listing
    }

    pub fn omit(&mut self, name: &[u8], id: Option<Id>, error: &io::Error) {
        self.unkept.extend(id.filter(|_| self.unkept.len() < 2 * self.limit()));
        self.omissions.add_file(shown(name, self.workspace()), error);
    }

    pub fn omit_history(&mut self, error: &io::Error) {
        self.lacks_history = true;
        self.omissions.add(format!("some of the repository's history: {}", reason(error)));
    }
}
