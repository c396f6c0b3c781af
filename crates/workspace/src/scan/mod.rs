//! Looking at a workspace: listing its names, and reading the files that need it.

mod read;
mod walk;

use std::{num::NonZero, thread};

pub use self::{
    read::{Contents, FileStamp, Reader},
    walk::{Found, Listing, Walker},
};

/// `undo` writes a file under this name, and then renames it.
pub const DRAFT: &str = ".agent-sensor-undo";
const THREAD_LIMIT: usize = 8;

/// Runs `work` on each core at once, and gives each one's result.
pub fn on_each_core<T: Send>(work: impl Fn() -> T + Sync) -> Vec<T> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get).min(THREAD_LIMIT);
    thread::scope(|scope| {
        // Where no thread can be had, this one does it all.
        let others: Vec<_> = (1..cores)
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, &work).ok())
            .collect();
        let own = work();
        others.into_iter().filter_map(|other| other.join().ok()).chain([own]).collect()
    })
}
