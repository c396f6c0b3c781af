//! What this process has lost since its start, by the stage that had no room for it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub enum LossSite {
    /// Events, in the kernel.
    Ring,
    /// Events, between the rings and the engine.
    Queue,
    /// Actions that the store has refused.
    Trail,
    /// Lines of an output file.
    File,
    /// Entries of the daemon's log.
    Log,
}

static LOST: [AtomicU64; LossSite::ALL.len()] = [const { AtomicU64::new(0) }; _];

impl LossSite {
    pub const ALL: [(Self, &str); 5] = [
        (Self::Ring, "ring"),
        (Self::Queue, "queue"),
        (Self::Trail, "trail"),
        (Self::File, "file"),
        (Self::Log, "log"),
    ];

    pub fn lose(self, count: u64) {
        LOST[self as usize].fetch_add(count, Relaxed);
    }

    /// For a stage that another process counts.
    pub fn set_lost(self, total: u64) {
        LOST[self as usize].store(total, Relaxed);
    }

    pub fn lost(self) -> u64 {
        LOST[self as usize].load(Relaxed)
    }
}
