//! A classified event.

use std::{net::SocketAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    capability::{Capability, Class, Sensitivity},
    event::{FileId, Handed, Operation, Outcome, is_false},
    image::Image,
    portable::Portable,
    time::Time,
    turn::TurnId,
};

/// An action's depth stops here.
pub const DEPTH_LIMIT: u8 = 7;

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
    /// With this read, the program has taken in the bulk of the workspace, or of its history.
    #[serde(default, skip_serializing_if = "is_false")]
    pub packs_source: bool,
}

/// Saved sessions hold its JSON form, and that of its parts: a new field needs a default.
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
    /// It has not happened yet. It is judged as if it had worked, and must leave no trace.
    #[serde(skip)]
    pub is_held: bool,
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
        let command = program.args.iter().chain([&program.cwd]).filter(|_| self.is_about_command());
        let texts = command.map(String::as_str).chain([&*program.exe, &self.resource.name]);
        RECORD + texts.map(|text| STRING + text.len()).sum::<usize>()
    }

    /// Whether this action started the program in `image`.
    pub fn starts_program(&self) -> bool {
        self.operation == Operation::Exec && self.outcome == Outcome::Ok
    }

    /// Whether it did, or would have if it had not been refused.
    pub fn is_about_command(&self) -> bool {
        self.operation == Operation::Exec && matches!(self.outcome, Outcome::Ok | Outcome::Refused)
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
