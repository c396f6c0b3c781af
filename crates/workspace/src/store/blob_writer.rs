//! Putting contents into the store, within its limits.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use flate2::{Compression, write::GzEncoder};
use foldhash::HashSet;
use gix::hash::Kind;
use nix::sys::statvfs::statvfs;

use super::{
    BLOBS, Checkpoint,
    blob_reader::{PACKED, object_path, objects_folder},
    make_folder,
};
use crate::{
    scan::Contents,
    state::{Id, as_path},
};

/// A twentieth of the disk stays free, but no more than this.
const RESERVE_BYTES: u64 = 1 << 30;
const BLOCK_BYTES: u64 = 4096;

pub struct BlobWriter {
    hash: Kind,
    own: PathBuf,
    /// How much more the checkpoint may take.
    allowance: AtomicU64,
    /// How much more the disk has to spare.
    spare: AtomicU64,
    drafts: AtomicU64,
}

/// Whether that blob is there, plain or packed. A crash of the host can leave one cut short.
fn has_size(path: &Path, size: u64) -> bool {
    let unpacked_size = |mut packed: File| {
        // gzip ends with it, less its upper half.
        let mut end = [0; 4];
        packed.seek(SeekFrom::End(-4))?;
        packed.read_exact(&mut end).map(|()| u32::from_le_bytes(end))
    };
    fs::metadata(path).is_ok_and(|status| status.len() == size)
        || File::open(path.with_extension(PACKED))
            .and_then(unpacked_size)
            .is_ok_and(|found| found == size as u32)
}

impl BlobWriter {
    pub fn new(checkpoint: &Checkpoint, allowance: u64) -> io::Result<Self> {
        let hash = checkpoint.header.hash();
        make_folder(BLOBS)?;
        make_folder(objects_folder(hash).join("pack"))?;
        let own = checkpoint.folder.join(BLOBS);
        let writer =
            Self { hash, own, allowance: allowance.into(), spare: 0.into(), drafts: 0.into() };
        writer.measure_disk();
        Ok(writer)
    }

    /// For `undo`, which may use the reserve.
    pub fn without_limits(checkpoint: &Checkpoint) -> io::Result<Self> {
        Ok(Self { spare: u64::MAX.into(), ..Self::new(checkpoint, u64::MAX)? })
    }

    /// Others write to that disk too.
    pub fn measure_disk(&self) {
        let spare = statvfs(".").map_or(0, |disk| {
            let [free, total] = [disk.blocks_available(), disk.blocks()]
                .map(|blocks| blocks.saturating_mul(disk.fragment_size()));
            free.saturating_sub(RESERVE_BYTES.min(total / 20))
        });
        self.spare.store(spare, Relaxed);
    }

    pub fn reserve(&self, size: u64) -> io::Result<()> {
        let size = size.next_multiple_of(BLOCK_BYTES);
        let take =
            |room: &AtomicU64| room.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(size));
        take(&self.allowance).map_err(|_| ErrorKind::QuotaExceeded)?;
        take(&self.spare).map(drop).map_err(|_| {
            self.allowance.fetch_add(size, Relaxed);
            ErrorKind::StorageFull.into()
        })
    }

    /// A file gets its name only once it is whole. `write` returns that name.
    fn add(&self, write: impl FnOnce(&mut File) -> io::Result<PathBuf>) -> io::Result<()> {
        let draft = self.own.join(format!("draft-{}", self.drafts.fetch_add(1, Relaxed)));
        let mut file =
            File::options().read(true).write(true).create(true).truncate(true).open(&draft)?;
        // The failure that matters is the first.
        write(&mut file)
            .and_then(|name| fs::rename(&draft, name))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    /// What is shared stays for as long as any checkpoint needs it. Returns the id and the size of
    /// the copy, since a large file may change while it is read.
    pub fn keep(
        &self,
        (id, size): (Id, u64),
        contents: Contents,
        is_shared: bool,
    ) -> io::Result<(Id, u64)> {
        let folder = if is_shared { Path::new(BLOBS) } else { &self.own };
        let (path, mut kept) = (folder.join(id.to_string()), (id, size));
        if size == 0 || has_size(&path, size) {
            return Ok(kept);
        }
        self.reserve(size)?;
        self.add(|draft| match contents {
            Contents::Bytes(bytes) => draft.write_all(&bytes).map(|()| path),
            Contents::Index(bytes) => {
                let mut packer = GzEncoder::new(draft, Compression::fast());
                packer.write_all(&bytes)?;
                packer.finish().map(|_| path.with_extension(PACKED))
            }
            Contents::File(mut file) => {
                file.rewind()?;
                // Between files, this makes a reflink where the filesystem has those.
                io::copy(&mut file.take(size), draft)?;
                kept = Contents::File(draft.try_clone()?).identify(self.hash)?;
                Ok(folder.join(kept.0.to_string()))
            }
        })?;
        Ok(kept)
    }

    /// Gives one of git's objects a second name in the store. Returns false where it must be copied.
    pub fn link_object(&self, name: &[u8]) -> bool {
        let path = object_path(name, self.hash);
        let link = || fs::hard_link(as_path(name), &path);
        let linked = link().or_else(|error| match (error.kind(), path.parent()) {
            (ErrorKind::NotFound, Some(folder)) => make_folder(folder).and_then(|()| link()),
            _ => Err(error),
        });
        linked.err().is_none_or(|error| error.kind() == ErrorKind::AlreadyExists)
    }

    /// Room for it must have been reserved.
    pub fn copy_object(&self, name: &[u8], mut file: File) -> io::Result<()> {
        let path = object_path(name, self.hash);
        path.parent().map_or(Ok(()), make_folder)?;
        self.add(|draft| io::copy(&mut file, draft).map(|_| path))
    }

    /// Removes the checkpoint's own blobs but these.
    pub fn retain(&self, needed: impl Iterator<Item = Id>) {
        let needed: HashSet<String> = needed.map(|id| id.to_string()).collect();
        for blob in fs::read_dir(&self.own).into_iter().flatten().flatten() {
            let path = blob.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            if !name.starts_with("draft") && !needed.contains(&*name) {
                let size = blob.metadata().map_or(0, |status| status.len());
                if fs::remove_file(&path).is_ok() {
                    self.allowance.fetch_add(size.next_multiple_of(BLOCK_BYTES), Relaxed);
                }
            }
        }
    }
}
