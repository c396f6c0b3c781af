//! The graph as Cypher statements, one to a line. Loading them twice adds nothing.

use sensor_model::{
    graph::{Party, Step, Turn, id_of},
    json::name_of,
    recent::Recent,
    text::Printable,
};
use serde_json::{Value, json};

const LABELS: [&str; 6] = ["Host", "Agent", "Session", "Turn", "Action", "Resource"];
const SESSION_LIMIT: usize = 65_536;

/// Engines differ in the escapes that they know. All know these two, so controls are first spelled out.
fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => format!(
            "\"{}\"",
            Printable(text).to_string().replace('\\', "\\\\").replace('"', "\\\"")
        ),
        other => other.to_string(),
    }
}

fn node(variable: &str, label: &str, identity: &Value, properties: &Value) -> String {
    let id = blake3::hash(identity.to_string().as_bytes());
    let known =
        properties.as_object().into_iter().flatten().filter(|property| !property.1.is_null());
    let settings: Vec<String> =
        known.map(|(name, value)| format!("{variable}.{name} = {}", literal(value))).collect();
    format!(
        "MERGE ({variable}:{label} {{id: \"{}\"}}) SET {}",
        &id.to_hex()[..32],
        settings.join(", ")
    )
}

pub struct Writer {
    sessions: Recent<Party>,
}

impl Writer {
    pub fn new() -> Self {
        Self { sessions: Recent::new(SESSION_LIMIT) }
    }

    pub fn indexes() -> String {
        LABELS.map(|label| format!("CREATE INDEX ON :{label}(id);\n")).concat()
    }

    pub fn statements(&mut self, Turn { party, number, steps }: &Turn) -> String {
        let Party { host, agent, user, session_id, container } = party;
        let session = node(
            "s",
            "Session",
            &json!([host, session_id]),
            &json!({ "session_id": session_id, "container": container }),
        );
        let mut text = String::new();
        if !self.sessions.contains(party) {
            self.sessions.insert(party.clone(), ());
            let agent = node(
                "a",
                "Agent",
                &json!([host, agent, user]),
                &json!({ "name": agent, "user": user }),
            );
            let host = node("h", "Host", &json!(host), &json!({ "name": host }));
            text += &format!(
                "{host} {agent} {session} MERGE (h)-[:RUNS]->(a) MERGE (a)-[:HAD]->(s);\n"
            );
        }
        let turn =
            node("t", "Turn", &json!([host, session_id, number]), &json!({ "number": number }));
        text += &format!("{session} {turn} MERGE (s)-[:TOOK]->(t);\n");
        text + &steps.iter().map(|step| action(party, &turn, step)).collect::<String>()
    }
}

/// `FLOWS` leads the way that data goes, so that a chain is one path.
fn action(party: &Party, turn: &str, step: &Step) -> String {
    let host = (!step.is_shared()).then_some(&party.host);
    let resource = node(
        "r",
        "Resource",
        &json!([host, host.and(party.container.as_ref()), step.resource_hash]),
        &json!({ "hash": step.resource_hash, "class": step.resource_class, "name": step.resource, "host_name": step.host_name, "host": host }),
    );
    let action = node(
        "x",
        "Action",
        &json!([
            party.host,
            party.session_id,
            step.turn,
            step.time,
            step.operation,
            id_of(&step.resource_hash)
        ]),
        &json!({
            "time": step.time.to_string(), "capability": step.capability, "operation": step.operation,
            "outcome": name_of(step.outcome), "exe": step.exe, "pid": step.pid,
        }),
    );
    let flows = match (step.has_worked() || step.sends(), step.affects()) {
        (false, _) => "",
        (true, false) => " MERGE (r)-[:FLOWS]->(x) MERGE (x)-[:FLOWS]->(t)",
        (true, true) if step.operation == "rename" => {
            " MERGE (r)-[:FLOWS]->(x) MERGE (x)-[:FLOWS]->(t) MERGE (t)-[:FLOWS]->(x) MERGE (x)-[:FLOWS]->(r)"
        }
        (true, true) => " MERGE (t)-[:FLOWS]->(x) MERGE (x)-[:FLOWS]->(r)",
    };
    format!("{turn} {resource} {action} MERGE (t)-[:DID]->(x) MERGE (x)-[:USED]->(r){flows};\n")
}
