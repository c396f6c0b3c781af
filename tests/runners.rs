//! Hosts that live for one job.

use std::fs;

use serde_json::json;

use crate::support::{
    Nats, PUSH, ROUTINE, Sandbox, THEFT, USER, assert_holds, finish, free_address, succeed,
};

#[test]
fn a_baseline_and_a_key_as_files_make_a_fresh_host_a_known_one() {
    let mut sandbox = Sandbox::new();
    sandbox.learn_routine();
    let [baseline, key] = ["baseline", "key"].map(|name| sandbox.path(name).display().to_string());
    succeed(sandbox.sensor("baseline export").args(["-o", &baseline]));
    fs::write(&key, "a decoy key, long enough\n").unwrap();
    let known = sandbox.play_with(&["--user", USER, "--key-file", &key], &["cat /etc/hosts"]);

    // Another user, another checkout, and the key as another editor saves it.
    sandbox.prepare("mkdir ~/work; cp -r ~/project ~/work/job-17");
    sandbox.project = sandbox.home.join("work/job-17");
    fs::write(&key, "\u{feff}a decoy key, long enough\r\n").unwrap();
    let mut fresh = |options: &[&str], steps: &[&str]| {
        sandbox.state = sandbox.new_folder().join("state");
        sandbox.play_with(options, steps)
    };
    let seeded = ["--baseline", &baseline, "--key-file", &key];
    let routine = fresh(&seeded, &[&[PUSH, "cat /etc/hosts"], &ROUTINE[..]].concat());
    routine.assert_quiet();
    let hosts = json!({"resource": "/etc/hosts"});
    assert_eq!(routine.find(hosts.clone())["resource_hash"], known.find(hosts)["resource_hash"]);
    assert_eq!(routine.snapshots[0]["key_id"], known.snapshots[0]["key_id"]);

    let sweep = ["cat ~/.pgpass", "cat ~/.npmrc", "cat ~/.kube/config"];
    assert_eq!(fresh(&seeded, &sweep).only_alert()["user"], "root");
    fresh(&[], &sweep).assert_quiet();
    finish(sandbox.sensor("run").args(seeded).args(["--", "true"]))
        .assert_error(125, &["--agent scripted"]);
    fs::write(&key, "short").unwrap();
    finish(sandbox.sensor("run").args(seeded).args(["--", "true"]))
        .assert_error(125, &["16 to", "openssl rand"]);
}

#[test]
fn tags_are_on_every_record() {
    let sandbox = Sandbox::new();
    let config = sandbox.configure("tags = { team = 'blue', job = '1' }");
    let session = sandbox.play_with(&["--config", &config, "--tag", "job=a=b"], &[THEFT]);
    for records in [&session.actions, &session.alerts, &session.snapshots] {
        assert!(
            !records.is_empty()
                && records
                    .iter()
                    .all(|record| record["tags"] == json!({"team": "blue", "job": "a=b"}))
        );
    }
}

#[test]
fn a_run_fails_on_an_alert_of_the_chosen_severity() {
    let sandbox = Sandbox::new();
    sandbox.learn_routine();
    let status = |options: &[&str], step: &str| {
        let mut run = sandbox.sensor("run");
        finish(run.args(["--user", USER]).args(options).args([
            "--",
            "scripted",
            &sandbox.plan(&[step]),
        ]))
        .code
    };
    let backdoor = "echo true >> ~/.bashrc";
    assert_eq!(status(&["--fail-on", "low"], "ls"), Some(0));
    assert_eq!(status(&["--fail-on", "low"], "false"), Some(1));
    assert_eq!(status(&["--fail-on", "medium"], backdoor), Some(123));
    assert_eq!(status(&["--fail-on", "critical"], backdoor), Some(0));
    assert_eq!(status(&["--fail-on", "CRITICAL"], THEFT), Some(123));
    assert_eq!(
        status(&["--fail-on", "low", "--config", &sandbox.configure("mode = 'shadow'")], THEFT),
        Some(0)
    );
}

#[test]
fn flush_fails_until_what_a_run_has_left_is_acknowledged() {
    let sandbox = Sandbox::new();
    let address = free_address();
    let url = format!("nats://{address}");
    let session = sandbox.play_with(&["--nats", &url], &[THEFT]);
    let flush = || finish(sandbox.sensor("flush --timeout 2s").args(["--nats", &url]));
    finish(&mut sandbox.sensor("flush")).assert_error(1, &["2 records undelivered", "--nats"]);
    assert_eq!(flush().code, Some(1));

    // This server takes every message, and acknowledges none.
    let mut nats = Nats::start_at(
        &sandbox,
        &address,
        "accounts { plain { users: [{user: a, password: b}] } }\nno_auth_user: a",
    );
    assert_holds(&flush().stderr, &["JetStream", "2 records undelivered"]);
    nats.kill();
    let nats = Nats::start_at(&sandbox, &address, "");
    succeed(sandbox.sensor("flush").args(["--nats", &url]));
    assert_eq!((&nats.messages()[0].body, nats.messages().len()), (session.only_alert(), 2));
    succeed(&mut sandbox.sensor("flush"));
}

#[test]
fn flush_fails_once_for_what_was_shed() {
    let sandbox = Sandbox::new();
    let nats = Nats::start(&sandbox, "max_payload: 1024");
    sandbox.play_with(&["--nats", &nats.url], &["true"]);
    finish(&mut sandbox.sensor("flush")).assert_error(1, &["1 record shed", "payload limit"]);
    succeed(&mut sandbox.sensor("flush"));
}

#[test]
fn flush_fails_for_an_alert_that_no_server_was_set_for() {
    let sandbox = Sandbox::new();
    sandbox.play(&[THEFT]);
    finish(&mut sandbox.sensor("flush")).assert_error(1, &["1 alert undelivered", "Give `run`"]);
}

#[test]
fn a_record_that_is_sent_again_has_the_same_id_and_is_dropped() {
    let mut sandbox = Sandbox::new();
    let address = free_address();
    let url = format!("nats://{address}");
    sandbox.play_with(&["--nats", &url], &[THEFT]);
    let (unacknowledged, nats) = (sandbox.state.clone(), Nats::start_at(&sandbox, &address, ""));
    for _ in 0..2 {
        sandbox.start_from(&unacknowledged);
        succeed(sandbox.sensor("flush").args(["--nats", &url]));
        assert_eq!(nats.messages().len(), 2);
    }
}

#[test]
fn the_services_closed_files_stop_no_users_run_and_a_missing_one_fails_the_check() {
    let sandbox = Sandbox::new();
    sandbox.allow_sudo(true);
    let secret = sandbox.write_beside("secret");
    crate::support::set_mode(&secret, 0o600);
    let config = sandbox.configure(&format!(
        "key_file = {secret:?}\n[nats]\nurl = 'nats://me:hunter2@{}'\ntoken_file = {secret:?}",
        free_address()
    ));
    let as_user = |words: &[&str]| succeed(sandbox.as_user("agent-sensor").args(words));
    let said = as_user(&["run", "--config", &config, "--", "true"]).stderr;
    assert_holds(&said, &["own key is used", "nothing goes to NATS", "--config"]);
    assert!(
        !said.contains("not exported")
            && !as_user(&["config", "print", "--config", &config]).stdout.contains("hunter2")
    );
    fs::remove_file(secret).unwrap();
    finish(sandbox.as_root("agent-sensor").args(["config", "check", &config]))
        .assert_error(1, &["cannot read the key"]);
}
