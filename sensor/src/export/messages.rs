//! Records as NATS messages.

use super::{ActionRecord, AlertRecord, SnapshotRecord, json, records::Envelope};
use crate::{action::record_bytes, text::shorten};

pub const SUBJECT_PREFIX: &str = "agent-sensor.v1";
/// Headers count against the server's limit too.
const HEADER_ROOM: usize = 256;
const TOKEN_WIDTH: usize = 100;

pub enum Record {
    Alert(Box<AlertRecord>),
    Snapshot(Box<SnapshotRecord>),
}

pub struct Message {
    pub subject: String,
    /// The same for every delivery of the same record, so that JetStream can drop repeats.
    pub id: String,
    pub payload: Vec<u8>,
}

impl Record {
    /// About how many bytes of memory it holds.
    pub fn weight(&self) -> usize {
        let (actions, processes) = match self {
            Self::Alert(alert) => (&alert.evidence, alert.lineage.as_slice()),
            Self::Snapshot(snapshot) => (&snapshot.actions, [].as_slice()),
        };
        let arguments = processes.iter().flat_map(|it| &it.args).map(String::as_str);
        size_of::<SnapshotRecord>()
            + record_bytes(arguments)
            + actions.iter().map(ActionRecord::bytes).sum::<usize>()
    }

    /// One message, or for a large snapshot several.
    pub fn messages(&self, payload_limit: usize) -> Vec<Message> {
        let limit = payload_limit.saturating_sub(HEADER_ROOM);
        match self {
            Self::Alert(alert) => {
                let id = format!("alert.{}.{}", alert.id, alert.revision);
                vec![Message {
                    subject: subject("alert", &alert.envelope),
                    id,
                    payload: fit(alert, limit),
                }]
            }
            Self::Snapshot(snapshot) => {
                let message = |part: SnapshotRecord| Message {
                    subject: subject("snapshot", &part.envelope),
                    id: format!(
                        "snapshot.{}.{}.{}",
                        token(&part.envelope.session_id),
                        part.sequence,
                        part.part
                    ),
                    payload: json::to_bytes(&part),
                };
                split(snapshot, limit).into_iter().map(message).collect()
            }
        }
    }
}

/// Long arguments must not be a way to keep an alert from being sent.
fn fit(alert: &AlertRecord, limit: usize) -> Vec<u8> {
    let whole = json::to_bytes(alert);
    if whole.len() <= limit {
        return whole;
    }
    let mut alert = alert.clone();
    let abridge = |args: &mut Vec<String>| *args = vec![shorten(&args.join(" "), TOKEN_WIDTH)];
    alert.lineage.iter_mut().for_each(|process| abridge(&mut process.args));
    for action in &mut alert.evidence {
        action.names = None;
    }
    json::to_bytes(&alert)
}

fn split(snapshot: &SnapshotRecord, limit: usize) -> Vec<SnapshotRecord> {
    let mut empty = snapshot.clone();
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

/// Percent-encodes all that NATS could take for a separator or a wildcard.
fn token(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    if text.is_empty() {
        "%".into()
    } else {
        shorten(text, TOKEN_WIDTH).bytes().map(escape).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_token_is_one_token() {
        assert_eq!(super::token("a.b *>\r\n%é-_"), "a%2Eb%20%2A%3E%0D%0A%25%C3%A9-_");
        assert_eq!(super::token(""), "%");
    }
}
