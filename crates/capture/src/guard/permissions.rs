//! Putting an agent's permission file back. Only its new content shows whether a write has widened
//! it, so the write itself cannot be refused.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use sensor_model::{
    event::{Change, Deed, Open},
    recent::Recent,
};

use super::Guard;

const FILE_LIMIT: usize = 16;
const SIZE_LIMIT: u64 = 1 << 20;
/// Writes this close together are one change, since the first may not have been judged yet.
const ONE_CHANGE: Duration = Duration::from_secs(1);

/// Each file as it was before the session's last change, and when that change was last added to.
type Versions = Recent<Arc<str>, (Vec<u8>, Instant)>;

pub struct EarlierPermissions(Mutex<Versions>);

impl EarlierPermissions {
    pub fn new() -> Self {
        Self(Recent::new(FILE_LIMIT).into())
    }

    fn lock(&self) -> MutexGuard<'_, Versions> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Guard {
    /// For a call that is being held.
    pub(super) fn keep_permissions(&self, deed: &Deed) {
        let (Deed::Open(Open { name, writes: true, .. }) | Deed::Change(Change { name, .. })) =
            deed
        else {
            return;
        };
        for path in self.inspector.permissions().affected_by(&name.path) {
            let nothing = || if path.ends_with(".json") { b"{}\n".to_vec() } else { Vec::new() };
            let current =
                self.inspector.own_view().read_start(&path, SIZE_LIMIT).unwrap_or_else(nothing);
            let mut versions = self.earlier_permissions.lock();
            let recent = versions.remove(&path).filter(|(_, then)| then.elapsed() < ONE_CHANGE);
            let earlier = recent.map_or(current, |(earlier, _)| earlier);
            if (earlier.len() as u64) < SIZE_LIMIT {
                versions.insert(path, (earlier, Instant::now()));
            }
        }
    }

    /// None where it could not be put back. It looks at the user's filesystem.
    pub fn revert(&self, path: &str) -> Option<()> {
        let (earlier, _) = self.earlier_permissions.lock().remove(path)?;
        let mut file =
            File::options().write(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path).ok()?;
        // The agent may have led the name to another file, which root must not write for it.
        file.metadata()
            .ok()
            .filter(|status| status.is_file() && Some(status.uid()) == self.start.uid)?;
        file.write_all(&earlier).and_then(|()| file.set_len(earlier.len() as u64)).ok()
    }
}
