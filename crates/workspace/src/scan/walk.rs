//! Listing the names that a checkpoint covers.

use std::{
    mem,
    sync::{
        Arc, Condvar, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use foldhash::HashSet;
use gix::hash::Kind;
use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{AtFlags, OFlag},
    libc::{S_IFDIR, S_IFLNK, S_IFMT, S_IFREG},
    sys::stat::{FileStat, Mode, fstatat, lstat},
};

use super::{DRAFT, on_each_core};
use crate::{
    generated::Generated,
    git::{self, Location, ParsedIndex, TrackedFiles, Worktree},
    state::{Id, Name, join, split, within},
};

/// A file, a folder or a symlink.
pub struct Found {
    pub name: Name,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    /// In nanoseconds since 1970.
    pub modified: i64,
    pub changed: i64,
    /// Its blob in the index.
    pub tracked: Option<Id>,
    /// Git would call it unchanged.
    pub is_clean: bool,
    /// It holds other bytes than its blob, since git has changed them on their way out.
    pub is_converted: bool,
}

impl Found {
    fn new(name: Name, status: &FileStat) -> Self {
        let nanoseconds =
            |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        Self {
            name,
            mode: status.st_mode,
            size: status.st_size.cast_unsigned(),
            inode: status.st_ino,
            modified: nanoseconds(status.st_mtime, status.st_mtime_nsec),
            changed: nanoseconds(status.st_ctime, status.st_ctime_nsec),
            tracked: None,
            is_clean: false,
            is_converted: false,
        }
    }

    pub fn at(name: &[u8]) -> nix::Result<Self> {
        lstat(name).map(|status| Self::new(name.to_vec(), &status))
    }

    pub fn needs_reading(&self) -> bool {
        self.kind() == S_IFREG && (!self.is_clean || self.is_converted)
    }

    pub fn kind(&self) -> u32 {
        self.mode & S_IFMT
    }
}

#[derive(Default)]
pub struct Listing {
    pub found: Vec<Found>,
    /// Git's loose objects and packs, which never change.
    pub objects: Vec<Name>,
    pub repositories: Vec<Location>,
    pub indexes: Vec<Arc<ParsedIndex>>,
    /// Folders that are left out, since tools have made them.
    pub generated: Vec<Name>,
    pub unreadable: Vec<Name>,
    /// There are more names than the limit.
    pub is_cut: bool,
}

impl Listing {
    pub fn append(&mut self, mut other: Self) {
        if self.found.len() < other.found.len() {
            // Moving the longer list would take new memory for both.
            mem::swap(&mut self.found, &mut other.found);
        }
        self.found.append(&mut other.found);
        self.objects.append(&mut other.objects);
        self.repositories.append(&mut other.repositories);
        self.indexes.append(&mut other.indexes);
        self.generated.append(&mut other.generated);
        self.unreadable.append(&mut other.unreadable);
        self.is_cut |= other.is_cut;
    }
}

#[derive(Clone)]
enum Area {
    /// With the repository whose index knows its files, where that has been read.
    Files(Option<Arc<Worktree>>),
    /// A repository's own folder.
    Git,
    Objects,
    /// The folder of a repository that is to be treated like any other files.
    Plain,
}

pub struct Walker<'a> {
    pub rules: &'a Generated,
    pub hash: Kind,
    /// These, and all beneath them, are passed over.
    pub skipped: &'a HashSet<Name>,
    /// Whether a name is covered already, and so stays covered.
    pub is_known: &'a (dyn Fn(&[u8]) -> bool + Sync),
    /// The repositories around the names at which the walk starts.
    pub repositories: &'a [Location],
    /// Whether a repository that is not known has its objects listed as files.
    pub takes_new_objects: bool,
    /// Hears of each folder before it is read.
    pub enter: &'a (dyn Fn(&[u8]) + Sync),
    pub limit: usize,
}

type Job = (Found, Area);

impl Walker<'_> {
    /// Lists these names, with all beneath them. It follows no symlink.
    pub fn walk<'n>(&self, names: impl IntoIterator<Item = &'n [u8]>) -> Listing {
        let (mut listing, mut jobs) = (Listing::default(), Vec::new());
        for name in names.into_iter().filter(|name| !self.skipped.contains(*name)) {
            let is_git =
                |location: &Location| location.git_dir == name || location.common_dir == name;
            let area =
                if self.repositories.iter().any(is_git) { Area::Git } else { Area::Files(None) };
            match lstat(name) {
                Ok(status) => {
                    self.take(name.to_vec(), &status, (&area, None), &mut listing, &mut jobs);
                }
                Err(Errno::ENOENT | Errno::ENOTDIR) => {}
                Err(_) => listing.unreadable.push(name.to_vec()),
            }
        }
        if jobs.is_empty() {
            return listing;
        }
        // The folders that wait, and how many are being read.
        let (queue, changed, count) = (Mutex::new((jobs, 0)), Condvar::new(), AtomicUsize::new(0));
        let parts = on_each_core(|| {
            let (mut part, mut guard) =
                (Listing::default(), queue.lock().unwrap_or_else(PoisonError::into_inner));
            loop {
                let Some(job) = guard.0.pop() else {
                    if guard.1 == 0 {
                        return part;
                    }
                    guard = changed.wait(guard).unwrap_or_else(PoisonError::into_inner);
                    continue;
                };
                guard.1 += 1;
                drop(guard);
                let (before, mut jobs) = (part.found.len(), Vec::new());
                if count.load(Relaxed) < self.limit {
                    self.read_folder(job, &mut part, &mut jobs);
                } else {
                    part.is_cut = true;
                }
                count.fetch_add(part.found.len() - before, Relaxed);
                guard = queue.lock().unwrap_or_else(PoisonError::into_inner);
                guard.0.extend(jobs.into_iter().rev());
                guard.1 -= 1;
                changed.notify_all();
            }
        });
        parts.into_iter().for_each(|part| listing.append(part));
        listing
    }

    fn read_folder(&self, (folder, mut area): Job, listing: &mut Listing, jobs: &mut Vec<Job>) {
        let name = folder.name.clone();
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mut opened = match Dir::open(name.as_slice(), flags, Mode::empty()) {
            Ok(opened) => opened,
            Err(Errno::ENOENT) => return,
            Err(_) => {
                listing.found.push(folder);
                return listing.unreadable.push(name);
            }
        };
        let is_loose = matches!(area, Area::Objects) && split(&name).1.len() == 2;
        if !is_loose {
            (self.enter)(&name);
        }
        let entries = opened.iter().map_while(Result::ok);
        let entries = entries.filter(|entry| !matches!(entry.file_name().to_bytes(), b"." | b".."));
        let names = entries.map(|entry| join(&name, entry.file_name().to_bytes()));
        let mut names: Vec<Name> = names.take(self.limit + 1).collect();
        let start = name.len() + 1;
        listing.is_cut |= names.len() > self.limit;
        // So that the whole listing is made of long sorted runs, which are quick to merge.
        names.sort_unstable_by(|one, other| one[start..].cmp(&other[start..]));
        let has = |wanted: &[u8]| names.iter().any(|name| name[start..] == *wanted);
        if let Area::Files(worktree) = &mut area {
            if has(git::FOLDER)
                && let Some(own) = Worktree::open(&name, self.hash)
            {
                listing.repositories.push(own.location.clone());
                listing.indexes.extend(own.index.clone());
                *worktree = Some(own.into());
            } else if self.rules.markers.iter().any(|marker| has(marker.as_bytes()))
                && !self.is_kept(&name, worktree)
            {
                return listing.generated.push(name);
            }
        }
        listing.found.extend((!is_loose).then_some(folder));
        let (is_git_dir, first) = (has(b"HEAD"), listing.found.len());
        let tracked = match &area {
            Area::Files(Some(worktree)) => worktree.tracked_in(&name),
            _ => None,
        };
        for inner in names {
            let component = &inner[start..];
            let area = match &area {
                Area::Git if is_git_dir && component == b"objects" => &Area::Objects,
                Area::Objects if git::is_object_file(split(&name).1, component) => {
                    listing.objects.push(inner);
                    continue;
                }
                area => area,
            };
            match fstatat(&opened, component, AtFlags::AT_SYMLINK_NOFOLLOW) {
                Ok(status) if !self.skipped.contains(&inner) => {
                    self.take(inner, &status, (area, tracked.as_ref()), listing, jobs);
                }
                Ok(_) | Err(Errno::ENOENT) => {}
                Err(_) => return listing.unreadable.push(name),
            }
        }
        if let Area::Files(Some(worktree)) = area
            && worktree.may_convert
        {
            let repository = worktree.repository.to_thread_local();
            for found in listing.found[first..].iter_mut().filter(|found| found.is_clean) {
                let header = found.tracked.and_then(|id| repository.find_header(id.0).ok());
                found.is_converted = header.is_none_or(|header| header.size() != found.size);
            }
        }
    }

    /// Whether a folder is covered, whatever it looks like.
    fn is_kept(&self, folder: &[u8], worktree: &Option<Arc<Worktree>>) -> bool {
        (self.is_known)(folder)
            || worktree.as_ref().is_some_and(|worktree| worktree.tracks_beneath(folder))
    }

    fn is_generated(&self, folder: &[u8], worktree: &Option<Arc<Worktree>>) -> bool {
        let is_ignored = || {
            let around = self
                .repositories
                .iter()
                .filter(|location| within(folder, &location.worktree).is_some());
            let nearest = around.max_by_key(|location| location.worktree.len());
            let location = worktree.as_ref().map(|worktree| &worktree.location).or(nearest);
            location.is_some_and(|location| git::is_ignored(folder, location))
        };
        let component = split(folder).1;
        let may_be_output =
            self.rules.output_folders.has(component) || self.rules.ignored_folders.has(component);
        (self.rules.folders.has(component) || (may_be_output && is_ignored()))
            && !self.is_kept(folder, worktree)
    }

    fn take(
        &self,
        name: Name,
        status: &FileStat,
        (area, tracked): (&Area, Option<&TrackedFiles>),
        listing: &mut Listing,
        jobs: &mut Vec<Job>,
    ) {
        let mut found = Found::new(name, status);
        let component = split(&found.name).1;
        let is_covered = match (found.kind(), area) {
            (S_IFDIR, Area::Files(_)) if component == git::FOLDER => {
                let is_plain = self.takes_new_objects && !(self.is_known)(&found.name);
                return jobs.push((found, if is_plain { Area::Plain } else { Area::Git }));
            }
            (S_IFDIR, Area::Files(worktree)) if self.is_generated(&found.name, worktree) => {
                return listing.generated.push(found.name);
            }
            (S_IFDIR, _) => return jobs.push((found, area.clone())),
            (S_IFREG, Area::Files(_)) => {
                let tracked = tracked.and_then(|tracked| tracked.find(component, status));
                (found.tracked, found.is_clean) =
                    (tracked.map(|(id, _)| id), tracked.is_some_and(|(_, is_clean)| is_clean));
                tracked.is_some()
                    || !self.rules.files.has(component)
                    || (self.is_known)(&found.name)
            }
            // A lock that came back would stop git.
            (S_IFREG, Area::Git) => !component.ends_with(b".lock"),
            // Git regenerates the other files in `objects/`.
            (S_IFREG, Area::Objects) => {
                component == b"alternates" || component.ends_with(b".promisor")
            }
            (kind, _) => matches!(kind, S_IFREG | S_IFLNK),
        };
        if is_covered && component != DRAFT.as_bytes() {
            listing.found.push(found);
        }
    }
}
