//! A classified event.

use std::{net::SocketAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    event::{FileId, Handed, Operation, Outcome, is_false},
    lineage::{Image, TurnId},
    portable::Portable,
    time::Time,
};

/// In the order of the matrices' indexes.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    Read,
    Write,
    Delete,
    Exec,
    Send,
    Listen,
    Auth,
    Privilege,
    Persist,
    Ipc,
    Control,
    System,
}

impl Capability {
    pub const COUNT: usize = 12;
    pub const NAMES: [&str; Self::COUNT] = [
        "read",
        "write",
        "delete",
        "exec",
        "send",
        "listen",
        "auth",
        "privilege",
        "persist",
        "ipc",
        "control",
        "system",
    ];

    /// For the columns of a matrix.
    pub const SHORT_NAMES: [&str; Self::COUNT] =
        ["read", "wrt", "del", "exec", "send", "lsn", "auth", "priv", "pers", "ipc", "ctl", "sys"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// What sort of thing a resource is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Workspace,
    Temp,
    Cache,
    Settings,
    Installed,
    System,
    Device,
    Home,
    OtherUser,
    Secret,
    Startup,
    Sensor,
    Memory,
    Loopback,
    Private,
    Public,
    CloudMetadata,
    Socket,
    Process,
    Kernel,
}

impl Class {
    pub const COUNT: usize = Self::Kernel as usize + 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sensitivity {
    None,
    /// The workspace's own secrets, and personal files outside it.
    Weak,
    /// Credential stores, and the capabilities privilege, persist, control and system.
    Strong,
}

/// The kinds of network resource that detection treats apart.
pub const RESOLVER: &str = "resolver";
pub const HOST_NAME: &str = "host_name";
pub const PROXY: &str = "proxy";
/// The kinds that no path rule gives.
pub const BUILT_IN_KINDS: [&str; 4] = ["metadata", "ids", "environment", NAMESPACE_LIMITS];
pub const NAMESPACE_LIMITS: &str = "namespace_limits";
/// The resource of a fork that reaches `process_limit`.
pub const PROCESS_SHARE: &str = "its share of the table of processes";

/// Whether a learned destination is a host's name, with or without a port, and no address or socket.
pub fn is_host_name(destination: &str) -> bool {
    !destination.starts_with(['/', '~', '.', '@', '…'])
        && destination.parse::<SocketAddr>().is_err()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    /// What the kernel resolved.
    pub name: Arc<str>,
    /// That of the original, for a sensitive file under another name.
    pub portable: Portable,
    pub class: Class,
    /// Which sort within the class, such as `ssh_key`.
    pub kind: Option<Arc<str>>,
    pub resolved: bool,
    pub cut: bool,
    pub address: Option<SocketAddr>,
    /// The name by which the address was found, or that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Arc<str>>,
    /// Another process looked that name up, and could have forged the answer. It excuses nothing.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_hearsay: bool,
}

impl Resource {
    /// A resource that is no file and no address.
    pub fn named(class: Class, name: impl Into<Arc<str>>) -> Self {
        let name: Arc<str> = name.into();
        Self {
            portable: name.clone().into(),
            name,
            class,
            kind: None,
            resolved: true,
            cut: false,
            address: None,
            host: None,
            is_hearsay: false,
        }
    }

    /// `forge.example:443`, where an address has a name.
    pub fn named_address(&self) -> Option<Arc<str>> {
        let host = self.host.as_ref().filter(|_| !self.is_hearsay)?;
        Some(format!("{host}:{}", self.address?.port()).into())
    }

    /// What it is learned under: a destination both by address and by name, since either may change.
    pub fn learned_names(&self) -> impl Iterator<Item = Arc<str>> + use<> {
        [self.portable.shared()].into_iter().chain(self.named_address())
    }

    pub fn is_kind(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }
}

/// What an action does to a file's contents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Effect {
    pub file: Option<FileId>,
    pub is_pipe: bool,
    pub reads: bool,
    pub writes: bool,
    /// What the file held is gone or overwritten.
    pub destroys: bool,
    /// Another file has taken the name, from any that had it.
    pub replaces: bool,
    /// The file is new or emptied.
    pub starts_afresh: bool,
}

/// Checkpoints store its JSON form, and that of its parts: a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    pub time: Time,
    pub turn: TurnId,
    pub pid: u32,
    pub ppid: u32,
    /// The program that acted, and those that led to it.
    pub image: Arc<Image>,
    pub depth: u8,
    pub agent_depth: u8,
    /// Whether an agent did this itself, not through a command.
    pub by_agent: bool,
    pub capability: Capability,
    pub operation: Operation,
    pub resource: Resource,
    pub sensitivity: Sensitivity,
    pub effect: Effect,
    pub outcome: Outcome,
    pub count: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handed: Option<Handed>,
    /// The agent, or its housekeeping, uses one of the files that it keeps or reads for itself.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_habit: bool,
}

impl Action {
    /// The name under which the acting program is learned.
    pub fn program(&self) -> &Arc<str> {
        &self.image.program.identity
    }

    /// About how much memory it takes as a record.
    pub fn bytes(&self) -> usize {
        const RECORD: usize = 360;
        const STRING: usize = 48;
        let program = &self.image.program;
        let command = program.args.iter().chain([&program.cwd]).filter(|_| self.starts_program());
        let texts = command.map(String::as_str).chain([&*program.exe, &self.resource.name]);
        RECORD + texts.map(|text| STRING + text.len()).sum::<usize>()
    }

    /// Whether this action started the program in `image`.
    pub fn starts_program(&self) -> bool {
        self.operation == Operation::Exec && self.outcome == Outcome::Ok
    }
}

/// The last action on a process's own line, from which the next one's transition counts.
#[derive(Clone, Debug)]
pub struct Step {
    pub time: Time,
    pub capability: Capability,
    pub resource: Arc<str>,
}

impl From<&Action> for Step {
    fn from(action: &Action) -> Self {
        Self {
            time: action.time,
            capability: action.capability,
            resource: action.resource.name.clone(),
        }
    }
}

/// The name that a fieldless enum has in JSON.
pub fn name_of(value: impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}
