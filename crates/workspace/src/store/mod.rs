//! Where checkpoints lie. Each user has a folder of their own, beneath one that only root can enter.
//! A process gets there as root, takes that user's rights, and then names everything from there:
//!
//! | Name | Holds |
//! |---|---|
//! | `blobs/` | Files as sessions have found them, each under its id |
//! | `objects-sha1/`, `objects-sha256/` | Git's objects, as git lays them out |
//! | `sessions/ID/` | One checkpoint's records, and in `blobs/` the later versions of files |
//! | `last-pruned` | Nothing. Its modification time says when old checkpoints were last looked for. |

mod blob_reader;
mod blob_writer;
mod prune;
mod records;

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Read},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use caps::Capability;
use nix::{
    libc::{O_NOFOLLOW, O_NONBLOCK},
    sys::stat::{Mode, umask},
    unistd::{self, Uid, User},
};
use sensor_host::rights::{self, Identity};
use sensor_model::workspace::CHECKPOINT_FOLDER;

pub use self::records::Header;
pub(crate) use self::{
    blob_reader::BlobReader,
    blob_writer::BlobWriter,
    prune::prune,
    records::{Change, Journal, Loss, Manifest, Merge},
};

/// Of the layout and of all records. It names the folder.
const VERSION: &str = "v1";
const SESSIONS: &str = "sessions";
const BLOBS: &str = "blobs";
const HEADER: &str = "header.json";
const HEADER_LIMIT: u64 = 1 << 16;
/// With these, a session of root's works on anyone's files.
const ROOTS_RIGHTS: [Capability; 4] = [
    Capability::CAP_DAC_OVERRIDE,
    Capability::CAP_DAC_READ_SEARCH,
    Capability::CAP_FOWNER,
    Capability::CAP_CHOWN,
];

fn users_folder() -> PathBuf {
    Path::new(CHECKPOINT_FOLDER).join(VERSION)
}

fn make_folder(folder: impl AsRef<Path>) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Takes that user's rights for good, and changes to their folder. No other thread may be running.
pub fn enter(uid: u32) -> anyhow::Result<()> {
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    // The service is not root, but may act as root.
    unistd::setfsuid(Uid::from_raw(0));
    let open = || {
        make_folder(users_folder())?;
        ensure!(fs::metadata(CHECKPOINT_FOLDER)?.uid() == 0, "it does not belong to root");
        fs::set_permissions(CHECKPOINT_FOLDER, Permissions::from_mode(0o700))?;
        // Each user makes their own folder here, which takes no capability.
        fs::set_permissions(users_folder(), Permissions::from_mode(0o1733))?;
        Ok(std::env::set_current_dir(users_folder())?)
    };
    open().with_context(|| format!("cannot use {CHECKPOINT_FOLDER}"))?;
    unistd::setfsuid(unistd::geteuid());
    let gid = User::from_uid(Uid::from_raw(uid))?.map_or(uid, |user| user.gid.as_raw());
    rights::act_as(Identity { uid, gid })?;
    rights::keep_capabilities(if uid == 0 { &ROOTS_RIGHTS } else { &[] })?;
    let own = uid.to_string();
    make_folder(&own).with_context(|| format!("cannot write to {CHECKPOINT_FOLDER}"))?;
    let status = fs::symlink_metadata(&own)?;
    ensure!(
        status.is_dir() && status.uid() == uid,
        "{}/{own} belongs to another user. Remove it",
        users_folder().display()
    );
    Ok(std::env::set_current_dir(own)?)
}

/// Every user's checkpoints, each with its user, the oldest first. It needs root.
pub fn list() -> io::Result<Vec<(u32, Header)>> {
    let users = match fs::read_dir(users_folder()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        users => users?,
    };
    let mut all = Vec::new();
    for user in users.flatten() {
        if let Some(uid) = user.file_name().to_str().and_then(|name| name.parse().ok()) {
            all.extend(headers_in(&user.path()).into_iter().map(|header| (uid, header)));
        }
    }
    all.sort_by_key(|(_, header)| header.started_at);
    Ok(all)
}

/// Those of the user whose folder this process has entered.
pub(crate) fn own_headers() -> Vec<Header> {
    headers_in(Path::new("."))
}

fn headers_in(store: &Path) -> Vec<Header> {
    let read = |session: fs::DirEntry| {
        let file = File::options()
            .read(true)
            .custom_flags(O_NOFOLLOW | O_NONBLOCK)
            .open(session.path().join(HEADER))
            .ok()?;
        let header: Header =
            serde_json::from_reader(io::BufReader::new(file.take(HEADER_LIMIT))).ok()?;
        (session.file_name() == *header.id).then_some(header)
    };
    fs::read_dir(store.join(SESSIONS)).into_iter().flatten().flatten().filter_map(read).collect()
}

/// While this is held, nothing that checkpoints share is pruned.
pub(crate) fn lock_shared() -> io::Result<File> {
    let store = File::open(".")?;
    store.lock_shared().map(|()| store)
}

/// One session's checkpoint, or what one `undo` has overwritten. It is not pruned while this exists.
pub struct Checkpoint {
    pub header: Header,
    folder: PathBuf,
    _lock: File,
}

impl Checkpoint {
    pub fn open(header: Header) -> io::Result<Self> {
        let folder = Path::new(SESSIONS).join(&header.id);
        let lock = File::open(&folder)?;
        lock.lock_shared()?;
        Ok(Self { header, folder, _lock: lock })
    }

    /// One that exists keeps its header.
    pub(crate) fn create(header: Header) -> io::Result<Self> {
        if header.id.is_empty() || !header.id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(ErrorKind::InvalidFilename.into());
        }
        let _shared = lock_shared()?;
        make_folder(Path::new(SESSIONS).join(&header.id).join(BLOBS))?;
        let mut checkpoint = Self::open(header)?;
        match fs::read(checkpoint.folder.join(HEADER)) {
            Ok(earlier) => checkpoint.header = serde_json::from_slice(&earlier)?,
            Err(_) => checkpoint.replace(HEADER, &serde_json::to_vec(&checkpoint.header)?)?,
        }
        Ok(checkpoint)
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = self.folder.join(format!("{name}.draft"));
        let written =
            fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, self.folder.join(name)));
        // The failure that matters is the first.
        written.inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    /// Held for as long as something is still being copied into the checkpoint.
    pub(crate) fn copying_lock(&self) -> io::Result<File> {
        File::open(self.folder.join(BLOBS))
    }

    /// Calls `tell` where it has to wait.
    pub fn await_copies(&self, tell: impl FnOnce()) -> io::Result<()> {
        let lock = self.copying_lock()?;
        if lock.try_lock_shared().is_err() {
            tell();
        }
        lock.lock_shared()
    }
}
