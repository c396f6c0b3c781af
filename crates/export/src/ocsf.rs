//! Alerts as Detection Findings of the Open Cybersecurity Schema Framework.

use std::net::SocketAddr;

use sensor_model::{
    capability::Capability,
    config::Mode,
    event::{Operation, ProcessRecord},
    json::name_of,
    path,
    records::{ActionRecord, AlertRecord},
    techniques, text,
    time::Time,
    verdict::Severity,
};
use serde_json::{Value, json};

const VERSION: &str = "1.5.0";
const CLASS: u32 = 2004;

/// With its `status_id`.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    New = 1,
    Suppressed = 3,
    Resolved = 4,
}

pub fn finding(alert: &AlertRecord, status: Status) -> Value {
    let envelope = &alert.envelope;
    let (activity, activity_name) = if alert.revision > 1 { (2, "Update") } else { (1, "Create") };
    let (severity, severity_name) = match alert.severity {
        Severity::Low => (2, "Low"),
        Severity::Medium => (3, "Medium"),
        Severity::High => (4, "High"),
        Severity::Critical => (5, "Critical"),
    };
    // An action that was not refused has happened, also where its session is then stopped.
    let (disposition, disposition_name) = match alert.mode {
        _ if alert.refused => (2, "Blocked"),
        _ if alert.reverted => (9, "Restored"),
        Mode::Shadow => (17, "Logged"),
        _ => (15, "Detected"),
    };
    let is_rule = |name: &str| name.starts_with("floor:") || name.starts_with("policy:");
    let signal = alert.signals.first().map_or("", |signal| &signal.name);
    let (analytic, analytic_name) = if is_rule(signal) { (1, "Rule") } else { (2, "Behavioral") };
    let attacks: Vec<Value> = alert.techniques.iter().map(|technique| attack(technique)).collect();
    let times = || alert.evidence.iter().filter_map(|action| milliseconds(&action.envelope.time));
    let tags = alert.tags.iter().map(|(name, value)| json!({ "name": name, "value": value }));
    let evidence = alert
        .evidence
        .iter()
        .enumerate()
        .map(|(index, action)| evidence(action, alert.steps.get(index)));
    let time = milliseconds(&envelope.time).unwrap_or_default();
    let mut finding = json!({
        "category_uid": 2, "category_name": "Findings",
        "class_uid": CLASS, "class_name": "Detection Finding",
        "activity_id": activity, "activity_name": activity_name,
        "type_uid": CLASS * 100 + activity, "type_name": format!("Detection Finding: {activity_name}"),
        "time": time,
        "severity_id": severity, "severity": severity_name,
        "status_id": status as u8, "status": format!("{status:?}"),
        "disposition_id": disposition, "disposition": disposition_name,
        "is_alert": alert.mode != Mode::Shadow,
        "message": alert.summary,
        "risk_score": (alert.risk.action.max(alert.risk.combined) * 100.0).round() as i64,
        "metadata": {
            "version": VERSION,
            "profiles": ["host", "security_control"],
            "product": { "name": "agent-sensor", "vendor_name": "agent-sensor", "version": env!("CARGO_PKG_VERSION") },
            "uid": format!("alert.{}.{}", alert.id, alert.revision),
            "correlation_uid": envelope.session_id,
            "sequence": alert.revision,
            "original_time": envelope.time,
            "tags": tags.collect::<Vec<_>>(),
        },
        "finding_info": {
            "uid": alert.id,
            "title": alert.summary,
            "desc": alert.explanation,
            "types": alert.signals.iter().map(|signal| &signal.name).collect::<Vec<_>>(),
            "analytic": { "name": signal, "type_id": analytic, "type": analytic_name },
            "attacks": attacks,
            "first_seen_time": times().min(),
            "last_seen_time": times().max(),
        },
        "attacks": attacks,
        "device": { "hostname": envelope.host, "type_id": 0, "type": "Unknown" },
        "actor": {
            "app_name": envelope.agent,
            "user": { "name": envelope.user },
            "session": { "uid": envelope.session_id },
            "process": actor(&alert.lineage),
        },
        "evidences": evidence.collect::<Vec<_>>(),
        "unmapped": {
            "mode": alert.mode, "signals": alert.signals, "risk": alert.risk, "crossings": alert.crossings,
            "usual": alert.usual, "workspace": alert.workspace, "container": alert.container,
            "coverage": alert.coverage, "refused": alert.refused, "stopped": alert.stopped, "hosts": alert.hosts,
        },
    });
    prune(&mut finding);
    finding
}

fn milliseconds(time: &str) -> Option<i64> {
    time.parse().ok().map(|time: Time| time.0 / 1_000_000)
}

fn attack(id: &str) -> Value {
    let (whole, _) = id.split_once('.').unwrap_or((id, ""));
    let name = techniques::name(id);
    let (first, second) = name.and_then(|name| name.split_once(": ")).unzip();
    json!({
        "technique": { "uid": whole, "name": first.or(name) },
        "sub_technique": (whole != id).then(|| json!({ "uid": id, "name": second })),
    })
}

fn file(path: &str) -> Value {
    json!({ "name": path::file_name(path), "path": path, "type_id": 0, "type": "Unknown" })
}

/// `cmd_line` is what the model asked for, where the arguments are the agent's wrapper around that.
fn line(exe: &str, args: Option<&[String]>, command: Option<&str>) -> Option<String> {
    command.map(str::to_owned).or_else(|| args.map(|args| text::command_line(exe, args)))
}

fn process(pid: u32, exe: &str, line: Option<String>) -> Value {
    json!({ "pid": pid, "name": path::file_name(exe), "file": file(exe), "cmd_line": line })
}

/// The process that acted, with its parent, and all above it as its ancestry.
fn actor(lineage: &[ProcessRecord]) -> Value {
    let line_of =
        |record: &ProcessRecord| line(&record.exe, Some(&record.args), record.command.as_deref());
    let mut upwards = lineage.iter().rev();
    let Some(last) = upwards.next() else { return Value::Null };
    let mut actor = process(last.pid, &last.exe, line_of(last));
    actor["parent_process"] = json!(upwards.clone().next().map(|parent| process(
        parent.pid,
        &parent.exe,
        line_of(parent)
    )));
    let ancestor = |record: &ProcessRecord| json!({ "pid": record.pid, "name": path::file_name(&record.exe), "path": record.exe, "cmd_line": line_of(record) });
    actor["ancestry"] = upwards.map(ancestor).collect();
    actor
}

fn evidence(action: &ActionRecord, step: Option<&String>) -> Value {
    let mut evidence = json!({
        "name": step,
        "data": {
            "time": action.envelope.time, "turn": action.turn, "capability": action.capability,
            "operation": name_of(action.operation), "outcome": action.outcome,
            "resource_class": action.resource_class, "resource_hash": action.resource_hash,
            "resource": action.names.as_ref().map(|names| &names.resource),
        },
    });
    let Some(names) = &action.names else { return evidence };
    evidence["process"] = process(
        action.pid,
        &names.exe,
        line(&names.exe, names.args.as_deref(), names.command.as_deref()),
    );
    if let Ok(address) = names.resource.parse::<SocketAddr>() {
        let side =
            if action.capability == Capability::Listen { "src_endpoint" } else { "dst_endpoint" };
        evidence[side] =
            json!({ "ip": address.ip(), "port": address.port(), "hostname": names.host_name });
    } else if action.operation == Operation::Lookup {
        evidence["query"] = json!({ "hostname": names.resource });
    } else if names.resource.starts_with('/') {
        evidence["file"] = file(&names.resource);
    }
    evidence
}

/// The schema has no nulls, and an empty list says nothing.
fn prune(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| {
                !value.is_null() && !value.as_array().is_some_and(Vec::is_empty)
            });
            fields.values_mut().for_each(prune);
        }
        Value::Array(items) => items.iter_mut().for_each(prune),
        _ => {}
    }
}
