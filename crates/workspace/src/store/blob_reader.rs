//! Finding a file's contents by their id.

use std::{
    fs::File,
    io::{self, Cursor, ErrorKind, Read},
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;
use gix::{
    hash::Kind,
    objs::{Exists, Find},
};

use super::{BLOBS, Checkpoint};
use crate::{
    git::{self, Location},
    state::{Id, as_path, split},
};

/// The ending of a blob that is stored packed.
pub const PACKED: &str = "gz";

pub fn objects_folder(hash: Kind) -> &'static Path {
    Path::new(if hash == Kind::Sha1 { "objects-sha1" } else { "objects-sha256" })
}

/// Where the store has a repository's loose object or pack. Their names say what they hold.
pub fn object_path(name: &[u8], hash: Kind) -> PathBuf {
    let (folder, file) = split(name);
    objects_folder(hash).join(as_path(split(folder).1)).join(as_path(file))
}

pub struct BlobReader {
    /// The checkpoint's own blobs, and the shared ones.
    folders: [PathBuf; 2],
    hash: Kind,
    stored: Option<gix::odb::Handle>,
    /// These also have objects that they borrow from elsewhere, and that are not copied yet.
    repositories: Vec<gix::Repository>,
}

impl BlobReader {
    pub fn open(checkpoint: &Checkpoint, locations: &[Location]) -> Self {
        let hash = checkpoint.header.hash();
        // gix would make the path absolute, and this process cannot go that way.
        let stored =
            gix::odb::at(Path::new("/proc/self/cwd").join(objects_folder(hash)), hash).ok();
        let repositories = locations.iter().filter_map(|location| git::open(&location.git_dir));
        let repositories =
            repositories.filter(|repository| repository.object_hash() == hash).collect();
        Self { folders: [checkpoint.folder.join(BLOBS), BLOBS.into()], hash, stored, repositories }
    }

    fn blobs(&self, id: Id) -> impl Iterator<Item = PathBuf> {
        let plain = self.folders.iter().map(move |folder| folder.join(id.to_string()));
        plain.flat_map(|path| [path.clone(), path.with_extension(PACKED)])
    }

    pub fn has(&self, id: Id) -> bool {
        self.has_object(id)
            || self.blobs(id).any(|path| path.exists())
            || self.repositories.iter().any(|repository| repository.has_object(id.0))
    }

    /// Whether it is among the objects of git that the store has.
    pub fn has_object(&self, id: Id) -> bool {
        id.0.is_empty_blob() || self.stored.as_ref().is_some_and(|objects| objects.exists(&id.0))
    }

    pub fn stream(&self, id: Id) -> io::Result<Box<dyn Read>> {
        if let Some((file, path)) =
            self.blobs(id).find_map(|path| Some((File::open(&path).ok()?, path)))
        {
            return Ok(if path.extension().is_some() {
                Box::new(GzDecoder::new(file))
            } else {
                Box::new(file)
            });
        }
        let stored = self.stored.iter().map(|objects| objects as &dyn Find);
        let mut sources = stored
            .chain(self.repositories.iter().map(|repository| &repository.objects as &dyn Find));
        let find = |objects: &dyn Find| {
            Some(objects.try_find(&id.0, &mut Vec::new()).ok()??.data.to_vec())
        };
        // A linked object is the repository's own file, which may have been damaged since.
        let is_whole = |bytes: &Vec<u8>| Id::of(bytes, self.hash).is_ok_and(|found| found == id);
        let bytes =
            id.0.is_empty_blob()
                .then(Vec::new)
                .or_else(|| sources.find_map(|objects| find(objects).filter(is_whole)));
        let missing = || io::Error::new(ErrorKind::NotFound, "the checkpoint has no copy of it");
        Ok(Box::new(Cursor::new(bytes.ok_or_else(missing)?)))
    }

    pub fn read(&self, id: Id) -> io::Result<Vec<u8>> {
        self.read_start(id, u64::MAX)
    }

    pub fn read_start(&self, id: Id, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stream(id)?.take(limit).read_to_end(&mut bytes).map(|_| bytes)
    }

    /// The loose object or the pack that a repository had under this name.
    pub fn object_file(&self, name: &[u8]) -> io::Result<File> {
        File::open(object_path(name, self.hash))
    }
}
