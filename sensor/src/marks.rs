//! What is known about files by their identity, in bounded space.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    mem,
};

use foldhash::HashMap;

use crate::event::FileId;

/// How many files one table holds, in memory and in the store.
pub const FILE_LIMIT: usize = 20_000;

pub trait Mark {
    /// A full table forgets the lowest ranks first.
    fn rank(&self) -> i64;
}

/// Puts everything strong above everything weak, and the recent above the old.
pub fn rank(strong: bool, time: crate::time::Time) -> i64 {
    (time.0 >> 2) + if strong { 1 << 62 } else { 0 }
}

/// The session that has made a mark. The default stands for all that came from the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner(u64);

impl Owner {
    pub fn of(session_id: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        session_id.hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Debug)]
pub struct FileMarks<V> {
    /// Whose the next marks are.
    pub writer: Owner,
    entries: HashMap<FileId, (V, Owner)>,
    /// Changed since the store last heard.
    unsaved: BTreeSet<FileId>,
    /// Added or removed since the kernel last heard.
    unannounced: Vec<FileId>,
}

impl<V> Default for FileMarks<V> {
    fn default() -> Self {
        Self {
            writer: Owner::default(),
            entries: HashMap::default(),
            unsaved: BTreeSet::new(),
            unannounced: Vec::new(),
        }
    }
}

impl<V: Mark> FileMarks<V> {
    pub fn get(&self, file: FileId) -> Option<&V> {
        self.entries.get(&file).map(|it| &it.0)
    }

    pub fn insert(&mut self, file: FileId, mark: V) {
        self.unsaved.insert(file);
        self.put(file, mark, self.writer);
    }

    pub fn remove(&mut self, file: FileId) {
        if self.entries.remove(&file).is_some() {
            self.unannounced.push(file);
            if self.unsaved.len() < 2 * FILE_LIMIT {
                self.unsaved.insert(file);
            }
        }
    }

    /// Forgets the files that have no generation, whose numbers others may have taken by now.
    pub fn forget_reusable(&mut self) {
        let reusable = self.entries.extract_if(|file, _| file.generation == 0);
        self.unannounced.extend(reusable.map(|(file, _)| file));
        self.unsaved.retain(|file| file.generation != 0);
    }

    /// Takes in a stored mark, unless this session has newer knowledge of the file.
    pub fn load(&mut self, file: FileId, mark: V) {
        if !self.unsaved.contains(&file) {
            self.put(file, mark, Owner::default());
        }
    }

    /// A file stays its first owner's, so that no session takes another's with it as it floods.
    fn put(&mut self, file: FileId, mark: V, owner: Owner) {
        let owner = self.entries.get(&file).map_or(owner, |it| it.1);
        if self.entries.insert(file, (mark, owner)).is_none() {
            self.unannounced.push(file);
        }
        if self.entries.len() > FILE_LIMIT {
            self.forget_some();
        }
    }

    /// A session with over a quarter of the table pays alone.
    fn forget_some(&mut self) {
        let mut counts = BTreeMap::<Owner, usize>::new();
        self.entries.values().for_each(|it| *counts.entry(it.1).or_default() += 1);
        counts.remove(&Owner::default());
        let flooder = counts.into_iter().max_by_key(|it| it.1).filter(|it| it.1 > FILE_LIMIT / 4);
        let exposed =
            self.entries.iter().filter(|(_, it)| flooder.is_none_or(|(owner, _)| it.1 == owner));
        let mut ranked: Vec<_> = exposed.map(|(file, it)| (it.0.rank(), *file)).collect();
        ranked.sort_unstable();
        for (_, file) in ranked.into_iter().take(FILE_LIMIT / 8) {
            self.unsaved.remove(&file);
            // The store must forget these too, or it would drop others for them.
            self.remove(file);
        }
    }

    /// Each changed file with its mark, or none where the mark is gone.
    pub fn unsaved(&self) -> impl Iterator<Item = (FileId, Option<&V>)> {
        self.unsaved.iter().map(|file| (*file, self.get(*file)))
    }

    pub fn set_saved(&mut self) {
        self.unsaved.clear();
    }

    pub fn take_unannounced(&mut self) -> Vec<FileId> {
        mem::take(&mut self.unannounced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::Time;

    impl Mark for (bool, i64) {
        fn rank(&self) -> i64 {
            rank(self.0, Time(self.1))
        }
    }

    #[test]
    fn a_flood_of_weak_marks_does_not_push_out_a_strong_one() {
        let file = |inode| FileId { device: 1, inode, generation: 1 };
        let mut marks = FileMarks::default();
        marks.insert(file(0), (true, 0));
        (1..3 * FILE_LIMIT as u64).for_each(|inode| marks.insert(file(inode), (false, i64::MAX)));
        assert!(marks.get(file(0)).is_some());
        assert!(marks.entries.len() <= FILE_LIMIT && marks.unsaved.len() <= 3 * FILE_LIMIT);
    }

    #[test]
    fn one_sessions_flood_of_strong_marks_pushes_out_none_of_anothers() {
        let file = |inode| FileId { device: 1, inode, generation: 1 };
        let mut marks = FileMarks::default();
        marks.load(file(0), (false, 0));
        marks.writer = Owner::of("quiet");
        marks.insert(file(1), (false, 0));
        marks.writer = Owner::of("loud");
        (2..3 * FILE_LIMIT as u64).for_each(|inode| marks.insert(file(inode), (true, 9)));
        assert!(marks.get(file(0)).is_some() && marks.get(file(1)).is_some());
        assert!(marks.entries.len() <= FILE_LIMIT);
    }
}
