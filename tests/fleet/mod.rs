//! Real sensors with their own state, a real NATS server, and a collector.

mod baselines;
mod benchmark;
mod chains;
mod correlation;
mod delivery;

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};

use crate::support::{Nats, Sandbox, Session, UID, USER, parse_lines, succeed};

/// The server divides the hosts in two.
const PARTITIONS: &str = r#"mappings { "agent-sensor.v1.*.*.*": "agent-sensor.v1.{{wildcard(1)}}.{{wildcard(2)}}.{{wildcard(3)}}.{{partition(2,2)}}" }"#;

struct Fleet {
    nats: Nats,
    key: PathBuf,
    /// The collector's state folder. It is an ordinary user's.
    centre: PathBuf,
    sandbox: Sandbox,
}

impl Fleet {
    fn new() -> Self {
        Self::with_server("")
    }

    fn with_server(settings: &str) -> Self {
        let sandbox = Sandbox::new();
        let (key, centre) = (sandbox.path("key"), sandbox.path("centre"));
        fs::write(&key, "the key of the whole fleet\n").unwrap();
        fs::create_dir(&centre).unwrap();
        std::os::unix::fs::chown(&centre, Some(UID), None).unwrap();
        Self { nats: Nats::start(&sandbox, settings), key, centre, sandbox }
    }

    /// `run`, with this state folder and as this host.
    fn sensor(&self, state: &str, host: &str, agent: &str) -> Command {
        let config =
            self.sandbox.configure(&format!("host = {}\nkey_file = {:?}", json!(host), self.key));
        let mut run = self.sandbox.as_root("agent-sensor");
        run.args([
            "run",
            "--user",
            USER,
            "--agent",
            agent,
            "--config",
            &config,
            "--nats",
            &self.nats.url,
        ]);
        run.arg("--state-dir").arg(self.sandbox.path(&format!("state-{state}")));
        run
    }

    #[track_caller]
    fn play(&self, sensor: &mut Command, steps: &[impl AsRef<str>]) -> Session {
        self.sandbox.watch(sensor, &["scripted", &self.sandbox.plan(steps)])
    }

    fn at_centre(&self, words: &str) -> Command {
        let mut command = self.sandbox.as_user("agent-sensor");
        command.args(words.split(' ')).arg("--state-dir").arg(&self.centre);
        command
    }

    fn collector(&self) -> Command {
        self.at_centre(&format!("collect --nats {}", self.nats.url))
    }

    /// Takes all that is waiting, and returns what the collector said.
    #[track_caller]
    fn collect(&self) -> String {
        succeed(self.collector().arg("--once")).stderr
    }

    #[track_caller]
    fn ask(&self, words: &str) -> Vec<Value> {
        parse_lines(&succeed(self.at_centre(words).arg("--json")).stdout)
    }

    /// As NATS has them.
    fn fleet_alerts(&self) -> Vec<Value> {
        self.nats.records("alert").into_iter().filter(|alert| alert["agent"] == "fleet").collect()
    }

    fn make_stream(&self) {
        self.nats.make_stream("AGENT_SENSOR", &["*"], -1);
    }
}

/// A snapshot with a sensor's fields. Each action is a turn, a capability, a class and a resource.
fn snapshot(
    host: &str,
    session: &str,
    sequence: usize,
    actions: &[(usize, &str, &str, String)],
) -> (String, Value) {
    let time = |offset: usize| format!("2026-01-01T00:{:02}:00.{offset:06}Z", sequence % 60);
    let envelope = |schema, offset| json!({"schema": schema, "time": time(offset), "host": host, "agent": "simulated", "user": USER, "session_id": session});
    let with = |mut record: Value, more: Value| {
        record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        record
    };
    let action = |(offset, (turn, capability, class, resource)): (
        usize,
        &(usize, &str, &str, String),
    )| {
        let operation = if *capability == "send" { "connect" } else { "open" };
        let fields = json!({
            "turn": turn, "pid": 100 + turn, "ppid": 99, "depth": 1, "agent_depth": 0, "capability": capability, "operation": operation,
            "resolved": true, "cut": false, "resource_class": class, "resource_hash": blake3::hash(resource.as_bytes()).to_hex()[..32], "outcome": "ok", "count": 1,
        });
        with(envelope("agent-sensor.action.v1", offset), fields)
    };
    let fields = json!({
        "sequence": sequence, "part": 0, "parts": 1, "final": false, "key_id": "0123456789abcdef", "action_count": actions.len(), "lost_events": 0,
        "flow_matrix": vec![[0; 12]; 12], "resource_flows": vec![[0; 12]; 12], "depth_profile": vec![[0; 8]; 12],
        "risk": {"action": 0.0, "combined": 0.0, "trajectory": 0.0}, "band": "KNOWN_SAFE", "signals": [], "baseline": "mature",
        "actions": actions.iter().enumerate().map(action).collect::<Vec<_>>(),
    });
    (
        format!("agent-sensor.v1.snapshot.{host}.simulated"),
        with(envelope("agent-sensor.snapshot.v1", 999_999), fields),
    )
}

fn packed((subject, body): (String, Value)) -> (String, Vec<u8>) {
    (subject, serde_json::to_vec(&body).unwrap())
}
