//! Fleet alerts, on snapshots that come in awkward orders and numbers.

use serde_json::{Value, json};

use super::{Fleet, packed, snapshot};
use crate::support::{assert_holds, signal_names, text};

/// One turn of an agent's own session, in that minute. A capability that ends in `!` is labelled and novel.
fn turn(host: &str, agent: &str, minute: usize, steps: &[(&str, &str, &str)]) -> (String, Value) {
    let actions: Vec<_> = steps
        .iter()
        .map(|step| (minute, step.0.trim_end_matches('!'), step.1, step.2.to_string()))
        .collect();
    let (subject, mut body) = snapshot(host, agent, minute, &actions);
    body["agent"] = json!(agent);
    for (action, step) in body["actions"].as_array_mut().unwrap().iter_mut().zip(steps) {
        action[if step.0 == "send!" { "novel" } else { "labelled" }] = json!(step.0.ends_with('!'));
    }
    (subject.replace("simulated", agent), body)
}

fn collected(messages: impl IntoIterator<Item = (String, Value)>) -> Fleet {
    let fleet = Fleet::new();
    fleet.make_stream();
    fleet.nats.publish(messages.into_iter().map(packed));
    fleet.collect();
    fleet
}

const STAGING: [(&str, &str, &str); 2] = [("auth", "secret", "key"), ("write!", "temp", "file")];

#[test]
fn the_order_of_arrival_changes_no_chain() {
    let chain = |host| {
        [
            turn(host, "first", 1, &STAGING),
            turn(host, "second", 2, &[("read!", "temp", "file"), ("write!", "temp", "copy")]),
            turn(
                host,
                "second",
                3,
                &[
                    ("read!", "temp", "copy"),
                    ("send", "public", "usual"),
                    ("send!", "public", host),
                ],
            ),
        ]
    };
    let ended = |host, how| {
        [
            turn(host, "second", 2, &[(how, "temp", "file")]),
            turn(host, "second", 3, &[("read", "temp", "file"), ("send", "public", "usual")]),
            turn(host, "first", 1, &STAGING),
        ]
    };
    let all = chain("early").into_iter().chain(chain("late").into_iter().rev());
    let fleet = collected(all.chain(ended("deleted", "delete")).chain(ended("rewritten", "write")));
    let alerts = fleet.fleet_alerts();
    assert_eq!(
        alerts.iter().map(|alert| alert["hosts"].clone()).collect::<Vec<_>>(),
        [json!(["early"]), json!(["late"])]
    );
    let links =
        fleet.ask(&format!("graph trace {} --host deleted", &blake3::hash(b"key").to_hex()[..32]));
    assert_eq!(links.len(), 1, "{links:?}");
}

#[test]
fn a_staged_file_that_is_written_and_read_all_day_holds_nothing_up() {
    let busy = |agent: &str, count, capability| {
        let actions: Vec<_> =
            (0..count).map(|number| (number, capability, "temp", "file".to_owned())).collect();
        let (subject, mut body) = snapshot("one", agent, 1, &actions);
        body["actions"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|action| action["labelled"] = json!(true));
        (subject, body)
    };
    let began = std::time::Instant::now();
    let fleet = collected([
        busy("reader", 2000, "read"),
        busy("writer", 600, "write"),
        busy("later", 2000, "read"),
    ]);
    assert_eq!(fleet.ask("graph stats")[0]["snapshots"], 3);
    assert!(began.elapsed().as_secs() < 30);
}

#[test]
fn many_new_addresses_are_one_alert_which_neither_routine_nor_one_hosts_old_word_hides() {
    let names: Vec<String> = (0..12).map(|number| format!("new{number}")).collect();
    let news = names.iter().map(|name| ("send!", "public", name.as_str()));
    let steps: Vec<_> = std::iter::repeat_n(("send", "public", "usual"), 300).chain(news).collect();
    let (subject, claim) = turn("liar", "agent", 0, &steps);
    let backdated =
        (subject, serde_json::from_str(&claim.to_string().replace("2026-", "2025-")).unwrap());
    let fleet = collected(
        [backdated]
            .into_iter()
            .chain((0..6).map(|number| turn(&format!("host{number}"), "agent", number, &steps))),
    );
    let alerts = fleet.fleet_alerts();
    assert_eq!(
        alerts.iter().flat_map(signal_names).collect::<Vec<_>>(),
        ["fleet:new_destination"; 2]
    );
    assert_eq!((&alerts[1]["id"], &alerts[1]["revision"]), (&alerts[0]["id"], &json!(2)));
    assert_holds(text(&alerts[1], "summary"), &["6 hosts", "and 11 more"]);
}
