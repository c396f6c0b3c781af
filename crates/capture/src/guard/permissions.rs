//! Putting an agent's permission file back. Only its new content shows whether a write has widened
//! it, so the write itself cannot be refused.

use std::{
    fs::{File, OpenOptions},
    io::{self, ErrorKind, Read, Write},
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
            let current = self.read_permissions(&path).ok();
            let mut versions = self.earlier_permissions.lock();
            let recent = versions.remove(&path).filter(|(_, then)| then.elapsed() < ONE_CHANGE);
            let earlier = recent.map(|(earlier, _)| earlier).or(current);
            if let Some(earlier) = earlier.filter(|earlier| (earlier.len() as u64) < SIZE_LIMIT) {
                versions.insert(path, (earlier, Instant::now()));
            }
        }
    }

    /// None where it could not be put back. It looks at the user's filesystem.
    pub fn revert(&self, path: &str) -> Option<()> {
        let (earlier, _) = self.earlier_permissions.lock().remove(path)?;
        let mut file = self.open_users_file(path, File::options().write(true)).ok()?;
        file.write_all(&earlier).and_then(|()| file.set_len(earlier.len() as u64)).ok()
    }

    /// A missing file reads as one with no settings.
    fn read_permissions(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        match self.open_users_file(path, File::options().read(true)) {
            Ok(file) => drop(file.take(SIZE_LIMIT).read_to_end(&mut content)?),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            Err(_) if path.ends_with(".json") => content.extend(b"{}\n"),
            Err(_) => {}
        }
        Ok(content)
    }

    /// The agent can lead the name to any file, which root must neither read nor write for it.
    fn open_users_file(&self, path: &str, options: &mut OpenOptions) -> io::Result<File> {
        let file = options.custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)?;
        let status = file.metadata()?;
        let is_users = status.is_file() && Some(status.uid()) == self.start.uid;
        is_users.then_some(file).ok_or(ErrorKind::PermissionDenied.into())
    }
}
