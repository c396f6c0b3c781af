//! What a name in the workspace stands for at one time.

use std::{
    collections::BTreeMap, ffi::OsStr, fmt, io, ops::Bound, os::unix::ffi::OsStrExt, path::Path,
};

use borsh::{BorshDeserialize, BorshSerialize};
use gix::{ObjectId, hash::Kind};
use sensor_model::text;

/// An absolute path, which need not be UTF-8.
pub type Name = Vec<u8>;

pub fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

pub fn name_of(path: &Path) -> Name {
    path.as_os_str().as_bytes().to_vec()
}

pub fn join(folder: &[u8], rest: &[u8]) -> Name {
    [folder, b"/", rest].concat()
}

/// The folder, and the last component.
pub fn split(name: &[u8]) -> (&[u8], &[u8]) {
    let slash = name.iter().rposition(|byte| *byte == b'/');
    slash.map_or((&[], name), |slash| (&name[..slash], &name[slash + 1..]))
}

/// The name itself, then each folder above it but the root.
pub fn ancestors(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(name), |name| Some(split(name).0))
        .take_while(|name| !name.is_empty())
}

/// The way from the folder to the name, which is empty for the folder itself.
pub fn within<'a>(name: &'a [u8], folder: &[u8]) -> Option<&'a [u8]> {
    match name.strip_prefix(folder)? {
        [] => Some(&[]),
        rest => rest.strip_prefix(b"/"),
    }
}

/// As people are shown it: from the workspace on, where it lies there.
pub fn shown(name: &[u8], workspace: &[u8]) -> String {
    match within(name, workspace) {
        Some([]) => ".".into(),
        Some(rest) => format!("./{}", text::from_bytes(rest)),
        None => text::from_bytes(name),
    }
}

/// That name's entry, and all beneath it.
pub fn subtree<'a, V>(
    tree: &'a BTreeMap<Name, V>,
    name: &[u8],
) -> impl Iterator<Item = (&'a Name, &'a V)> + use<'a, V> {
    // A slash sorts just before a zero.
    let beneath = (Bound::Included([name, b"/"].concat()), Bound::Excluded([name, b"0"].concat()));
    tree.get_key_value(name).into_iter().chain(tree.range(beneath))
}

/// The name that git has, or would have, for an object. So what a commit holds needs no copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub ObjectId);

impl Id {
    pub fn of(bytes: &[u8], hash: Kind) -> io::Result<Self> {
        gix::objs::compute_hash(hash, gix::objs::Kind::Blob, bytes)
            .map(Self)
            .map_err(io::Error::other)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl BorshSerialize for Id {
    fn serialize<W: io::Write>(&self, writer: &mut W) -> io::Result<()> {
        self.0.as_slice().serialize(writer)
    }
}

impl BorshDeserialize for Id {
    fn deserialize_reader<R: io::Read>(reader: &mut R) -> io::Result<Self> {
        let bytes = Vec::<u8>::deserialize_reader(reader)?;
        ObjectId::try_from(bytes.as_slice()).map(Self).map_err(io::Error::other)
    }
}

/// Its borsh form is stored.
#[derive(Clone, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum State {
    Folder {
        mode: u32,
    },
    /// One that could not be read, or is too large, has an id that is made from its inode and time.
    File {
        mode: u32,
        id: Id,
        size: u64,
    },
    Link {
        target: Vec<u8>,
    },
}

impl State {
    pub fn id(&self) -> Option<Id> {
        match self {
            Self::File { id, .. } => Some(*id),
            _ => None,
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    /// Whatever the modes.
    pub fn has_same_content(&self, other: &Self) -> bool {
        self == other
            || (self.is_folder() && other.is_folder())
            || self.id().is_some_and(|id| other.id() == Some(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subtree_has_no_name_that_only_starts_alike() {
        let names = ["/a", "/a-b", "/a.txt", "/a/b", "/a/b/c", "/a0", "/ab"];
        let tree: BTreeMap<Name, &str> = names.map(|name| (name.into(), name)).into();
        let found: Vec<&str> = subtree(&tree, b"/a").map(|(_, name)| *name).collect();
        assert_eq!(found, ["/a", "/a/b", "/a/b/c"]);
    }
}
