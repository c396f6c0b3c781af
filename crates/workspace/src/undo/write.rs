//! Carrying a plan out. No symlink is followed, and a file gets its name only once it is whole.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File, Permissions},
    io::{self, Read},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::PermissionsExt,
    },
};

use nix::{
    errno::Errno,
    fcntl::{self, AtFlags, OFlag},
    libc::S_IFREG,
    sys::stat::{self, Mode},
    unistd::{self, Gid, Uid, UnlinkatFlags},
};

use super::plan::{Plan, Step};
use crate::{
    scan::{Contents, DRAFT, FileStamp, Found},
    state::{Id, Name, State, split},
    store::BlobReader,
};

const OBJECT_MODE: u32 = 0o444;
const OWNERS_RIGHTS: u32 = 0o700;
const REACH: OFlag = OFlag::O_PATH.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

pub struct Writer {
    /// For what root writes in another user's workspace.
    owner: Option<(Uid, Gid)>,
    /// The modes that folders get at the end. Until then each is open to its owner.
    folder_modes: BTreeMap<Name, u32>,
    /// For each name of the plan, the file that has been kept, if any. No other is overwritten.
    pub kept: HashMap<Name, Option<Found>>,
}

/// Works on a descriptor that gives no access.
fn set_mode(file: &OwnedFd, mode: u32) -> io::Result<()> {
    fs::set_permissions(format!("/proc/self/fd/{}", file.as_raw_fd()), Permissions::from_mode(mode))
}

fn reach_folder(name: &[u8]) -> io::Result<OwnedFd> {
    let flags = REACH | OFlag::O_DIRECTORY;
    let mut components = name.split(|byte| *byte == b'/').filter(|component| !component.is_empty());
    let root = fcntl::open("/", flags, Mode::empty())?;
    Ok(components.try_fold(root, |folder, component| {
        fcntl::openat(folder, component, flags, Mode::empty())
    })?)
}

impl Writer {
    pub fn new((uid, gid): (u32, u32)) -> Self {
        let owner = (unistd::geteuid().is_root() && uid != 0)
            .then(|| (Uid::from_raw(uid), Gid::from_raw(gid)));
        Self { owner, folder_modes: BTreeMap::new(), kept: HashMap::new() }
    }

    /// The folder that holds the name, ready to be changed.
    fn parent(&mut self, name: &[u8]) -> io::Result<OwnedFd> {
        let name = split(name).0;
        let folder = reach_folder(name)?;
        let mode = stat::fstat(&folder)?.st_mode & 0o7777;
        if mode & OWNERS_RIGHTS != OWNERS_RIGHTS && set_mode(&folder, mode | OWNERS_RIGHTS).is_ok()
        {
            self.folder_modes.entry(name.to_vec()).or_insert(mode);
        }
        Ok(folder)
    }

    /// Fails where someone has saved a file under that name since it was kept.
    fn check_unchanged(&self, name: &[u8]) -> io::Result<()> {
        let now = Found::at(name).ok().filter(|found| found.kind() == S_IFREG);
        let Some((kept, now)) = self.kept.get(name).zip(now) else { return Ok(()) };
        match kept.as_ref().is_some_and(|kept| FileStamp::of(kept, 0).may_be_current(&now)) {
            true => Ok(()),
            false => Err(io::Error::other("it has just been changed. Run this again")),
        }
    }

    pub fn set_file_mode(&mut self, name: &[u8], mode: u32) -> io::Result<()> {
        set_mode(&fcntl::openat(self.parent(name)?, split(name).1, REACH, Mode::empty())?, mode)
    }

    /// Returns what has failed. It goes on with the rest.
    pub fn carry_out(
        &mut self,
        plan: &Plan,
        open_blobs: impl Fn() -> BlobReader,
    ) -> Vec<(Name, io::Error)> {
        let mut failures = Vec::new();
        let mut note = |name: &Name, result: io::Result<()>| {
            failures.extend(result.err().map(|error| (name.clone(), error)));
        };
        for (name, step) in plan.steps.iter().rev() {
            note(name, self.clear(name, step));
        }
        for (name, step) in &plan.steps {
            if let Some(State::Folder { mode }) = step.wanted {
                note(name, self.make_folder(name, step, mode));
            }
        }
        let blobs = open_blobs();
        for name in &plan.objects {
            note(
                name,
                blobs
                    .object_file(name)
                    .and_then(|file| self.put_file(name, OBJECT_MODE, file, None)),
            );
        }
        // Repositories first, since one may borrow objects that the files are made from.
        for is_history in [true, false] {
            let blobs = open_blobs();
            for (name, step) in plan.steps.iter().filter(|(_, step)| step.is_history == is_history)
            {
                note(name, self.put(name, step, &blobs));
            }
        }
        for (name, mode) in std::mem::take(&mut self.folder_modes).into_iter().rev() {
            if plan
                .steps
                .get(&name)
                .is_none_or(|step| step.wanted.as_ref().is_some_and(State::is_folder))
            {
                note(&name, reach_folder(&name).and_then(|folder| set_mode(&folder, mode)));
            }
        }
        failures
    }

    /// Removes what cannot be replaced in one step.
    fn clear(&mut self, name: &[u8], Step { current, wanted, .. }: &Step) -> io::Result<()> {
        let is_folder = |state: &Option<State>| state.as_ref().map(State::is_folder);
        let flag = match is_folder(current) {
            kind if kind.is_none() || kind == is_folder(wanted) => return Ok(()),
            Some(true) => UnlinkatFlags::RemoveDir,
            _ => UnlinkatFlags::NoRemoveDir,
        };
        let parent = self.parent(name)?;
        self.check_unchanged(name)?;
        match unistd::unlinkat(parent, split(name).1, flag) {
            // It holds something generated, which is left alone.
            Err(Errno::ENOTEMPTY) if wanted.is_none() => Ok(()),
            Err(Errno::ENOENT) => Ok(()),
            result => Ok(result?),
        }
    }

    fn make_folder(&mut self, name: &Name, step: &Step, mode: u32) -> io::Result<()> {
        if !step.current.as_ref().is_some_and(State::is_folder) {
            let parent = self.parent(name)?;
            stat::mkdirat(&parent, split(name).1, Mode::from_bits_truncate(OWNERS_RIGHTS))?;
            self.set_owner(&parent, split(name).1)?;
        }
        self.folder_modes.insert(name.clone(), mode);
        set_mode(&reach_folder(name)?, mode | OWNERS_RIGHTS)
    }

    fn put(&mut self, name: &[u8], step: &Step, blobs: &BlobReader) -> io::Result<()> {
        match (&step.wanted, &step.bytes) {
            (Some(State::File { mode, .. }), Some(bytes)) => {
                self.put_file(name, *mode, bytes.as_slice(), None)
            }
            (Some(State::File { mode, id, .. }), None)
                if step.current.as_ref().and_then(State::id) == Some(*id) =>
            {
                self.set_file_mode(name, *mode)
            }
            (Some(State::File { mode, id, .. }), None) => {
                self.put_file(name, *mode, blobs.stream(*id)?, Some(*id))
            }
            (Some(State::Link { target }), _) => self
                .replace(name, |folder| Ok(unistd::symlinkat(target.as_slice(), folder, DRAFT)?)),
            _ => Ok(()),
        }
    }

    /// With an id, only contents that have it are put there.
    fn put_file(
        &mut self,
        name: &[u8],
        mode: u32,
        mut contents: impl Read,
        id: Option<Id>,
    ) -> io::Result<()> {
        self.replace(name, |folder| {
            let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let mut file =
                File::from(fcntl::openat(folder, DRAFT, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
            io::copy(&mut contents, &mut file)?;
            file.set_permissions(Permissions::from_mode(mode))?;
            match id {
                Some(id) if Contents::File(file).identify(id.0.kind())?.0 != id => {
                    Err(io::Error::other("the checkpoint's copy is damaged"))
                }
                _ => Ok(()),
            }
        })
    }

    fn replace(
        &mut self,
        name: &[u8],
        make: impl FnOnce(&OwnedFd) -> io::Result<()>,
    ) -> io::Result<()> {
        let folder = self.parent(name)?;
        // An undo that was killed may have left one.
        let discard = || _ = unistd::unlinkat(&folder, DRAFT, UnlinkatFlags::NoRemoveDir);
        discard();
        let made = make(&folder).and_then(|()| self.set_owner(&folder, DRAFT.as_bytes()));
        made.and_then(|()| self.check_unchanged(name))
            .and_then(|()| Ok(fcntl::renameat(&folder, DRAFT, &folder, split(name).1)?))
            .inspect_err(|_| discard())
    }

    fn set_owner(&self, folder: &OwnedFd, component: &[u8]) -> io::Result<()> {
        let Some((uid, gid)) = self.owner else { return Ok(()) };
        Ok(unistd::fchownat(folder, component, Some(uid), Some(gid), AtFlags::AT_SYMLINK_NOFOLLOW)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::name_of;

    #[test]
    fn a_file_that_is_saved_after_it_was_kept_is_not_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join("draft");
        let (name, mut writer) = (name_of(&path), Writer::new((0, 0)));
        for saved in ["new", "changed"] {
            writer.kept.insert(name.clone(), Found::at(&name).ok());
            fs::write(&path, saved).unwrap();
            writer.put_file(&name, 0o600, b"restored".as_slice(), None).unwrap_err();
            assert_eq!(fs::read_to_string(&path).unwrap(), saved);
        }
        writer.kept.insert(name.clone(), Found::at(&name).ok());
        writer.put_file(&name, 0o600, b"restored".as_slice(), None).unwrap();
    }
}
