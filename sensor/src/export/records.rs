//! The records that leave the sensor. Fields may be added; none may change or go.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::json;
use crate::{
    action::{Action, Capability, Class, is_host_name},
    capture::Halt,
    config::{Config, Mode},
    detect::{
        Alert, Band, Fact, Risk, Severity, Signal, deed,
        matrices::{DEPTHS, Matrix},
    },
    event::{Handed, Operation, Outcome, ProcessRecord, Start, is_false},
    session::{Session, Snapshot},
    time::Time,
};

/// Bytes of a resource's hash. A collision would only confuse two names.
const HASH_LENGTH: usize = 16;
const ID_LENGTH: usize = 8;

pub type Tags = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub schema: Arc<str>,
    pub time: String,
    pub host: Arc<str>,
    pub agent: Arc<str>,
    pub user: Arc<str>,
    pub session_id: Arc<str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActionRecord {
    #[serde(flatten)]
    pub envelope: Envelope,
    pub turn: u32,
    pub pid: u32,
    pub ppid: u32,
    pub depth: u8,
    pub agent_depth: u8,
    pub capability: Capability,
    pub operation: Operation,
    #[serde(flatten)]
    pub names: Option<Names>,
    pub resolved: bool,
    pub cut: bool,
    pub resource_class: Class,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource_kind: Option<Arc<str>>,
    pub resource_hash: String,
    pub outcome: Outcome,
    pub count: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub descriptor: Option<Handed>,
    /// The file carries a strong label.
    #[serde(default, skip_serializing_if = "is_false")]
    pub labelled: bool,
    /// A destination or a strong resource that is new to the agent.
    #[serde(default, skip_serializing_if = "is_false")]
    pub novel: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub adopted: bool,
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    pub tags: Arc<Tags>,
}

/// The fields of an action that snapshots on NATS leave out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Names {
    pub exe: String,
    pub resource: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_name: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub args_cut: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
}

/// Whether all of a session's work has stayed in its process tree, as far as can be told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    #[default]
    Full,
    Partial,
}

impl Extent {
    pub fn of(is_partial: bool) -> Self {
        if is_partial { Self::Partial } else { Self::Full }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlertRecord {
    #[serde(flatten)]
    pub envelope: Envelope,
    pub id: String,
    pub revision: u32,
    pub mode: Mode,
    pub severity: Severity,
    pub summary: String,
    /// The evidence in words, one for each of its actions.
    pub steps: Vec<String>,
    pub explanation: String,
    pub signals: Vec<Signal>,
    pub risk: Risk,
    pub crossings: Vec<CrossingRecord>,
    pub techniques: Vec<String>,
    pub evidence: Vec<ActionRecord>,
    pub lineage: Vec<ProcessRecord>,
    pub workspace: Option<String>,
    pub container: Option<String>,
    #[serde(default)]
    pub adopted: bool,
    #[serde(default)]
    pub ancestry: Vec<ProcessRecord>,
    #[serde(default)]
    pub coverage: Extent,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub handed_over_by: BTreeSet<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<Halt>,
    /// Earlier decisions on alerts like it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<DecisionRecord>,
    /// Those that a fleet alert is about.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub hosts: BTreeSet<String>,
    pub tags: Arc<Tags>,
}

/// An entry in memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DecisionRecord {
    pub id: String,
    pub time: String,
    pub content: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Maturity {
    Learning,
    Mature,
}

impl AlertRecord {
    /// The same for alerts that repeat one another: what leaves, or else the first signal.
    pub fn matter(&self) -> String {
        let secrets: BTreeSet<&str> = self.crossings.iter().map(|it| &*it.secret).collect();
        let signal = self.signals.first().map(|it| it.name.as_str());
        hex(
            blake3::hash(&json::to_bytes(&(
                &self.envelope.agent,
                &self.envelope.user,
                secrets,
                signal,
            ))),
            ID_LENGTH,
        )
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CrossingRecord {
    pub secret: Arc<str>,
    pub program: Arc<str>,
    pub destination: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_name: Option<Arc<str>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotRecord {
    #[serde(flatten)]
    pub envelope: Envelope,
    pub sequence: u64,
    pub part: usize,
    pub parts: usize,
    #[serde(rename = "final")]
    pub is_final: bool,
    /// The daemon has stopped, and the session has not ended.
    pub interrupted: bool,
    pub container: Option<String>,
    pub adopted: bool,
    pub tags: Arc<Tags>,
    pub key_id: String,
    pub flow_matrix: Matrix<{ Capability::COUNT }>,
    pub resource_flows: Matrix<{ Capability::COUNT }>,
    pub depth_profile: Matrix<DEPTHS>,
    pub action_count: u64,
    pub ignored_events: u64,
    pub lost_events: u64,
    #[serde(default)]
    pub coverage: Extent,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<Halt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Maturity>,
    pub risk: Risk,
    pub band: Band,
    pub signals: Vec<Signal>,
    pub actions: Vec<ActionRecord>,
}

/// Makes one session's records.
pub struct Records {
    template: Envelope,
    start: Arc<Start>,
    pub mode: Mode,
    tags: Arc<Tags>,
    key: [u8; 32],
}

pub fn resource_hash(key: &[u8; 32], name: &str) -> String {
    hex(blake3::keyed_hash(key, name.as_bytes()), HASH_LENGTH)
}

pub fn key_id(key: &[u8; 32]) -> String {
    hex(blake3::derive_key("agent-sensor key id", key).into(), ID_LENGTH)
}

fn hex(hash: blake3::Hash, bytes: usize) -> String {
    hash.to_hex()[..2 * bytes].to_owned()
}

impl Records {
    pub fn new(start: Arc<Start>, config: &Config, key: [u8; 32]) -> Self {
        let template = Envelope {
            schema: "".into(),
            time: String::new(),
            host: start.host.as_str().into(),
            agent: start.agent.as_str().into(),
            user: start.user.as_str().into(),
            session_id: start.session_id.as_str().into(),
        };
        Self {
            template,
            mode: config.mode_of(&start.agent),
            start,
            tags: config.tags.clone().into(),
            key,
        }
    }

    fn envelope(&self, schema: &str, time: Time) -> Envelope {
        Envelope { schema: schema.into(), time: time.to_string(), ..self.template.clone() }
    }

    pub fn action(&self, action: &Action) -> ActionRecord {
        let (resource, program) = (&action.resource, &action.image.program);
        let started = action.starts_program().then_some(program);
        ActionRecord {
            envelope: self.envelope("agent-sensor.action.v1", action.time),
            turn: action.turn,
            pid: action.pid,
            ppid: action.ppid,
            depth: action.depth,
            agent_depth: action.agent_depth,
            capability: action.capability,
            operation: action.operation,
            names: Some(Names {
                exe: program.exe.clone(),
                resource: resource.name.clone(),
                host_name: resource.host.clone(),
                args: started.map(|it| it.args.clone()),
                args_cut: started.is_some_and(|it| it.args_cut),
                cwd: started.map(|it| it.cwd.clone()),
            }),
            resolved: resource.resolved,
            cut: resource.cut,
            resource_class: resource.class,
            resource_kind: resource.kind.clone(),
            resource_hash: resource_hash(&self.key, &resource.name),
            outcome: action.outcome,
            count: action.count,
            descriptor: action.handed,
            labelled: false,
            novel: false,
            container: self.start.container.clone(),
            adopted: self.start.adopted,
            tags: self.tags.clone(),
        }
    }

    pub fn alert(&self, alert: &Alert, session: &Session, stopped: Option<Halt>) -> AlertRecord {
        let images = alert.action.image.ancestry();
        let mut lineage: Vec<_> = images
            .map(|it| ProcessRecord {
                pid: it.pid,
                exe: it.program.exe.clone(),
                args: it.program.args.clone(),
            })
            .collect();
        lineage.reverse();
        let resources = || alert.evidence.iter().map(|action| &action.resource);
        let crossings = alert.facts.iter().cloned().filter_map(|fact| match fact {
            // A flow is learned by address and by name, and is one crossing.
            Fact::Flow { secret, program, destination }
                if !(is_host_name(&destination) && destination.contains(':')) =>
            {
                let host_name = resources()
                    .filter(|it| it.portable == destination)
                    .find_map(|it| it.host.clone());
                Some(CrossingRecord { secret, program, destination, host_name })
            }
            _ => None,
        });
        // Not random, so that a replay gives the same alert the same id.
        let id =
            blake3::hash(format!("{} {}", self.template.session_id, alert.incident).as_bytes());
        AlertRecord {
            envelope: self.envelope("agent-sensor.alert.v1", alert.time),
            id: hex(id, ID_LENGTH),
            revision: alert.revision,
            mode: self.mode,
            severity: alert.severity,
            summary: alert.summary.clone(),
            steps: alert.evidence.iter().map(deed).collect(),
            explanation: alert.explanation.clone(),
            signals: alert.signals.clone(),
            risk: alert.risk,
            crossings: crossings.collect(),
            techniques: alert.techniques.iter().cloned().collect(),
            evidence: alert.evidence.iter().map(|action| self.action(action)).collect(),
            lineage,
            workspace: session.classifier.places.workspace().map(str::to_owned),
            container: self.start.container.clone(),
            adopted: self.start.adopted,
            ancestry: self.start.ancestry.clone(),
            coverage: Extent::of(!session.handed_over_by().is_empty()),
            handed_over_by: session.handed_over_by().clone(),
            stopped,
            decisions: Vec::new(),
            hosts: BTreeSet::new(),
            tags: self.tags.clone(),
        }
    }

    /// Without its actions, which the engine has been collecting.
    pub fn snapshot(&self, snapshot: &Snapshot) -> SnapshotRecord {
        SnapshotRecord {
            envelope: self.envelope("agent-sensor.snapshot.v1", snapshot.time),
            sequence: snapshot.sequence,
            part: 0,
            parts: 1,
            is_final: snapshot.is_final,
            interrupted: false,
            container: self.start.container.clone(),
            adopted: self.start.adopted,
            tags: self.tags.clone(),
            key_id: key_id(&self.key),
            flow_matrix: snapshot.matrices.flow,
            resource_flows: snapshot.matrices.resource_flows,
            depth_profile: snapshot.matrices.depth_profile,
            action_count: snapshot.counts.actions,
            ignored_events: snapshot.counts.ignored,
            lost_events: snapshot.counts.lost,
            coverage: Extent::of(snapshot.is_partial),
            stopped: None,
            baseline: Some(if snapshot.is_mature { Maturity::Mature } else { Maturity::Learning }),
            risk: snapshot.status.risk,
            band: snapshot.status.band,
            signals: snapshot.status.signals.clone(),
            actions: Vec::new(),
        }
    }
}
