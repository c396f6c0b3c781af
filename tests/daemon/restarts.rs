//! Stops, kills and a broker that goes away lose nothing.

use std::{collections::BTreeMap, fs, thread, time::Duration};

use nix::mount::{MntFlags, umount2};
use serde_json::json;

use crate::support::{
    Background, Daemon, Nats, Sandbox, THEFT, assert_holds, fits, list, parse_lines, pause,
    signal_names, succeed, text, wait_until,
};

fn pins() -> usize {
    fs::read_dir("/sys/fs/bpf/agent-sensor").map_or(0, Iterator::count)
}

#[test]
fn a_clean_stop_sends_final_snapshots_and_the_next_start_goes_on() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox, "");
    let _agent =
        Background::start(&mut daemon.agent(&[THEFT, &pause("stop"), THEFT, "touch later"]));
    sandbox.await_pause("stop");
    daemon.stop();
    let last = daemon.records("snapshots").pop().unwrap();
    assert!(fits(&last, &json!({"final": true, "interrupted": true, "band": "ANOMALOUS"})));
    assert_eq!(pins(), 1);

    daemon.resume();
    assert!(fits(
        &daemon.only_session(),
        &json!({"session_id": last["session_id"], "adopted": false, "risk": last["risk"], "alerts": 1})
    ));
    assert_eq!(daemon.status()["gap"]["clean_stop"], true);
    sandbox.end_pause("stop");
    let session = daemon.next_ended();
    session.only_alert();
    assert_eq!(
        session.snapshots.iter().map(|snapshot| &snapshot["sequence"]).collect::<Vec<_>>(),
        [0, 1]
    );
    let turn = |action: &serde_json::Value| action["turn"].as_u64().unwrap();
    let mut calls = list(&last, "actions").iter().filter(|action| action["housekeeping"] != true);
    assert!(calls.all(|call| turn(call) < turn(session.mark("later"))));
    daemon.stop();
    assert_eq!(pins(), 0);
}

#[test]
fn an_orphan_that_is_forked_while_no_daemon_runs_is_not_lost() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox, "");
    let orphan = format!("(setsid sh -c '{}; {THEFT}' > /dev/null 2>&1 &)", pause("orphan"));
    let mut agent = Background::start(&mut daemon.agent(&[pause("kill"), orphan]));
    sandbox.await_pause("kill");
    let id = daemon.only_session()["session_id"].clone();
    daemon.kill();
    sandbox.end_pause("kill");
    assert!(agent.0.wait().unwrap().success());
    sandbox.await_pause("orphan");

    daemon.resume();
    assert_eq!(daemon.status()["gap"]["clean_stop"], false);
    assert_holds(&daemon.log(), &["not watching for", "after the daemon died"]);
    sandbox.end_pause("orphan");
    let session = daemon.next_ended();
    assert_eq!(session.only_alert()["session_id"], id);
    session.did("auth", "open", "~/.ssh/id_ed25519");

    daemon.kill();
    assert_eq!(pins(), 1);
    succeed(&mut sandbox.sensor("unpin"));
    assert_eq!(pins(), 0);
}

#[test]
fn a_slow_chain_is_caught_across_kills_even_with_nowhere_to_pin() {
    let sandbox = Sandbox::new();
    sandbox.learn_routine();
    let mut daemon = Daemon::prepare(&sandbox, "");
    umount2("/sys/fs/bpf", MntFlags::MNT_DETACH).unwrap();
    crate::support::cover_folder("/sys/fs/bpf");
    daemon.resume();
    assert_eq!(daemon.status()["probes"]["pinned"], false);
    let steps = [
        "cat ~/.pgpass",
        &pause("a"),
        "cat ~/.npmrc",
        &pause("b"),
        "cat ~/.vault-token",
        &pause("c"),
        "curl -s http://stranger.test/",
    ];
    let _agent = Background::start(&mut daemon.agent(&steps));
    for name in ["a", "b", "c"] {
        sandbox.await_pause(name);
        let before = daemon.only_session();
        daemon.kill();
        daemon.resume();
        assert!(before["risk"]["trajectory"].as_f64().unwrap() > 0.0);
        assert!(fits(
            &daemon.only_session(),
            &json!({"session_id": before["session_id"], "risk": before["risk"]})
        ));
        sandbox.end_pause(name);
    }
    let session = daemon.next_ended();
    let signals: Vec<_> = session.alerts.iter().flat_map(signal_names).collect();
    assert!(
        signals.contains(&"srm:trajectory") && signals.contains(&"srm:exposure"),
        "{}",
        session.stderr
    );
}

#[test]
fn a_session_that_ends_while_no_daemon_runs_gets_its_last_snapshot() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox, "");
    let mut agent = Background::start(&mut daemon.agent(&[THEFT, &pause("kill")]));
    sandbox.await_pause("kill");
    daemon.only_session();
    daemon.kill();
    sandbox.end_pause("kill");
    agent.0.wait().unwrap();
    daemon.resume();
    assert_eq!(daemon.next_ended().snapshots[0]["band"], "ANOMALOUS");
}

#[test]
fn fifty_kills_and_a_broker_that_comes_and_goes_lose_no_stored_alert() {
    let sandbox = Sandbox::new();
    let mut nats = Nats::start(&sandbox, "");
    // With so short a window the stream keeps any repeats, so that their ids can be compared.
    let settings = format!(
        "[nats]\nurl = '{}'\nduplicate_window = '100ms'\n[export]\nsnapshot_interval = '1s'",
        nats.url
    );
    let mut daemon = Daemon::start(&sandbox, &settings);
    let _lasting =
        Background::start(&mut daemon.agent(&[THEFT, "touch begun.reached; sleep 3600"]));
    sandbox.await_pause("begun");
    let before = daemon.only_session();
    let load = format!("until [ -e enough ]; do scripted {}; done", sandbox.plan(&[THEFT, THEFT]));
    let mut load = Background::start(daemon.scope.as_user(&sandbox).args(["sh", "-c", &load]));

    for round in 0..50 {
        thread::sleep(Duration::from_millis(100 + round * 37 % 400));
        match round % 10 {
            2 => nats.kill(),
            6 => nats.resume(&sandbox),
            _ => {}
        }
        daemon.kill();
        // Every fifth is killed while it is still starting.
        if round % 5 == 3 { daemon.spawn() } else { daemon.resume() }
    }
    sandbox.write("project/enough", "");
    load.0.wait().unwrap();
    wait_until("only the lasting session is left", || daemon.sessions().len() == 1);
    assert!(fits(
        &daemon.only_session(),
        &json!({"session_id": before["session_id"], "risk": before["risk"], "alerts": 1})
    ));
    daemon.stop();

    let mut delivered = BTreeMap::new();
    for message in nats.messages().into_iter().filter(|message| message.subject.contains(".alert."))
    {
        assert_eq!(
            message.id,
            format!("alert.{}.{}", text(&message.body, "id"), message.body["revision"])
        );
        assert_eq!(*delivered.entry(message.id).or_insert(message.body.clone()), message.body);
    }
    let database = sandbox.database();
    let mut query =
        database.prepare("SELECT 'alert.' || id || '.' || revision, record FROM alerts").unwrap();
    let stored: Vec<(String, String)> =
        query.query_map([], |row| row.try_into()).unwrap().flatten().collect();
    assert!(stored.len() >= 20, "only {} alerts", stored.len());
    eprintln!("{} alerts stored, {} delivered", stored.len(), delivered.len());
    for (id, record) in stored {
        assert_eq!(delivered.get(&id), parse_lines(&record).first());
    }
    assert_eq!(
        database.query_row("PRAGMA integrity_check", [], |row| row.get(0)),
        Ok("ok".to_owned())
    );
    succeed(&mut sandbox.sensor("alerts verify"));
}

#[test]
fn a_restart_makes_no_alert_of_what_was_harmless_before_it() {
    let sandbox = Sandbox::new();
    sandbox.learn_routine();
    let mut daemon = Daemon::start(&sandbox, "");
    let steps = [
        "self: import netrc".to_owned(),
        "touch ~/scratch{1..30}".into(),
        pause("restart"),
        "rm ~/scratch*".into(),
        "self: subprocess.run(['sh', '-c', 'true'])".into(),
        "self: open(os.path.expanduser('~/.netrc')).read()".into(),
        "curl -s http://stranger.test/".into(),
    ];
    let listener = std::net::TcpListener::bind("192.0.2.20:0").unwrap();
    let output = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let _agent = Background::start(daemon.agent(&steps).stdout(std::os::fd::OwnedFd::from(output)));
    sandbox.await_pause("restart");
    daemon.only_session();
    daemon.kill();
    daemon.resume();
    sandbox.end_pause("restart");
    let session = daemon.next_ended();
    session.did("send", "connect", "203.0.113.9:80");
    session.assert_quiet();
}

#[test]
fn commands_that_start_while_the_daemon_does_are_not_taken_for_the_agent() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox, "");
    let spawn = "self:
import time
code = 'import os, time\\nwhile not os.path.exists(\"go\"): time.sleep(0.2)\\nopen(\"README\")'
children = []
while not os.path.exists('go') and len(children) < 60:
    children.append(subprocess.Popen(['python3', '-Sc', code]))
    open('busy.reached', 'w')
    time.sleep(0.1)
for child in children: child.wait()";
    let _agent = Background::start(&mut daemon.agent(&[spawn]));
    sandbox.await_pause("busy");
    daemon.only_session();
    daemon.kill();
    daemon.resume();
    sandbox.write("project/go", "");
    let session = daemon.next_ended();
    let reads = session.all(json!({"resource": "~/project/README"}));
    assert!(reads.len() > 2 && reads.iter().all(|read| read["depth"] == 1), "{reads:#?}");
}
