//! A new host starts from what the fleet has learned.

use super::Fleet;
use crate::support::{PUSH, ROUTINE, THEFT, finish, succeed};

#[test]
fn a_new_host_gets_the_routine_of_most_and_not_the_theft_of_one() {
    let fleet = Fleet::with_server(super::PARTITIONS);
    let file = fleet.sandbox.write_beside("baseline");
    let fetch = || {
        let mut fetch = fleet.sandbox.sensor("baseline fetch scripted");
        finish(
            fetch
                .args(["--nats", &fleet.nats.url, "--key-file"])
                .arg(&fleet.key)
                .arg("-o")
                .arg(&file),
        )
    };
    let learn = |state, host, more: &[&str]| {
        fleet.play(
            fleet.sensor(state, host, "scripted").arg("--learn"),
            &[&ROUTINE[..], &[PUSH], more, &ROUTINE].concat(),
        );
    };
    // However often it speaks, a host has one vote.
    learn("bad", "bad", &[THEFT]);
    learn("worse", "bad", &[THEFT]);
    fleet.collect();
    fetch().assert_error(1, &["no baseline of scripted", "quorum"]);
    learn("one", "one", &[]);
    learn("two", "two", &[]);
    fleet.collect();
    assert_eq!(fetch().code, Some(0));
    let published =
        serde_json::json!([fleet.nats.records("fingerprint"), fleet.nats.records("baseline")])
            .to_string();
    assert!(
        published.contains("hashed")
            && ["git-credentials", "forge", "curl", "192.0.2"]
                .iter()
                .all(|word| !published.contains(word))
    );

    fleet.play(&mut fleet.sensor("unaided", "unaided", "scripted"), &[PUSH]).only_alert();
    let seeded = |steps: &[&str]| {
        fleet.play(fleet.sensor("new", "new", "scripted").arg("--baseline").arg(&file), steps)
    };
    seeded(&[&ROUTINE[..], &[PUSH]].concat()).assert_quiet();
    seeded(&[THEFT]).only_alert();
    seeded(&["echo >> ~/.bashrc"]).only_alert();
    succeed(fleet.sandbox.sensor("baseline import").arg(&file));
}
