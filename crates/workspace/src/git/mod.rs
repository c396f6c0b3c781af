//! Reading repositories. gix is built with nothing that could run a hook, a filter or an fsmonitor.

mod history;
mod worktree;

use borsh::{BorshDeserialize, BorshSerialize};
use gix::{Repository, bstr::ByteSlice};

pub use self::{
    history::{
        Blobs, FileChange, References, Stash, blob_at, changes_between, fork_point, tree_of,
    },
    worktree::{ParsedIndex, TrackedFiles, Worktree, is_ignored, parse_index},
};
use crate::state::{Name, ancestors, as_path, name_of, split};

pub const FOLDER: &[u8] = b".git";

/// Where a repository keeps what. Its borsh form is stored.
#[derive(Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Location {
    pub worktree: Name,
    /// Has its index and its `HEAD`.
    pub git_dir: Name,
    /// Has its objects and its branches. Linked worktrees share it.
    pub common_dir: Name,
}

impl Location {
    pub fn of(worktree: &[u8], repository: &Repository) -> Option<Self> {
        let real_name =
            |path: &std::path::Path| path.canonicalize().ok().map(|path| name_of(&path));
        let (git_dir, common_dir) =
            (real_name(repository.git_dir())?, real_name(repository.common_dir())?);
        Some(Self { worktree: worktree.to_vec(), git_dir, common_dir })
    }
}

/// The outermost folder of a repository's own that holds the name, or is the name.
pub fn own_folder<'a>(name: &'a [u8], known: &[Location]) -> Option<&'a [u8]> {
    let is_own = |folder: &&[u8]| {
        split(folder).1 == FOLDER
            || known.iter().any(|known| known.common_dir == *folder || known.git_dir == *folder)
    };
    ancestors(name).filter(is_own).last()
}

/// Takes the worktree, or the repository's own folder.
pub fn open(folder: &[u8]) -> Option<Repository> {
    gix::open(as_path(folder)).ok()
}

/// Whether the file is the loose object or the pack of which this is the last component.
pub fn is_object_file(folder: &[u8], file: &[u8]) -> bool {
    match folder {
        b"pack" => {
            file.starts_with(b"pack-")
                && (file.ends_with_str(".pack") || file.ends_with_str(".idx"))
        }
        _ => {
            folder.len() == 2
                && [folder, file].iter().all(|part| part.iter().all(u8::is_ascii_hexdigit))
        }
    }
}
