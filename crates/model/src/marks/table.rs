//! A table of marks by file, in bounded space.
//!
//! A session's first marks lie in the main room, and its further ones in the surplus, with those that
//! the main room has lost. Only the surplus forgets, and there a flood pays for itself.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    mem,
};

use foldhash::HashMap;

use crate::event::FileId;

/// How many files one table holds, in memory and in the store.
pub const FILE_LIMIT: usize = 32_000;
/// The surplus has the rest, and whatever the main room leaves empty.
const MAIN_LIMIT: usize = 20_000;
/// How many marks one session can have in the main room.
const MAIN_SHARE: usize = 512;
/// With more than so many in the surplus, a session pays for a full table alone.
const SURPLUS_SHARE: usize = (FILE_LIMIT - MAIN_LIMIT) / 4;
const BATCH: usize = 256;

/// A file with its mark and that mark's worth, or with none where the mark is gone.
pub type MarkRow<V> = (FileId, Option<(V, i64)>);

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Room {
    Main,
    Surplus,
}

#[derive(Debug)]
pub struct MarkEntry<V> {
    pub mark: V,
    owner: Owner,
    room: Room,
}

impl<V: Mark> MarkEntry<V> {
    /// Its rank as it is stored. That of the surplus is negative, so the store drops it first too.
    pub fn worth(&self) -> i64 {
        self.mark.rank().max(0) + if self.room == Room::Main { 0 } else { i64::MIN }
    }
}

#[derive(Debug, Default)]
struct Holdings {
    total: usize,
    by_owner: BTreeMap<Owner, usize>,
}

impl Holdings {
    fn of(&self, owner: Owner) -> usize {
        self.by_owner.get(&owner).copied().unwrap_or(0)
    }

    fn add(&mut self, owner: Owner) {
        self.total += 1;
        *self.by_owner.entry(owner).or_default() += 1;
    }

    fn subtract(&mut self, owner: Owner) {
        self.total -= 1;
        match self.of(owner) {
            0 | 1 => self.by_owner.remove(&owner),
            count => self.by_owner.insert(owner, count - 1),
        };
    }
}

#[derive(Debug)]
pub struct FileMarks<V> {
    /// Whose the next marks are.
    pub writer: Owner,
    entries: HashMap<FileId, MarkEntry<V>>,
    main: Holdings,
    /// Changed since they were last stored, each with the batch that is on its way there, if any.
    unsaved: BTreeMap<FileId, Option<u64>>,
    /// Added or removed since the kernel last heard.
    unannounced: Vec<FileId>,
}

impl<V> Default for FileMarks<V> {
    fn default() -> Self {
        Self {
            writer: Owner::default(),
            entries: HashMap::default(),
            main: Holdings::default(),
            unsaved: BTreeMap::new(),
            unannounced: Vec::new(),
        }
    }
}

impl<V: Mark> FileMarks<V> {
    pub fn get(&self, file: FileId) -> Option<&V> {
        self.entries.get(&file).map(|entry| &entry.mark)
    }

    pub fn insert(&mut self, file: FileId, mark: V) {
        self.unsaved.insert(file, None);
        let owner = self.writer;
        let room = if self.main.of(owner) < MAIN_SHARE { Room::Main } else { Room::Surplus };
        self.put(file, MarkEntry { mark, owner, room });
    }

    pub fn remove(&mut self, file: FileId) {
        if self.take_out(file) && self.unsaved.len() < 2 * FILE_LIMIT {
            self.unsaved.insert(file, None);
        }
    }

    /// Returns whether it had a mark.
    fn take_out(&mut self, file: FileId) -> bool {
        let Some(entry) = self.entries.remove(&file) else { return false };
        if entry.room == Room::Main {
            self.main.subtract(entry.owner);
        }
        self.unannounced.push(file);
        true
    }

    /// Forgets the files that have no generation, whose numbers others may have taken by now.
    pub fn forget_reusable(&mut self) {
        let reusable = self.entries.keys().copied().filter(|file| file.generation == 0);
        for file in reusable.collect::<Vec<_>>() {
            self.take_out(file);
        }
        self.unsaved.retain(|file, _| file.generation != 0);
    }

    /// Takes in a stored mark, unless this session has newer knowledge of the file.
    pub(super) fn load(&mut self, (file, stored): MarkRow<V>) {
        if let Some((mark, worth)) = stored.filter(|_| !self.unsaved.contains_key(&file)) {
            let room = if worth < 0 { Room::Surplus } else { Room::Main };
            self.put(file, MarkEntry { mark, owner: Owner::default(), room });
        }
    }

    /// A file stays its first owner's, so that no session takes another's with it as it floods.
    /// Only the surplus changes hands, for a safer place.
    fn put(&mut self, file: FileId, entry: MarkEntry<V>) {
        match self.entries.get_mut(&file) {
            Some(known) if known.room == Room::Main || entry.room == Room::Surplus => {
                known.mark = entry.mark;
                return;
            }
            Some(_) => {}
            None => self.unannounced.push(file),
        }
        if entry.room == Room::Main {
            self.main.add(entry.owner);
        }
        self.entries.insert(file, entry);
        if self.main.total > MAIN_LIMIT {
            self.lowest(|entry| entry.room == Room::Main)
                .into_iter()
                .for_each(|file| self.demote(file));
        }
        if self.entries.len() > FILE_LIMIT {
            let flooder = self.flooder();
            let is_exposed = |entry: &MarkEntry<V>| {
                entry.room == Room::Surplus && flooder.is_none_or(|owner| entry.owner == owner)
            };
            for file in self.lowest(is_exposed) {
                self.unsaved.remove(&file);
                // The store must forget these too, or it would drop others for them.
                self.remove(file);
            }
        }
    }

    fn demote(&mut self, file: FileId) {
        if let Some(entry) = self.entries.get_mut(&file) {
            entry.room = Room::Surplus;
            self.main.subtract(entry.owner);
            self.unsaved.insert(file, None);
        }
    }

    /// A session with over its share of the surplus: the writer, or else the one with the most.
    fn flooder(&self) -> Option<Owner> {
        let mut surplus = Holdings::default();
        let entries = self.entries.values().filter(|entry| entry.room == Room::Surplus);
        entries.for_each(|entry| surplus.add(entry.owner));
        surplus.by_owner.remove(&Owner::default());
        let large = surplus.by_owner.into_iter().filter(|holding| holding.1 > SURPLUS_SHARE);
        large.max_by_key(|holding| (holding.0 == self.writer, holding.1)).map(|holding| holding.0)
    }

    fn lowest(&self, is_exposed: impl Fn(&MarkEntry<V>) -> bool) -> Vec<FileId> {
        let exposed = self.entries.iter().filter(|(_, entry)| is_exposed(entry));
        let mut ranked: Vec<_> = exposed.map(|(file, entry)| (entry.mark.rank(), *file)).collect();
        if ranked.len() > BATCH {
            ranked.select_nth_unstable(BATCH);
        }
        ranked.into_iter().take(BATCH).map(|ranked| ranked.1).collect()
    }

    /// The changes that are in no batch yet.
    pub(super) fn take_batch(&mut self, batch: u64) -> Vec<MarkRow<V>>
    where
        V: Clone,
    {
        let new = self.unsaved.iter_mut().filter(|(_, earlier)| earlier.is_none());
        let row = |(file, own): (&FileId, &mut Option<u64>)| {
            *own = Some(batch);
            (*file, self.entries.get(file).map(|entry| (entry.mark.clone(), entry.worth())))
        };
        new.map(row).collect()
    }

    /// What was not stored goes into the next batch.
    pub(super) fn settle_batch(&mut self, batch: u64, is_stored: bool) {
        self.unsaved.retain(|_, own| own.take_if(|own| *own == batch).is_none() || !is_stored);
    }

    pub fn take_unannounced(&mut self) -> Vec<FileId> {
        mem::take(&mut self.unannounced)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;
    use crate::time::Time;

    impl Mark for (bool, i64) {
        fn rank(&self) -> i64 {
            rank(self.0, Time(self.1))
        }
    }

    type Table = FileMarks<(bool, i64)>;

    const FLOOD: usize = 3 * FILE_LIMIT;

    fn file(inode: usize) -> FileId {
        FileId { device: 1, inode: inode as u64, generation: 1 }
    }

    /// The higher an inode's number, the later its mark.
    fn mark(table: &mut Table, session: &str, inodes: Range<usize>, is_strong: bool) {
        table.writer = Owner::of(session);
        inodes.for_each(|inode| table.insert(file(inode), (is_strong, inode as i64 * 4)));
        assert!(table.entries.len() <= FILE_LIMIT && table.unsaved.len() <= 3 * FILE_LIMIT);
        let main = table.entries.values().filter(|entry| entry.room == Room::Main);
        assert_eq!(table.main.total, main.count());
    }

    fn missing(table: &Table, inodes: Range<usize>) -> Vec<usize> {
        inodes.filter(|inode| table.get(file(*inode)).is_none()).collect()
    }

    /// Weak marks, a hundred from each session.
    fn filled(count: usize) -> Table {
        let mut table = Table::default();
        for first in (0..count).step_by(100) {
            mark(&mut table, &first.to_string(), first..first + 100, false);
        }
        table
    }

    #[test]
    fn a_flood_of_weak_marks_does_not_push_out_a_strong_one() {
        let mut table = Table::default();
        mark(&mut table, "loud", 0..1000, false);
        mark(&mut table, "loud", 1000..1001, true);
        mark(&mut table, "loud", 1001..FLOOD, false);
        assert!(table.get(file(1000)).is_some() && table.get(file(999)).is_none());
    }

    #[test]
    fn a_flood_of_strong_marks_pushes_out_none_of_the_other_sessions() {
        let mut table = filled(17_000);
        mark(&mut table, "busy", 17_000..20_000, false);
        mark(&mut table, "loud", 20_000..FLOOD, true);
        assert_eq!(missing(&table, 0..20_000), [0; 0]);
        assert_eq!(missing(&table, FLOOD - 9000..FLOOD), [0; 0]);
    }

    #[test]
    fn nothing_is_forgotten_while_there_is_room() {
        assert_eq!(missing(&filled(FILE_LIMIT), 0..FILE_LIMIT), [0; 0]);
    }

    #[test]
    fn at_a_full_table_a_flood_displaces_an_eighth_at_most() {
        let mut build_alone = Table::default();
        mark(&mut build_alone, "build", 0..FILE_LIMIT, false);
        let mut beside_a_build = filled(19_000);
        mark(&mut beside_a_build, "build", 19_000..FILE_LIMIT, true);
        for (mut table, is_strong) in
            [(filled(FILE_LIMIT), true), (beside_a_build, false), (build_alone, true)]
        {
            mark(&mut table, "loud", FILE_LIMIT..FLOOD, is_strong);
            let lost = missing(&table, 0..FILE_LIMIT).len();
            assert!((3000..=FILE_LIMIT / 8).contains(&lost), "{lost}");
        }
    }

    #[test]
    fn a_flood_that_was_stored_pushes_out_nothing_once_it_is_loaded() {
        let (mut earlier, mut table) = (filled(19_000), Table::default());
        mark(&mut earlier, "loud", 19_000..FLOOD, true);
        for (file, entry) in &earlier.entries {
            table.load((*file, Some((entry.mark, entry.worth()))));
        }
        mark(&mut table, "loud", FLOOD..FLOOD + 400, true);
        assert_eq!(missing(&table, 0..19_000), [0; 0]);
    }

    #[test]
    fn a_flooder_that_was_first_at_a_file_does_not_take_anothers_mark_on_it_along() {
        let mut table = Table::default();
        mark(&mut table, "quiet", 0..1, false);
        mark(&mut table, "loud", 0..1000, false);
        mark(&mut table, "quiet", 999..1000, false);
        mark(&mut table, "loud", 999..FLOOD, true);
        assert!(table.get(file(0)).is_some() && table.get(file(999)).is_some());
        assert!(table.get(file(998)).is_none());
    }

    #[test]
    fn a_share_that_is_given_back_can_be_used_again() {
        let mut table = Table::default();
        mark(&mut table, "long", 0..MAIN_SHARE, false);
        (0..MAIN_SHARE).for_each(|inode| table.remove(file(inode)));
        assert!(table.main.by_owner.is_empty());
        mark(&mut table, "long", 1000..1001, false);
        mark(&mut table, "long", 1001..FLOOD, true);
        assert!(table.get(file(1000)).is_some());
    }
}
