//! The kernel's table of the files whose opens go to the priority ring.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use aya::maps::{HashMap, IterableMap, MapData};
use sensor_common::{record::Inode, sensitive};
use sensor_model::event::FileId;
use zerocopy::transmute;

use crate::{
    CaptureError,
    maps::{ONLY_IF_NEW, share},
};

type Inodes = HashMap<MapData, [u8; size_of::<Inode>()], u8>;

pub struct SensitiveFiles {
    inodes: Inodes,
    count: Arc<AtomicUsize>,
}

impl SensitiveFiles {
    pub fn new(inodes: Inodes) -> Self {
        Self { inodes, count: Arc::default() }
    }

    /// A second handle, for another thread.
    pub fn share(&self) -> Result<Self, CaptureError> {
        Ok(Self { inodes: share(self.map())?, count: self.count.clone() })
    }

    pub fn map(&self) -> &MapData {
        self.inodes.map()
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn contains(&self, file: FileId) -> bool {
        self.inodes.get(&key_of(file), 0).is_ok()
    }

    /// Where the table is full, only the verdict on the file's open has connects held.
    pub fn hold_connects_after(&mut self, file: FileId) {
        self.set(file, true);
        let _ = self.inodes.insert(key_of(file), sensitive::HOLDS_CONNECTS, 0);
    }

    /// Where the table is full, the file's opens still arrive, on the bulk ring.
    pub fn set(&mut self, file: FileId, is_sensitive: bool) {
        let key = key_of(file);
        if is_sensitive {
            self.count.fetch_add(
                self.inodes.insert(key, sensitive::REPORTED, ONLY_IF_NEW).is_ok().into(),
                Relaxed,
            );
        } else {
            self.count.fetch_sub(self.inodes.remove(&key).is_ok().into(), Relaxed);
        }
    }
}

fn key_of(file: FileId) -> [u8; size_of::<Inode>()] {
    transmute!(Inode { number: file.inode, device: file.device, generation: file.generation })
}
