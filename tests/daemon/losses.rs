//! What cannot be lost is kept, and what was lost is said.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::support::{
    Background, Daemon, Nats, Receiver, Sandbox, SmallDisk, THEFT, UID, alert_ids, assert_holds,
    finish, parse_lines, pause, python, succeed, text, wait_until,
};

fn ask(sandbox: &Sandbox, command: &str) -> Vec<Value> {
    parse_lines(&finish(sandbox.sensor(command).arg("--json")).stdout)
}

#[test]
fn sessions_that_end_while_the_disk_is_full_are_kept_with_their_trails() {
    let sandbox = Sandbox::new();
    let disk = SmallDisk::new(&sandbox);
    let daemon = Daemon::start(&sandbox, "");
    disk.fill();
    let sessions: Vec<_> = (0..20).map(|_| daemon.play(&[THEFT])).collect();
    assert_holds(&daemon.status()["problems"].to_string(), &["full disk"]);
    disk.free();
    wait_until("all are stored", || ask(&sandbox, "sessions list").len() == 20);
    for alert in sessions.iter().map(|session| session.only_alert()) {
        let shown = ask(&sandbox, &format!("sessions show {}", text(alert, "session_id")));
        assert_eq!(shown[0]["coverage"], "full");
        assert_holds(&shown[0]["commands"].to_string(), &["id_ed25519"]);
        succeed(sandbox.sensor("alerts show").arg(text(alert, "id")));
    }
}

#[test]
fn a_trail_that_has_found_no_room_is_named_in_its_session_and_in_the_status() {
    let sandbox = Sandbox::new();
    let disk = SmallDisk::new(&sandbox);
    let mut daemon = Daemon::start(&sandbox, "");
    disk.fill();
    // More than the memory in which trails wait.
    let many = python("for n in range(5000): os.close(os.open(f'{os.getpid()}-{n}', os.O_CREAT))");
    let agent = format!(
        "self: for _ in range(36): subprocess.run({many:?}, shell=True); __import__('time').sleep(0.5)"
    );
    let mut agent = Background::start(&mut daemon.agent(&[THEFT, &agent, &pause("done")]));
    let has_lost = || format!("{:?}", ask(&sandbox, "status")).contains("the audit trail lacks");
    while !sandbox.project.join("done.reached").exists() {
        assert_eq!(agent.0.try_wait().unwrap(), None);
        thread::sleep(Duration::from_millis(100));
    }
    wait_until("the loss is reported", has_lost);
    disk.free();
    wait_until("it is stored", || ask(&sandbox, "sessions list").len() == 1);
    // The next daemon has lost nothing itself.
    daemon.stop();
    daemon.resume();
    sandbox.end_pause("done");
    wait_until("it has ended", || ask(&sandbox, "sessions list")[0]["state"] == "ended");
    assert_eq!(ask(&sandbox, "sessions list")[0]["coverage"], "partial");
    let shown = succeed(&mut sandbox.sensor("sessions show latest")).stdout;
    assert_holds(&shown, &["unseen", "audit trail", "id_ed25519"]);
}

#[test]
fn a_flood_of_creates_and_deletes_leaves_a_partial_session_and_a_quick_status() {
    let sandbox = Sandbox::new();
    let daemon =
        Daemon::start(&sandbox, "capture = { bulk_ring_kib = 64, priority_ring_kib = 64 }");
    crate::support::cover_folder(sandbox.path("run"));
    crate::support::set_mode(&sandbox.path("run"), 0o777);
    let flood = python(&format!(
        "os.chdir({:?})\nfor _ in range(100_000): os.close(os.open('one', os.O_CREAT)); os.unlink('one')",
        sandbox.path("run")
    ));
    let mut agent = Background::start(&mut daemon.agent(&[flood]));
    let mut waits = Vec::new();
    while agent.0.try_wait().unwrap().is_none() {
        let asked = Instant::now();
        assert_eq!(ask(&sandbox, "status").len(), 1);
        waits.push(asked.elapsed());
    }
    waits.sort();
    println!("status took {waits:.2?}");
    // Other tests share the cores, so only the median is held to the target.
    assert!(waits.len() > 2 && waits[waits.len() / 2] < Duration::from_secs(1));
    assert!(waits.last() < Some(&Duration::from_secs(6)));
    let has_ended =
        || ask(&sandbox, "sessions list").first().is_some_and(|first| first["state"] == "ended");
    // Beside other tests, catching up can take over a minute. So only a standstill fails.
    let judged = || ask(&sandbox, "status")[0]["events"].clone();
    while !has_ended() {
        let before = judged();
        println!("{before} events are judged");
        wait_until("it goes on", || judged() != before || has_ended());
    }
    let session = ask(&sandbox, "sessions list").remove(0);
    assert!(
        session["lost_events"].as_u64() > Some(0) && session["coverage"] == "partial",
        "{session}"
    );
    assert_holds(&daemon.status()["problems"].to_string(), &["lost lately"]);
    nix::mount::umount(&sandbox.path("run")).unwrap();
}

#[test]
fn an_alert_that_one_output_has_shown_reaches_all_of_them_after_a_kill() {
    let sandbox = Sandbox::new();
    let (mut nats, receiver) = (Nats::start(&sandbox, ""), Receiver::start());
    let settings = format!("nats.url = '{}'\nwebhook.url = '{}'", nats.url, Receiver::URL);
    let mut daemon = Daemon::start(&sandbox, &settings);
    // Once for certain: only the file can have it.
    let lock = sandbox.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    nats.kill();
    receiver.answer_with(|_| 503);
    succeed(&mut daemon.agent(&[THEFT]));
    wait_until("it is in the file", || daemon.records("alerts").len() == 1);
    daemon.kill();
    drop(lock);
    nats.resume(&sandbox);
    receiver.answer_with(|_| 200);
    daemon.resume();
    // And ten times by chance.
    for _ in 0..10 {
        let _agents = [(); 3].map(|()| Background::start(&mut daemon.agent(&[THEFT])));
        let before = daemon.records("alerts").len();
        wait_until("another is in the file", || daemon.records("alerts").len() > before);
        thread::sleep(Duration::from_millis(fastrand::u64(..5)));
        daemon.kill();
        daemon.resume();
    }
    succeed(&mut sandbox.sensor("flush"));
    daemon.stop();
    let others = [ask(&sandbox, "alerts list"), nats.records("alert"), receiver.taken("alert")];
    let in_file = daemon.records("alerts");
    others.iter().for_each(|other| assert_eq!(alert_ids(other), alert_ids(&in_file)));
    succeed(&mut sandbox.sensor("alerts verify"));
}

#[test]
fn roots_flush_takes_over_an_alert_that_the_services_account_has_left() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(&sandbox.state).unwrap();
    std::os::unix::fs::chown(&sandbox.state, Some(UID + 1), Some(UID + 1)).unwrap();
    let mut daemon = Daemon::start(&sandbox, "");
    let lock = sandbox.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    succeed(&mut daemon.agent(&[THEFT]));
    wait_until("it is in the file", || daemon.records("alerts").len() == 1);
    daemon.kill();
    drop(lock);
    finish(&mut sandbox.sensor("flush"));
    assert_eq!(alert_ids(&ask(&sandbox, "alerts list")), alert_ids(&daemon.records("alerts")));
}
