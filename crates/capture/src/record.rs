//! One record of a ring.

use sensor_common::record::{Credentials, Header, Namespaces, Tag};
use sensor_model::{
    event::{Actor, Operation},
    text,
};

use crate::{Origin, parts::Parts};

/// A record as it came off a ring.
#[derive(Clone)]
pub struct Record {
    pub header: Header,
    pub bytes: Vec<u8>,
    /// Its session has much more waiting behind it.
    pub is_hurried: bool,
}

impl Record {
    pub fn parts(&self) -> Option<Parts<'_>> {
        Parts::of(&self.bytes).map(|(_, parts)| parts)
    }

    pub fn actor(&self) -> Actor {
        Actor { pid: self.header.pid, start: self.header.start, ppid: self.header.ppid }
    }

    /// The real user of an exec.
    pub fn user(&self) -> u32 {
        let credentials = self.parts().and_then(|mut parts| parts.take_value(Tag::Credentials));
        credentials.map_or(0, |credentials: Credentials| credentials.uids[0])
    }

    /// Whether decoding it takes a look at a filesystem: for a name that the kernel has not
    /// resolved, or for the repository that a program runs in.
    pub fn needs_files(&self) -> bool {
        self.header.operation == Operation::Exec
            || self.parts().is_some_and(|parts| parts.has(Tag::Name))
    }
}

impl Origin {
    pub fn of(candidate: &Record) -> Option<Self> {
        let mut parts = candidate.parts()?;
        let Namespaces { pids, mounts } = parts.take_value(Tag::Namespaces)?;
        let cgroup = text::from_bytes(&parts.take(Tag::Path)?.path());
        Some(Self { cgroup, pid_namespace: Some(pids), mount_namespace: Some(mounts) })
    }
}
