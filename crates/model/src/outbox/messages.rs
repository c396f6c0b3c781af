//! Records as they wait in the outbox, and as NATS messages.

use super::FingerprintRecord;
use crate::{
    heartbeat::{Heartbeat, HeartbeatEvent},
    json,
    outbox::{SUBJECT_PREFIX, token},
    records::{ActionRecord, AlertRecord, Envelope, SnapshotRecord},
    text::shorten,
};

/// Headers count against the server's limit too.
const HEADER_ROOM: usize = 256;
const ABRIDGED_WIDTH: usize = 100;

/// In the order in which they are sent. A full outbox sheds from the end. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Alert = 0,
    /// The heartbeat of a start or a stop, or a dead letter.
    Notice = 1,
    /// Any other heartbeat. Only the latest is worth sending.
    Beat = 2,
    Snapshot = 3,
    /// Only the latest on each subject is worth sending.
    Fingerprint = 4,
    Action = 5,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Alert, Self::Notice, Self::Beat, Self::Snapshot, Self::Fingerprint, Self::Action];
}

/// Who an item is for. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Nats = 0,
    Webhook = 1,
}

impl Route {
    pub const ALL: [Self; 2] = [Self::Nats, Self::Webhook];
}

/// A whole record, as it waits in the outbox.
#[derive(Clone, Debug)]
pub struct OutboxItem {
    pub route: Route,
    pub kind: Kind,
    /// For an alert, what it has in common with its repeats.
    pub matter: String,
    pub message: Message,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub subject: String,
    /// The same for every delivery of the same record, so that JetStream can drop repeats.
    pub id: String,
    pub payload: Vec<u8>,
}

impl OutboxItem {
    fn new(kind: Kind, subject: String, id: String, record: &impl serde::Serialize) -> Self {
        Self {
            route: Route::Nats,
            kind,
            matter: String::new(),
            message: Message { subject, id, payload: json::to_bytes(record) },
        }
    }

    pub fn of_alert(alert: &AlertRecord) -> Self {
        let id = format!("alert.{}.{}", alert.id, alert.revision);
        Self {
            matter: alert.matter(),
            ..Self::new(Kind::Alert, subject("alert", &alert.envelope), id, alert)
        }
    }

    pub fn of_action(action: &ActionRecord) -> Self {
        let mut item = Self::new(Kind::Action, String::new(), String::new(), action);
        item.message.id = format!("action.{}", &blake3::hash(&item.message.payload).to_hex()[..32]);
        item
    }

    pub fn of_snapshot(snapshot: &SnapshotRecord) -> Self {
        let (subject, id) = (subject("snapshot", &snapshot.envelope), snapshot_id(snapshot));
        Self::new(Kind::Snapshot, subject, id, snapshot)
    }

    pub fn of_heartbeat(heartbeat: &Heartbeat) -> Self {
        let kind = if heartbeat.event == HeartbeatEvent::Beat { Kind::Beat } else { Kind::Notice };
        let subject = format!("{SUBJECT_PREFIX}.heartbeat.{}", token(&heartbeat.host));
        let id = format!("heartbeat.{}.{}", heartbeat.instance, heartbeat.sequence);
        Self::new(kind, subject, id, heartbeat)
    }

    pub fn of_fingerprint(record: &FingerprintRecord) -> Self {
        let (subject, time) = (record.subject(), record.time.0);
        let id = format!("fingerprint.{}.{time}", &blake3::hash(subject.as_bytes()).to_hex()[..16]);
        Self::new(Kind::Fingerprint, subject, id, record)
    }

    /// One message, or for a large snapshot several. Some may still be too large.
    pub fn messages(self, payload_limit: usize) -> Vec<Message> {
        let (limit, whole) = (payload_limit.saturating_sub(HEADER_ROOM), self.message);
        let reduced = match self.kind {
            _ if whole.payload.len() <= limit => None,
            Kind::Alert => serde_json::from_slice(&whole.payload)
                .ok()
                .map(|alert| vec![(whole.id.clone(), json::to_bytes(&abridge(alert)))]),
            Kind::Snapshot => serde_json::from_slice(&whole.payload).ok().map(|snapshot| {
                let parts = split(snapshot, limit).into_iter();
                parts.map(|part| (snapshot_id(&part), json::to_bytes(&part))).collect()
            }),
            Kind::Notice | Kind::Beat | Kind::Fingerprint | Kind::Action => None,
        };
        let Some(reduced) = reduced else { return vec![whole] };
        let message = |(id, payload)| Message { subject: whole.subject.clone(), id, payload };
        reduced.into_iter().map(message).collect()
    }
}

fn snapshot_id(snapshot: &SnapshotRecord) -> String {
    let session = token(&snapshot.envelope.session_id);
    format!("snapshot.{session}.{}.{}", snapshot.sequence, snapshot.part)
}

/// Long arguments must not be a way to keep an alert from being sent.
pub fn abridge(mut alert: AlertRecord) -> AlertRecord {
    for process in alert.lineage.iter_mut().chain(&mut alert.ancestry) {
        process.args = vec![shorten(&process.args.join(" "), ABRIDGED_WIDTH)];
        process.command = None;
    }
    alert.command = alert.command.take().map(|command| shorten(&command, ABRIDGED_WIDTH).into());
    for action in &mut alert.evidence {
        action.names = None;
    }
    alert
}

fn split(mut empty: SnapshotRecord, limit: usize) -> Vec<SnapshotRecord> {
    let actions = std::mem::take(&mut empty.actions);
    // The numbers of the parts will need a few more digits.
    let room = limit.saturating_sub(json::to_bytes(&empty).len() + 16);
    let (mut parts, mut used) = (vec![Vec::new()], 0);
    for action in actions {
        let size = json::to_bytes(&action).len() + 1;
        if used + size > room && used > 0 {
            parts.push(Vec::new());
            used = 0;
        }
        used += size;
        let last = parts.len() - 1;
        parts[last].push(action);
    }
    let count = parts.len();
    parts
        .into_iter()
        .enumerate()
        .map(|(part, actions)| SnapshotRecord { part, parts: count, actions, ..empty.clone() })
        .collect()
}

fn subject(kind: &str, envelope: &Envelope) -> String {
    format!("{SUBJECT_PREFIX}.{kind}.{}.{}", token(&envelope.host), token(&envelope.agent))
}
