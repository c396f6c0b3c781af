//! Keeping one user's checkpoints within their age and their size.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use foldhash::HashSet;
use gix::hash::Kind;
use sensor_model::assignment::Limits;

use super::{
    BLOBS, Checkpoint, Header, SESSIONS,
    blob_reader::{object_path, objects_folder},
    own_headers,
};

/// An empty file, whose modification time says when the store was last pruned.
const LAST_PRUNED: &str = "last-pruned";
/// Pruning reads every checkpoint, and new sessions wait for it. With this interval it takes about
/// a hundredth of the time, however many there are.
const INTERVAL_PER_CHECKPOINT: Duration = Duration::from_millis(10);

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// An object that its repository still has takes no room of its own.
fn bytes_in(path: &Path) -> u64 {
    match fs::symlink_metadata(path) {
        Ok(status) if status.is_dir() => children(path).map(|child| bytes_in(&child)).sum(),
        Ok(status) if status.nlink() == 1 => status.blocks() * 512,
        _ => 0,
    }
}

/// Returns whether it has. One that is in use stays.
fn remove(folder: &Path) -> bool {
    File::open(folder)
        .is_ok_and(|lock| lock.try_lock().is_ok() && fs::remove_dir_all(folder).is_ok())
}

fn is_due(store: &Path, now: SystemTime) -> bool {
    let count = children(&store.join(SESSIONS)).count().try_into().unwrap_or(u32::MAX);
    let last = fs::metadata(store.join(LAST_PRUNED)).and_then(|status| status.modified());
    let elapsed = last.ok().and_then(|last| now.duration_since(last).ok());
    elapsed.is_none_or(|elapsed| elapsed >= INTERVAL_PER_CHECKPOINT * count)
}

/// It does nothing while a checkpoint is being taken, or soon after it last ran. A later session's
/// end tries again.
pub fn prune(limits: &Limits) -> io::Result<()> {
    let store = File::open(".")?;
    if !is_due(Path::new("."), SystemTime::now()) || store.try_lock().is_err() {
        return Ok(());
    }
    // A full disk may refuse this, and is when pruning matters most.
    let _ = File::create(LAST_PRUNED);
    // A long session counts from its last change.
    let is_old = |folder: &PathBuf| {
        let changed = fs::metadata(folder).and_then(|status| status.modified());
        changed.is_ok_and(|changed| {
            changed.elapsed().is_ok_and(|age| age.as_secs() >= limits.age_seconds)
        })
    };
    if children(Path::new(SESSIONS)).filter(is_old).filter(|folder| remove(folder)).count() > 0 {
        remove_unneeded()?;
    }
    let mut headers = own_headers();
    headers.sort_by_key(|header| header.started_at);
    if bytes_in(Path::new(".")) <= limits.total_bytes {
        return Ok(());
    }
    // A deleted repository's objects take room only once they are its only copy.
    let (mut with_losses, others): (Vec<_>, Vec<_>) =
        headers.into_iter().partition(holds_lost_work);
    with_losses.pop();
    remove_oldest(&others, limits.total_bytes)?;
    remove_oldest(&with_losses, limits.total_bytes.saturating_mul(2))
}

fn holds_lost_work(header: &Header) -> bool {
    let journal = Checkpoint::open(header.clone()).and_then(|checkpoint| checkpoint.journal());
    header.undo_of.is_none() && journal.is_ok_and(|journal| !journal.losses.is_empty())
}

fn remove_oldest(headers: &[Header], until_bytes: u64) -> io::Result<()> {
    // An eighth at a time, since each round reads all the records.
    for oldest in headers.chunks(headers.len() / 8 + 1) {
        if bytes_in(Path::new(".")) <= until_bytes {
            break;
        }
        if oldest.iter().filter(|header| remove(&Path::new(SESSIONS).join(&header.id))).count() > 0
        {
            remove_unneeded()?;
        }
    }
    Ok(())
}

/// A damaged record names nothing, and must not keep all else from being removed.
fn unless_damaged<T: Default>(record: io::Result<T>) -> io::Result<T> {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    record.or_else(|error| match error.kind() {
        InvalidData | InvalidInput | UnexpectedEof => Ok(T::default()),
        _ => Err(error),
    })
}

/// Removes what no checkpoint names. Where one cannot be opened, all stays.
fn remove_unneeded() -> io::Result<()> {
    let mut needed = HashSet::default();
    for header in own_headers() {
        let checkpoint = Checkpoint::open(header)?;
        let (manifest, journal) = (
            unless_damaged(checkpoint.manifest())?.unwrap_or_default(),
            unless_damaged(checkpoint.journal())?,
        );
        needed.extend(
            manifest.ids().chain(journal.ids()).map(|id| Path::new(BLOBS).join(id.to_string())),
        );
        let objects = manifest.objects.iter().chain(&journal.objects);
        needed.extend(objects.map(|name| object_path(name, checkpoint.header.hash())));
    }
    let blobs =
        children(Path::new(BLOBS)).filter(|path| !needed.contains(&path.with_extension("")));
    let folders =
        [Kind::Sha1, Kind::Sha256].into_iter().flat_map(|hash| children(objects_folder(hash)));
    let objects =
        folders.flat_map(|folder| children(&folder)).filter(|path| !needed.contains(path));
    blobs.chain(objects).try_for_each(fs::remove_file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_between_prunings_grows_with_the_store() {
        let folder = tempfile::tempdir().unwrap();
        let store = folder.path();
        let add = |numbers: std::ops::Range<u32>| {
            for number in numbers {
                fs::create_dir_all(store.join(SESSIONS).join(number.to_string())).unwrap();
            }
        };
        add(0..10);
        assert!(is_due(store, SystemTime::now()), "it has never been pruned");
        let marker = File::create(store.join(LAST_PRUNED)).unwrap();
        let last = marker.metadata().unwrap().modified().unwrap();
        let second = Duration::from_secs(1);
        assert!(is_due(store, last + second));
        add(10..1000);
        assert!(!is_due(store, last + second));
        assert!(is_due(store, last + 10 * second));
        assert!(is_due(store, last - second), "the clock has been set back");
    }
}
