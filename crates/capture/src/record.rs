//! One record of a ring.

use sensor_common::record::{Credentials, Header, Namespaces, Starter, Tag};
use sensor_model::{
    event::{Actor, Operation},
    text,
};
use zerocopy::FromBytes;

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

    /// Those of an exec. They are not redacted, and must not leave this process.
    pub fn raw_arguments(&self) -> Vec<String> {
        let part = self.parts().and_then(|parts| parts.find(Tag::Arguments));
        let bytes = part.map_or(&[][..], |part| part.bytes);
        let bytes = bytes.strip_suffix(b"\0").unwrap_or(bytes);
        bytes.split(|byte| *byte == 0).map(text::from_bytes).collect()
    }

    /// That of a candidate.
    pub fn starter(&self) -> Starter {
        let part = self.parts().and_then(|parts| parts.find(Tag::Starter));
        part.and_then(|part| Starter::read_from_bytes(part.bytes).ok()).unwrap_or_default()
    }

    /// Whether decoding it takes a look at a filesystem: for a name that the kernel has not
    /// resolved, or for the repository that a program runs in.
    pub fn needs_files(&self) -> bool {
        self.header.operation == Operation::Exec
            || self.parts().is_some_and(|parts| parts.find(Tag::Name).is_some())
    }
}

impl Origin {
    pub fn of(candidate: &Record) -> Option<Self> {
        let mut parts = candidate.parts()?;
        let Namespaces { pids, mounts } = parts.take_value(Tag::Namespaces)?;
        parts.take(Tag::Starter)?;
        let cgroup = text::from_bytes(&parts.take(Tag::Path)?.path());
        Some(Self { cgroup, pid_namespace: Some(pids), mount_namespace: Some(mounts) })
    }
}
