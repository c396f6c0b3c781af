//! The cgroup to which a daemon is confined.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{anyhow, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use sensor_model::text;

/// As deep as the probes look.
const SCOPE_DEPTH_LIMIT: usize = 15;

#[derive(Clone)]
pub struct Scope {
    pub folder: PathBuf,
    pub id: u64,
    /// As `/proc/PID/cgroup` has it.
    pub cgroup: String,
}

impl Scope {
    pub fn open(given: &Path) -> anyhow::Result<Self> {
        let (name, remedy) =
            (given.display(), "Name a folder beneath the mount that `findmnt -t cgroup2` shows");
        let folder = fs::canonicalize(given)
            .map_err(|error| anyhow!("the scope {name} cannot be opened: {error}. {remedy}"))?;
        let is_cgroup = |folder: &Path| {
            folder.is_dir()
                && statfs(folder)
                    .is_ok_and(|status| status.filesystem_type() == CGROUP2_SUPER_MAGIC)
        };
        ensure!(is_cgroup(&folder), "the scope {name} is no cgroup of version 2. {remedy}");
        let mount =
            folder.ancestors().take_while(|folder| is_cgroup(folder)).last().unwrap_or(&folder);
        let inner = folder.strip_prefix(mount)?;
        ensure!(
            inner.iter().count() <= SCOPE_DEPTH_LIMIT,
            "the scope {name} lies more than {SCOPE_DEPTH_LIMIT} levels deep. Name one higher up"
        );
        let cgroup = text::from_path(&Path::new("/").join(inner)).trim_end_matches('/').to_owned();
        Ok(Self { id: fs::metadata(&folder)?.ino(), cgroup, folder })
    }

    pub fn holds(&self, cgroup: &str) -> bool {
        cgroup
            .strip_prefix(&self.cgroup)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}
