//! The twelve capabilities, and the classes and kinds of what they are used on.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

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
pub const BUILT_IN_KINDS: [&str; 6] =
    ["metadata", "ids", "environment", NAMESPACE_LIMITS, VARIABLE_KIND, FATAL_SIGNAL];
pub const VARIABLE_KIND: &str = "variable";
pub const FATAL_SIGNAL: &str = "fatal_signal";
pub const NAMESPACE_LIMITS: &str = "namespace_limits";

/// How the names of an environment variable and of a rule on commands start, as resources.
pub const VARIABLE: &str = "env:";
pub const RULE: &str = "rule:";
/// The name of the label that the bulk of a workspace carries.
pub const SOURCE_CODE: &str = "workspace:source";

/// The resource of a fork that reaches `process_limit`.
pub const PROCESS_SHARE: &str = "its share of the table of processes";

/// Whether a learned destination is a host's name, with or without a port, and no address or socket.
pub fn is_host_name(destination: &str) -> bool {
    !destination.starts_with(['/', '~', '.', '@', '…'])
        && destination.parse::<SocketAddr>().is_err()
}
