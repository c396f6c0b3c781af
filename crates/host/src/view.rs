//! Working out which file a name meant, where the kernel gave only the name.

use std::{
    collections::VecDeque,
    ffi::OsStr,
    fs,
    io::{self, Read},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::Path,
};

use nix::{
    fcntl::OFlag,
    sys::stat::{FileStat, Mode, fstat},
};
use sensor_model::text;

/// As many as the kernel follows.
const SYMLINK_LIMIT: u32 = 40;
const TEXT_LIMIT: u64 = 1 << 20;
/// How many components the look-ups for one name may walk: a few milliseconds' worth. Each walks
/// the whole path so far, so a very deep one would otherwise cost the sensor seconds.
const STEP_BUDGET: usize = 32_768;
/// What a look-up costs besides its components.
const STEPS_PER_CALL: usize = 12;
/// No repository or home is looked for deeper than this.
pub const DEPTH_LIMIT: usize = 32;

/// Lists a folder that is already open. This also works for a descriptor from [`View::reach`],
/// which cannot be read itself.
pub fn read_folder(folder: &impl AsRawFd) -> io::Result<fs::ReadDir> {
    fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd()))
}

/// The filesystem as one process sees it.
pub struct View {
    /// What leads from the sensor's root to the process's. None where that is out of reach.
    root: Option<Vec<u8>>,
    pid: u32,
}

impl View {
    pub fn new(pid: u32, shares_mounts: bool) -> Self {
        let root = if shares_mounts {
            Some(Vec::new())
        } else {
            let root = format!("/proc/{pid}/root");
            Path::new(&root).exists().then(|| root.into_bytes())
        };
        Self { root, pid }
    }

    /// One that looks at no filesystem, and takes each name as it is spelled.
    pub fn without_files(pid: u32) -> Self {
        Self { root: None, pid }
    }

    /// The same files, with `/proc/self` leading to that process.
    pub fn seen_by(self, pid: u32) -> Self {
        Self { pid, ..self }
    }

    /// Joins `name` to `start`, which the kernel has resolved, following the symlinks on the way.
    ///
    /// What no longer exists, or lies beyond the budget, is taken as it is spelled.
    pub fn resolve(&self, start: &[u8], name: &[u8], follow_last: bool) -> Vec<u8> {
        let mut path = start.to_vec();
        let mut remaining: VecDeque<Vec<u8>> = components(name).collect();
        let (mut links, mut budget) = (0, STEP_BUDGET);
        while let Some(component) = remaining.pop_front() {
            if component == b".." {
                path.truncate(path.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
                continue;
            }
            let parent_length = path.len();
            path.push(b'/');
            path.extend(component);
            if (follow_last || !remaining.is_empty())
                && links < SYMLINK_LIMIT
                && spend(&mut budget, &path)
                && let Some(target) = self.link_target(&path)
            {
                links += 1;
                path.truncate(if target.starts_with(b"/") { 0 } else { parent_length });
                remaining = components(&target).chain(remaining).collect();
            }
        }
        path
    }

    /// An absolute path with all its symlinks followed. The root is empty.
    pub fn real_path(&self, path: &str) -> String {
        text::from_bytes(&self.resolve(b"", path.as_bytes(), true))
    }

    fn link_target(&self, path: &[u8]) -> Option<Vec<u8>> {
        // These would otherwise lead to the sensor.
        if path == b"/proc/self" || path == b"/proc/thread-self" {
            return Some(self.pid.to_string().into_bytes());
        }
        let target =
            self.outside(path).and_then(|link| fs::read_link(OsStr::from_bytes(&link)).ok());
        // The process may have gone. Few have a root of their own.
        let owner = path.strip_prefix(b"/proc/").and_then(|rest| rest.strip_suffix(b"/root"));
        let is_root = owner.is_some_and(|digits| digits.iter().all(u8::is_ascii_digit));
        target
            .map(|target| target.into_os_string().into_vec())
            .or_else(|| is_root.then(|| b"/".into()))
    }

    /// A descriptor that names the file and gives no access to it.
    pub fn reach(&self, path: &[u8]) -> Option<OwnedFd> {
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        nix::fcntl::open(self.outside(path)?.as_slice(), flags, Mode::empty()).ok()
    }

    pub fn has_files(&self) -> bool {
        self.root.is_some()
    }

    pub fn is_hosts(&self) -> bool {
        self.root.as_ref().is_some_and(Vec::is_empty)
    }

    /// One of the system's text files.
    pub fn read_text(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.read_start(path, TEXT_LIMIT)?).into_owned())
    }

    /// The first bytes of a regular file. A container may have put a device or a pipe in its place.
    pub fn read_start(&self, path: &str, limit: u64) -> Option<Vec<u8>> {
        let place = self.reach(&self.resolve(b"", path.as_bytes(), true))?;
        let place = (format!("/proc/self/fd/{}", place.as_raw_fd()), place);
        let length = fs::metadata(&place.0).ok().filter(fs::Metadata::is_file)?.len();
        let mut bytes = Vec::new();
        fs::File::open(&place.0).ok()?.take(length.min(limit)).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    /// Does not follow a symlink at the end.
    pub fn status(&self, path: &str) -> Option<FileStat> {
        fstat(self.reach(path.as_bytes())?).ok()
    }

    /// The root of the repository around a folder.
    pub fn repository<'a>(&self, folder: &'a [u8]) -> Option<&'a [u8]> {
        let ends = (1..=folder.len()).filter(|end| matches!(folder.get(*end), None | Some(b'/')));
        let ends: Vec<usize> = ends.take(DEPTH_LIMIT).collect();
        ends.into_iter().rev().map(|end| &folder[..end]).find(|candidate| {
            [b"/.git".as_slice(), b"/.hg", b"/.jj"]
                .iter()
                .any(|mark| self.reach(&[candidate, *mark].concat()).is_some())
        })
    }

    fn outside(&self, path: &[u8]) -> Option<Vec<u8>> {
        Some([self.root.as_deref()?, path].concat())
    }
}

/// Returns whether there was enough left.
fn spend(budget: &mut usize, path: &[u8]) -> bool {
    if *budget > 0 {
        let depth = path.iter().filter(|byte| **byte == b'/').count();
        *budget = budget.saturating_sub(STEPS_PER_CALL + depth);
    }
    *budget > 0
}

fn components(name: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    name.split(|byte| *byte == b'/')
        .filter(|component| !matches!(*component, b"" | b"."))
        .map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_as_the_kernel_would() {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().canonicalize().unwrap();
        fs::create_dir_all(base.join("real/inner")).unwrap();
        symlink("real/inner", base.join("link")).unwrap();
        symlink("loop", base.join("loop")).unwrap();
        let resolve = |name: &str, follow| {
            let path =
                View::new(7, true).resolve(base.as_os_str().as_bytes(), name.as_bytes(), follow);
            String::from_utf8(path).unwrap().replace(base.to_str().unwrap(), "")
        };
        assert_eq!(resolve("link/gone", false), "/real/inner/gone");
        assert_eq!(resolve("link/../x", false), "/real/x");
        assert_eq!(resolve("link", false), "/link");
        assert_eq!(resolve("./link/", true), "/real/inner");
        assert_eq!(resolve("loop/x", true), "/loop/x");
        assert_eq!(View::new(7, true).resolve(b"", b"/proc/self/absent", true), b"/proc/7/absent");
    }
}
