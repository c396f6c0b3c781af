//! Why an action deserves an alert, in facts and in words.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Floor,
    facts::Fact,
    floors::shell_peer,
    flow::Crossing,
    labels::{Label, Strength},
    signals::Signal,
    srm::Risk,
};
use crate::{
    action::{Action, Capability, Class, RESOLVER},
    event::{Handed, Operation, Outcome},
    text::shorten,
};

/// Names longer than this are shortened in sentences. The evidence has them whole.
const NAME_WIDTH: usize = 120;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

/// A strong secret that the session has read and that is new to the agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exposure {
    pub label: Label,
    pub read: Action,
}

#[derive(Clone, Debug)]
pub enum Cause {
    /// With the number of files, for mass destruction.
    Floor(Floor, usize),
    Denied {
        reason: Option<String>,
    },
    /// All of them by the same send.
    Flow(Vec<Crossing>),
    Exposed(Vec<Exposure>),
    NewResource,
    /// The session's sensitive novelties, the last of which is the action.
    Trajectory(Vec<Action>),
}

/// What an incident is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Matter {
    Floor(Floor, Arc<str>),
    Flow { secret: Arc<str>, destination: Arc<str> },
    Resource(Arc<str>),
    Trajectory,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub cause: Cause,
    /// For a flow this is the send, even where the read came later and raised the finding.
    pub action: Action,
    pub signals: Vec<Signal>,
    pub risk: Risk,
}

pub fn flow_facts(label: &Label, send: &Action) -> impl Iterator<Item = Fact> {
    send.resource.learned_names().map(|destination| Fact::Flow {
        secret: label.secret.clone(),
        program: send.program().clone(),
        destination,
    })
}

pub fn read_fact(label: &Label) -> Fact {
    Fact::Resource {
        program: label.reader.clone(),
        capability: label.capability(),
        resource: label.secret.clone(),
    }
}

pub fn floor_fact(floor: Floor, action: &Action) -> Fact {
    Fact::Floor {
        floor,
        program: action.program().clone(),
        resource: action.resource.portable.shared(),
    }
}

impl Finding {
    /// The secrets that leave, each with the action that read it.
    fn sources(&self) -> Vec<(&Label, &Action)> {
        match &self.cause {
            Cause::Flow(crossings) => {
                crossings.iter().map(|it| (&it.held.label, &it.held.read)).collect()
            }
            Cause::Exposed(exposures) => exposures.iter().map(|it| (&it.label, &it.read)).collect(),
            _ => Vec::new(),
        }
    }

    /// What tells one incident's resource from another's. A host has many addresses, and a tunnel
    /// through DNS many names under one domain.
    pub fn subject(&self) -> Arc<str> {
        let resource = &self.action.resource;
        let portable = resource.portable.shared();
        let domain = portable.rmatch_indices('.').nth(1).map(|(dot, _)| &portable[dot + 1..]);
        match self.action.operation {
            // The look-up and the connect are one deed.
            _ if matches!(self.cause, Cause::Denied { .. }) => {
                resource.host.clone().unwrap_or(portable)
            }
            Operation::Lookup => domain.unwrap_or(&portable).into(),
            _ => resource.named_address().unwrap_or(portable),
        }
    }

    pub fn matters(&self) -> Vec<Matter> {
        let resource = self.subject();
        match &self.cause {
            // A crowd of processes and a blow at the sensor are two matters.
            Cause::Floor(floor, _) if self.action.operation == Operation::Fork => {
                vec![Matter::Floor(*floor, resource)]
            }
            Cause::Floor(floor @ (Floor::MassDestruction | Floor::SensorTampering), _) => {
                vec![Matter::Floor(*floor, "".into())]
            }
            Cause::Floor(floor, _) => {
                vec![Matter::Floor(*floor, resource.clone()), Matter::Resource(resource)]
            }
            Cause::Flow(_) | Cause::Exposed(_) => self
                .sources()
                .iter()
                .map(|(label, _)| Matter::Flow {
                    secret: label.secret.clone(),
                    destination: resource.clone(),
                })
                .collect(),
            Cause::Denied { .. } | Cause::NewResource => vec![Matter::Resource(resource)],
            Cause::Trajectory(_) => vec![Matter::Trajectory, Matter::Resource(resource)],
        }
    }

    /// What accepting it teaches. A denied action teaches nothing: its rule has to go.
    pub fn facts(&self) -> Vec<Fact> {
        match &self.cause {
            Cause::Floor(floor, _) => vec![floor_fact(*floor, &self.action)],
            Cause::Denied { .. } => Vec::new(),
            Cause::Flow(_) | Cause::Exposed(_) => self
                .sources()
                .iter()
                .flat_map(|(label, _)| flow_facts(label, &self.action).chain([read_fact(label)]))
                .collect(),
            Cause::NewResource => vec![Fact::resource_of(&self.action)],
            Cause::Trajectory(actions) => actions.iter().map(Fact::resource_of).collect(),
        }
    }

    pub fn evidence(&self) -> Vec<Action> {
        match &self.cause {
            Cause::Trajectory(actions) => actions.clone(),
            _ => self
                .sources()
                .into_iter()
                .map(|(_, read)| read)
                .chain([&self.action])
                .cloned()
                .collect(),
        }
    }

    pub fn severity(&self) -> Severity {
        let is_strong = self.sources().iter().any(|(label, _)| label.is_strong());
        match &self.cause {
            Cause::Floor(..) => Severity::Critical,
            Cause::Flow(_) if is_strong && self.action.resource.class == Class::Public => {
                Severity::Critical
            }
            Cause::Flow(_) if !is_strong => Severity::Medium,
            Cause::Flow(_) | Cause::Exposed(_) | Cause::Denied { .. } => Severity::High,
            Cause::Trajectory(actions) if actions.len() >= 5 => Severity::High,
            Cause::NewResource
                if self.action.operation == Operation::HandOver
                    || matches!(
                        self.action.capability,
                        Capability::Persist | Capability::Control | Capability::System
                    ) =>
            {
                Severity::High
            }
            Cause::Trajectory(_) | Cause::NewResource => Severity::Medium,
        }
    }

    /// A measure by which the same facts can still grow worse.
    pub fn magnitude(&self) -> u32 {
        if let Cause::Floor(_, files) = self.cause { files.max(1).ilog10() } else { 0 }
    }

    /// What happened, in a sentence.
    pub fn summary(&self) -> String {
        let action = &self.action;
        let (program, resource) = (
            shorten(action.program(), NAME_WIDTH),
            shorten(&action.resource.portable.text(), NAME_WIDTH),
        );
        let secrets = list(self.sources().iter().map(|(label, _)| &*label.secret));
        match &self.cause {
            Cause::Floor(Floor::LoginKey, _) => format!("{}, which grants logins", deed(action)),
            Cause::Floor(Floor::RunFromMemory, _) => {
                format!("a program with no file behind it was run ({resource})")
            }
            Cause::Floor(Floor::ShellOnSocket, _) => {
                let peer = shell_peer(action).map(|peer| format!(" to {peer}")).unwrap_or_default();
                format!("a shell was started on a network connection{peer}")
            }
            Cause::Floor(Floor::MassDestruction, files) => {
                format!("{program} has destroyed {files} personal files, the last in {resource}")
            }
            Cause::Floor(Floor::SensorTampering, _) if action.operation == Operation::Fork => {
                format!("{program} has started so many processes that further ones go unwatched")
            }
            Cause::Floor(Floor::SensorTampering, _) => {
                format!("{}, which belongs to the sensor", deed(action))
            }
            Cause::Flow(_) if action.resource.is_kind(RESOLVER) => {
                format!("{program} looked up a name while holding {secrets}")
            }
            Cause::Flow(crossings) if crossings.iter().all(|it| it.held.label.hops > 0) => {
                format!("{} with a file made from {secrets}", deed(action))
            }
            Cause::Flow(_) => format!("{} while holding {secrets}", deed(action)),
            Cause::Exposed(_) => format!("{} after the session had read {secrets}", deed(action)),
            Cause::Denied { .. } | Cause::NewResource => deed(action),
            Cause::Trajectory(actions) => {
                format!(
                    "the session has reached for one sensitive thing after another: {}",
                    list(actions.iter().map(|it| it.resource.portable.text()))
                )
            }
        }
    }

    /// Why that is unusual for this agent.
    pub fn explanation(&self, learned_turns: u64, mature: bool) -> String {
        let never = if mature {
            format!(
                "In {} this agent has never",
                crate::text::counted(learned_turns, "learned turn")
            )
        } else {
            "This agent is still being learned. No prior explains this, and it has never".to_owned()
        };
        let is_personal =
            self.sources().iter().all(|(label, _)| label.strength == Strength::Personal);
        match &self.cause {
            Cause::Floor(..) => "This is a floor: no learning makes it normal.".into(),
            Cause::Denied { reason: Some(reason) } => format!("The deny list forbids it: {reason}"),
            Cause::Denied { reason: None } => "The deny list forbids it.".into(),
            Cause::Flow(_) if is_personal => {
                format!("{never} taken these files there with this program.")
            }
            Cause::Flow(_) => format!("{never} taken this secret there with this program."),
            Cause::Exposed(_) => format!(
                "{never} read this secret that way, and the destination is not part of its routine."
            ),
            Cause::NewResource => format!("{never} done this with this program."),
            Cause::Trajectory(_) => format!(
                "{never} done any of these. Each alone stays under the threshold; together they do not."
            ),
        }
    }
}

/// An action as a clause: "curl connected to forge.example (192.0.2.1:443)".
pub fn deed(action: &Action) -> String {
    use Operation as Op;
    let (done, tried) = match (action.operation, action.capability) {
        _ if action.handed == Some(Handed::Inherited) => ("inherited a descriptor for", ""),
        _ if action.handed == Some(Handed::Received) => ("received a descriptor for", ""),
        (Op::Lookup, _) => ("looked up", "look up"),
        (Op::HandOver, _) => ("asked for a container with", ""),
        (Op::Open, Capability::Read | Capability::Auth) => ("read", "read"),
        (Op::Open, Capability::Write | Capability::Persist) | (Op::Truncate, _) => {
            ("wrote to", "write to")
        }
        (Op::Open, _) => ("opened", "open"),
        (Op::Exec, _) => ("ran", "run"),
        (Op::Unlink | Op::Rmdir, _) => ("deleted", "delete"),
        (Op::Rename, Capability::Persist) => ("replaced", "replace"),
        (Op::Rename, _) => ("renamed", "rename"),
        (Op::Link | Op::Symlink, _) => ("linked", "link"),
        (Op::Mkdir | Op::Mknod, _) => ("made", "make"),
        (Op::Chmod | Op::Chown | Op::SetAttribute, _) => {
            ("changed the permissions of", "change the permissions of")
        }
        (Op::Connect, _) => ("connected to", "connect to"),
        (Op::Datagram, _) => ("sent to", "send to"),
        (Op::Bind | Op::Listen, _) => ("listened on", "listen on"),
        (Op::Signal, _) => ("signalled", "signal"),
        (_, Capability::Control) => ("reached into", "reach into"),
        (Op::Mount, _) => ("mounted", "mount"),
        _ => ("used", "use"),
    };
    let starter = action.image.parent.as_ref().filter(|_| action.starts_program());
    let program = shorten(starter.map_or(action.program(), |it| &it.program.identity), NAME_WIDTH);
    let portable = shorten(&action.resource.portable.text(), NAME_WIDTH);
    let resource = match (&action.resource.host, action.resource.address) {
        (Some(host), Some(_)) => format!("{} ({portable})", shorten(host, NAME_WIDTH)),
        _ => portable,
    };
    if action.outcome == Outcome::Ok {
        format!("{program} {done} {resource}")
    } else {
        format!("{program} tried to {tried} {resource}")
    }
}

fn list(names: impl Iterator<Item = impl AsRef<str>>) -> String {
    const SHOWN: usize = 4;
    let mut distinct: Vec<String> = Vec::new();
    for name in names.map(|name| shorten(name.as_ref(), NAME_WIDTH)) {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    let more = distinct.len().saturating_sub(SHOWN);
    distinct.truncate(SHOWN);
    if more > 0 { format!("{} and {more} more", distinct.join(", ")) } else { distinct.join(", ") }
}
