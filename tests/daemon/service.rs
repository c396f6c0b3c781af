//! Heartbeats, reloads, systemd's protocol, the doctor and backups.

use std::{fs, os::unix::net::UnixDatagram, time::Duration};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{
    Background, Daemon, Nats, Sandbox, THEFT, assert_holds, children, finish, fits, free_address,
    list, parse_lines, pause, signal, succeed, text, wait_until,
};

#[test]
fn a_heartbeat_goes_to_every_output() {
    let sandbox = Sandbox::new();
    let nats = Nats::start(&sandbox, "");
    let settings = format!(
        "host = 'a.b'\ntags = {{ team = 'blue' }}\n[daemon]\nheartbeat_interval = '200ms'\n[nats]\nurl = '{}'",
        nats.url
    );
    let mut daemon = Daemon::start(&sandbox, &settings);
    wait_until("it has beaten", || {
        nats.messages().iter().any(|message| message.body["event"] == "beat")
    });
    daemon.play(&[THEFT]);
    daemon.stop();

    let beats = daemon.heartbeats("alerts");
    assert_eq!(
        [daemon.heartbeats("actions"), daemon.heartbeats("snapshots")],
        [beats.clone(), beats.clone()]
    );
    let (first, last) = (&beats[0], beats.last().unwrap());
    let wanted = json!({"event": "start", "version": env!("CARGO_PKG_VERSION"), "mode": "alert", "lost_events": 0, "gap": null, "tags": {"team": "blue"}});
    assert!(fits(first, &wanted), "{first}");
    assert_eq!(
        (list(&first["probes"], "firing").len(), list(&first["probes"], "silent").len()),
        (5, 0)
    );
    assert_eq!(last["event"], "stop");
    let head = text(&last["chain"], "hash");
    assert_holds(&succeed(&mut sandbox.sensor("alerts verify")).stdout, &["3 links", head]);
    assert_holds(&daemon.log(), &["started:", "heartbeat:", "stopped:", head]);
    let published: Vec<_> = nats
        .messages()
        .into_iter()
        .filter(|message| message.subject == "agent-sensor.v1.heartbeat.a%2Eb")
        .map(|message| message.body)
        .collect();
    assert_eq!((published.first(), published.last()), (Some(first), Some(last)));
}

#[test]
fn the_daemon_starts_with_the_broker_down_and_delivers_when_it_comes() {
    let sandbox = Sandbox::new();
    let address = free_address();
    let daemon = Daemon::start(&sandbox, &format!("[nats]\nurl = 'nats://me:hunter2@{address}'"));
    let session = daemon.play(&[THEFT]);
    assert_eq!(daemon.status()["outbox"]["waiting"], 3);
    let status = succeed(&mut sandbox.sensor("status")).stdout;
    assert_holds(&status, &["PROBLEM", "cannot publish to NATS", &address]);
    assert!(!(status + &daemon.log()).contains("hunter2"));
    finish(&mut sandbox.sensor("flush --timeout 1")).assert_error(1, &["3 records undelivered"]);

    let nats = Nats::start_at(&sandbox, &address, "authorization { user: me, password: hunter2 }");
    succeed(&mut sandbox.sensor("flush"));
    assert_eq!(
        &nats.messages_with(async_nats::ConnectOptions::with_user_and_password(
            "me".into(),
            "hunter2".into()
        ))[0]
            .body,
        session.only_alert()
    );
    assert_eq!(daemon.status()["problems"], json!([]));
}

#[test]
fn a_reload_reaches_running_sessions_and_a_bad_file_changes_nothing() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "");
    let _agent =
        Background::start(&mut daemon.agent(&[&pause("reload"), "curl -s http://manual.test/"]));
    sandbox.await_pause("reload");
    daemon.reload("tags = { round = '2' }\n[[deny]]\nresource = '198.51.100.7'");
    daemon.reload("mdoe = 'shadow'");
    assert_holds(
        &daemon.status()["problems"].to_string(),
        &["old settings stay", "line 1", "did you mean `mode`"],
    );
    sandbox.end_pause("reload");
    assert_eq!(daemon.next_ended().only_alert()["tags"], json!({"round": "2"}));

    fs::rename(daemon.folder.join("alerts"), daemon.folder.join("rotated")).unwrap();
    daemon.reload("mode = 'shadow'");
    assert_eq!(daemon.status()["problems"], json!([]));
    assert_eq!(daemon.play(&[THEFT]).only_alert()["mode"], "shadow");
    assert_eq!(daemon.records("alerts").len(), 1);
}

#[test]
fn as_a_notify_unit_it_reports_to_systemd_or_says_that_this_build_cannot() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::prepare(&sandbox, "");
    let manager = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let mut command = daemon.command();
    command.env("NOTIFY_SOCKET", sandbox.path("notify")).env("WATCHDOG_USEC", "400000");
    if !cfg!(feature = "systemd") {
        return finish(&mut command).assert_error(1, &["lacks the `systemd` feature", "Type=exec"]);
    }
    let process = Background::start(command.stderr(std::process::Stdio::null()));
    let hear = || {
        let mut message = [0; 64];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    assert_eq!([hear(), hear(), hear()], ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);

    // The watchdog must also hear of a capture process that hangs.
    let capture = children(process.0.id())[0];
    signal(capture, Signal::SIGSTOP);
    manager.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
    let falls_silent = (0..5).any(|_| manager.recv(&mut [0; 64]).is_err());
    signal(capture, Signal::SIGCONT);
    assert!(falls_silent);
    manager.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    assert_eq!(hear(), "WATCHDOG=1");
    signal(process.0.id(), Signal::SIGTERM);
    assert_eq!(
        std::iter::repeat_with(hear).find(|notice| notice != "WATCHDOG=1").unwrap(),
        "STOPPING=1"
    );
}

#[test]
fn the_doctor_tries_each_need_and_gives_each_failure_its_remedy() {
    let sandbox = Sandbox::new();
    let (_daemon, nats) = (Daemon::prepare(&sandbox, ""), Nats::start(&sandbox, ""));
    let findings =
        parse_lines(&succeed(sandbox.sensor("doctor --json").args(["--nats", &nats.url])).stdout);
    let mut passed: Vec<_> = findings
        .iter()
        .filter(|finding| finding["result"] == "ok")
        .map(|finding| text(finding, "check"))
        .collect();
    passed.dedup();
    assert_eq!(
        passed,
        [
            "settings",
            "kernel",
            "btf",
            "privileges",
            "probes",
            "limit",
            "names",
            "pinning",
            "disk",
            "nats"
        ]
    );
    assert!(!sandbox.state.exists());

    let mut doctor = sandbox.as_user("agent-sensor");
    let found = finish(doctor.args([
        "doctor",
        "--state-dir",
        "/etc/state",
        "--nats",
        &format!("nats://me:hunter2@{}", free_address()),
    ]));
    assert_eq!(found.code, Some(1));
    assert_holds(
        &found.stdout,
        &[
            "lacks CAP_BPF",
            "Use sudo",
            "failed   probes",
            "failed   disk",
            "--state-dir",
            "failed   nats",
            "-js",
        ],
    );
    assert!(!found.stdout.contains("hunter2"));
    crate::support::cover_folder("/sys/kernel/btf");
    assert_holds(
        &finish(&mut sandbox.sensor("doctor")).stdout,
        &["failed   btf", "CONFIG_DEBUG_INFO_BTF"],
    );
}

#[test]
fn a_backup_made_while_the_daemon_writes_is_a_whole_state_folder() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "");
    let session = daemon.play(&[THEFT]);
    let load = format!("while scripted {}; do :; done", sandbox.plan(&[THEFT]));
    let _load = Background::start(daemon.scope.as_user(&sandbox).args(["sh", "-c", &load]));
    for _ in 0..5 {
        let copy = sandbox.new_folder().join("copy");
        succeed(sandbox.sensor("backup").arg(&copy));
        for command in [
            &["alerts", "verify"][..],
            &["alerts", "show", text(session.only_alert(), "id")],
            &["baseline", "show", "scripted"],
        ] {
            succeed(sandbox.as_root("agent-sensor").args(command).arg("--state-dir").arg(&copy));
        }
        finish(sandbox.sensor("backup").arg(&copy)).assert_error(1, &["exists already"]);
    }
}
