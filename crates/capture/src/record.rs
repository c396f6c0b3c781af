//! One record of a ring.

use sensor_common::{
    SessionNumber,
    record::{Credentials, FileInfo, Header, Namespaces, Source, Stage, Starter, Tag, Urgency},
};
use sensor_model::{
    event::{Actor, HeldCall, Operation},
    text,
};
use zerocopy::FromBytes;

use crate::{Origin, parts::Parts, protocol::HeldId};

/// What a queued record costs besides its bytes.
pub const RECORD_OVERHEAD: usize = 96;
/// The same for a held call, with its events.
const HELD_BYTES: usize = 2048;

/// A record as it came off a ring.
#[derive(Clone)]
pub struct Record {
    pub header: Header,
    pub bytes: Vec<u8>,
    /// Its session has much more waiting behind it.
    pub is_hurried: bool,
    /// For a call that a thread of the guard has taken, and that comes off no ring.
    pub held: Option<Box<(HeldId, HeldCall)>>,
}

impl Record {
    pub fn new(header: Header, bytes: Vec<u8>) -> Self {
        Self { header, bytes, is_hurried: false, held: None }
    }

    /// So that the call takes its place among its session's records.
    pub fn of_held(id: HeldId, session: SessionNumber, call: HeldCall, time: u64) -> Self {
        let Actor { pid, start, ppid } = call.actor;
        let header = Header {
            time,
            start,
            detail: 0,
            session,
            pid,
            ppid,
            error: 0,
            urgency: Urgency::Vital,
            operation: Operation::Hold,
            follows_link: false,
            token: 0,
            stage: Stage::Whole,
            source: Source::Call,
            repeats: 0,
            may_repeat: false,
            reserved: [0; 3],
        };
        Self { held: Some(Box::new((id, call))), ..Self::new(header, Vec::new()) }
    }

    pub fn queued_bytes(&self) -> usize {
        self.bytes.len() + if self.held.is_some() { HELD_BYTES } else { RECORD_OVERHEAD }
    }

    /// Whether it is of a datagram that the probes have refused.
    pub fn is_datagram(&self) -> bool {
        self.parts().is_some_and(|parts| parts.find(Tag::Packet).is_some())
    }

    /// The file of an open that has worked.
    pub fn opened_file(&self) -> Option<FileInfo> {
        let is_open = matches!(self.header.operation, Operation::Open | Operation::Create);
        let part = self.parts().filter(|_| is_open)?.find(Tag::File)?;
        FileInfo::read_from_bytes(part.bytes).ok()
    }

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

    /// Only an exec's record has one.
    pub(crate) fn mount_namespace(&self) -> Option<u32> {
        u32::read_from_bytes(self.parts()?.find(Tag::MountNamespace)?.bytes).ok()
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

    /// Whether such a record wakes a waiting reader of the rings. The others can wait.
    pub(crate) fn is_urgent(&self) -> bool {
        self.header.urgency != Urgency::Bulk
            && !matches!(self.header.operation, Operation::Fork | Operation::Exit)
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
