//! From a name that was found to its state.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    os::unix::fs::OpenOptionsExt,
    sync::atomic::AtomicBool,
};

use gix::hash::Kind;
use nix::libc::{O_NOFOLLOW, O_NONBLOCK, S_IFDIR, S_IFLNK};

use super::Found;
use crate::state::{Id, State, as_path, name_of, split};

/// A larger file is not read into memory.
const SMALL_BYTES: u64 = 1 << 20;
/// The clock of files may stand still for this long.
const TICK_NANOSECONDS: i64 = 20_000_000;

/// Tells that a file is unchanged without reading it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileStamp {
    inode: u64,
    size: u64,
    modified: i64,
    /// None where the file could change again and keep this time.
    changed: Option<i64>,
}

impl FileStamp {
    /// `now` is from before the file was found.
    pub fn of(found: &Found, now: i64) -> Self {
        let changed =
            Some(found.changed).filter(|changed| now.abs_diff(*changed) > TICK_NANOSECONDS as u64);
        Self { inode: found.inode, size: found.size, modified: found.modified, changed }
    }

    pub fn is_current(&self, found: &Found) -> bool {
        self.may_be_current(found) && self.changed == Some(found.changed)
    }

    /// Also after a change of its mode.
    pub fn may_be_current(&self, found: &Found) -> bool {
        (self.inode, self.size, self.modified) == (found.inode, found.size, found.modified)
    }
}

pub enum Contents {
    Bytes(Vec<u8>),
    /// Git's index, which is large, changes often and packs well.
    Index(Vec<u8>),
    File(File),
}

impl Contents {
    pub fn open(name: &[u8], size: u64) -> io::Result<Self> {
        // A pipe may have taken its place.
        let file =
            File::options().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(as_path(name))?;
        let (folder, component) = split(name);
        let is_index = component == b"index" && as_path(folder).join("HEAD").exists();
        if size > SMALL_BYTES && !is_index {
            return Ok(Self::File(file));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size + SMALL_BYTES).read_to_end(&mut bytes)?;
        Ok(if is_index { Self::Index(bytes) } else { Self::Bytes(bytes) })
    }

    /// With their size.
    pub fn identify(&self, hash: Kind) -> io::Result<(Id, u64)> {
        match self {
            Self::Bytes(bytes) | Self::Index(bytes) => {
                Ok((Id::of(bytes, hash)?, bytes.len() as u64))
            }
            Self::File(file) => {
                let (mut file, size) = (file, file.metadata()?.len());
                file.rewind()?;
                let (kind, never) = (gix::objs::Kind::Blob, AtomicBool::new(false));
                let id = gix::objs::compute_stream_hash(
                    hash,
                    kind,
                    &mut file,
                    size,
                    &mut gix::progress::Discard,
                    &never,
                );
                Ok((Id(id.map_err(io::Error::other)?), size))
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Reader {
    pub hash: Kind,
    /// A larger file is not read.
    pub file_bytes: u64,
}

impl Reader {
    /// Also gives the contents where it has had to read them, or why it has not. It fails where
    /// the name has gone.
    pub fn read(&self, found: &Found) -> io::Result<(State, Option<io::Result<Contents>>)> {
        let (mode, size) = (found.mode & 0o7777, found.size);
        match (found.kind(), found.tracked) {
            (S_IFDIR, _) => return Ok((State::Folder { mode }, None)),
            (S_IFLNK, _) => {
                return Ok((
                    State::Link { target: name_of(&fs::read_link(as_path(&found.name))?) },
                    None,
                ));
            }
            (_, Some(id)) if !found.needs_reading() => {
                return Ok((State::File { mode, id, size }, None));
            }
            _ => {}
        }
        let contents = match size <= self.file_bytes {
            true => Contents::open(&found.name, size),
            false => Err(io::ErrorKind::FileTooLarge.into()),
        };
        match contents.and_then(|contents| Ok((contents.identify(self.hash)?, contents))) {
            Ok(((id, size), contents)) => Ok((
                State::File { mode, id, size },
                (found.tracked != Some(id)).then_some(Ok(contents)),
            )),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(error),
            Err(error) => {
                let id = Id::of(
                    format!("\0unread {} {size} {}", found.inode, found.modified).as_bytes(),
                    self.hash,
                )?;
                Ok((State::File { mode, id, size }, Some(Err(error))))
            }
        }
    }

    /// None where there is nothing.
    pub fn state_at(&self, name: &[u8]) -> Option<State> {
        self.read(&Found::at(name).ok()?).ok().map(|(state, _)| state)
    }
}
