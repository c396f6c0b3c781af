//! One collector, and 1,000 simulated hosts with 10 sessions each. `cargo xtask scale` runs it.

use std::{fs, time::Instant};

use serde_json::json;

use super::{Fleet, packed, snapshot};
use crate::support::Background;

const HOSTS: usize = 1000;
const SESSIONS: usize = 10;
const MINUTES: usize = 3;
/// Together they are about as many actions as one command of a coding agent makes.
const TURNS: usize = 6;
const ACTIONS_PER_TURN: usize = 50;

fn minute(sequence: usize) -> impl Iterator<Item = (String, Vec<u8>)> {
    (0..HOSTS * SESSIONS).map(move |session| {
        let action = |number: usize| {
            let turn = sequence * TURNS + number / ACTIONS_PER_TURN;
            match number % ACTIONS_PER_TURN {
                0 => (turn, "send", "public", format!("model {}", turn % 4)),
                1..=4 => (turn, "write", "workspace", format!("{session} {turn} {number}")),
                other => {
                    (turn, "read", "workspace", format!("{session} {}", (turn * 31 + other) % 2000))
                }
            }
        };
        let actions: Vec<_> = (0..TURNS * ACTIONS_PER_TURN).map(action).collect();
        let (subject, mut body) = snapshot(
            &format!("host{}", session % HOSTS),
            &blake3::hash(&session.to_le_bytes()).to_hex()[..32],
            sequence,
            &actions,
        );
        // Each minute every host stages a file that another session reads, and all meet one new address.
        let staged = json!(blake3::hash(b"staged").to_hex()[..32]);
        match session / HOSTS {
            0 => {
                (body["actions"][1]["resource_hash"], body["actions"][1]["labelled"]) =
                    (staged, json!(true));
            }
            1 => body["actions"][60]["resource_hash"] = staged,
            2 => {
                (body["actions"][0]["resource_hash"], body["actions"][0]["novel"]) =
                    (json!(format!("new{sequence}")), json!(true));
            }
            _ => {}
        }
        packed((subject, body))
    })
}

#[test]
#[ignore = "a benchmark"]
fn a_minute_of_a_thousand_hosts() {
    let fleet = Fleet::new();
    fleet.make_stream();
    for sequence in 0..MINUTES {
        let mut bytes = 0;
        fleet.nats.publish(minute(sequence).inspect(|message| bytes += message.1.len()));
        let (began, mut collector) = (
            Instant::now(),
            Background::start(fleet.collector().arg("--once").stderr(std::process::Stdio::null())),
        );
        let mut peak = String::new();
        while collector.0.try_wait().unwrap().is_none() {
            let status = fs::read_to_string(format!("/proc/{}/status", collector.0.id()))
                .unwrap_or_default();
            peak = status
                .lines()
                .find_map(|line| line.strip_prefix("VmHWM:"))
                .map_or(peak, |size| size.trim().into());
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        let (taken, stats) = (began.elapsed(), fleet.ask("graph stats").remove(0));
        assert!(taken.as_secs() < 60, "{taken:?}");
        assert_eq!(stats["snapshots"], (sequence + 1) * HOSTS * SESSIONS);
        let stored = fs::metadata(fleet.centre.join("agent-sensor.db")).unwrap().len();
        println!(
            "minute {sequence}: {} MB on the wire, collected in {taken:.1?} with {peak}; {} MB stored in all",
            bytes / 1_000_000,
            stored / 1_000_000
        );
    }
    let began = Instant::now();
    let links = fleet.ask(&format!("graph trace {}", &blake3::hash(b"7 0 2").to_hex()[..32]));
    println!("a trace of {} links: {:.1?}", links.len(), began.elapsed());
}
