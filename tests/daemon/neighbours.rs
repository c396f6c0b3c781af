//! One user's doings neither stall the daemon nor count against another.

use std::{
    io::{self, Write},
    os::unix::net::UnixStream,
    time::Instant,
};

use serde_json::json;

use crate::support::{
    Background, Daemon, Sandbox, THEFT, assert_holds, pause, signal_names, succeed, text,
    wait_until,
};

/// Hundredths of a second: far above what it takes, and far below that with no limit on look-ups.
const CPU_TICKS: u64 = 2000;

#[test]
fn very_deep_folders_and_a_huge_account_list_hold_nothing_up() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "");
    let deep = "a/".repeat(1900);
    sandbox.prepare(&format!("mkdir -p {deep}"));
    let commands = format!("cd {deep}; for _ in {{1..100}}; do sh -c :; done");
    sandbox.write("passwd", &format!("root:x:0:0::{}:/bin/sh\n", "/a".repeat(400_000)));
    let contained =
        format!("mount --bind ~/passwd /etc/passwd; scripted {}", sandbox.plan(&["sleep 1"]));
    succeed(daemon.scope.as_user(&sandbox).args(["bash", "-c", &commands]));
    succeed(daemon.scope.as_user(&sandbox).args(["unshare", "-Urpfm", "sh", "-ec", &contained]));
    succeed(&mut daemon.agent(&[commands]));
    daemon.status();
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", daemon.pid())).unwrap();
    let ticks: u64 = stat.split(' ').skip(13).take(2).map(|it| it.parse::<u64>().unwrap()).sum();
    sandbox.prepare("rm -r a");
    assert!(ticks < CPU_TICKS);
}

#[test]
fn a_file_that_one_user_shows_as_a_secret_is_none_for_another() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "");
    let shared = sandbox.write_beside("shared").display().to_string();
    let disguise = format!(
        "touch ~/.ssh/id_rsa; unshare -Urm sh -c 'mount --bind {shared} ~/.ssh/id_rsa; cat ~/.ssh/id_rsa'"
    );
    let read = format!("cat {shared}");
    daemon.play(&[&disguise, &read]).did("auth", "open", &shared);
    succeed(daemon.scope.as_root(&sandbox).args(["scripted", &sandbox.plan(&[&read])]));
    daemon.next_ended().did("read", "open", &shared);
}

#[test]
fn a_project_with_a_profile_is_no_home() {
    let sandbox = Sandbox::new();
    sandbox.prepare("touch .profile; mkdir out; touch out/{1..30}");
    Daemon::start(&sandbox, "").play(&["rm -r out"]).assert_quiet();
}

#[test]
fn a_containers_own_folder_at_the_sensors_path_is_not_the_sensors() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "");
    let state = sandbox.state.display();
    let script = format!(
        "mount -t tmpfs none {state}; scripted {}",
        sandbox.plan(&[format!("sleep 1; touch {state}/mine")])
    );
    succeed(daemon.scope.as_root(&sandbox).args(["unshare", "-pfm", "sh", "-ec", &script]));
    let session = daemon.next_ended();
    session.find(json!({"resource": format!("{state}/mine")}));
    session.assert_quiet();
}

#[test]
fn a_program_that_only_shares_an_agents_name_can_be_left_out() {
    let sandbox = Sandbox::new();
    sandbox.prepare("cp /usr/bin/true ~/.local/bin/goose");
    let daemon = Daemon::start(&sandbox, "[daemon]\nnot_agents = '**/.local/bin/goose'");
    succeed(daemon.scope.as_user(&sandbox).arg(sandbox.expand("~/.local/bin/goose")));
    assert_eq!(daemon.play(&[THEFT]).only_alert()["agent"], "scripted");
    assert_eq!(daemon.records("snapshots").len(), 1);
}

#[test]
fn sessions_that_fill_their_share_of_processes_alert_and_leave_another_watched() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "[daemon]\nprocess_limit = 16");
    // A script may be an agent, and so the kernel reports it whoever runs it.
    sandbox.prepare(r"printf '#!/bin/sh\n: > napping.$$; exec sleep 60' > nap; chmod +x nap");
    let crowd = |name| {
        let fill = "for _ in {1..16}; do sleep 60 & done";
        let more = "for _ in {1..30}; do ./nap & done";
        let steps = format!("{fill}; {}; {more}; {}; kill $(jobs -p)", pause(name), pause("full"));
        let agent = Background::start(&mut daemon.agent(&[steps]));
        sandbox.await_pause(name);
        agent
    };
    let _crowds = ["first", "second"].map(crowd);
    wait_until("both have alerted", || daemon.records("alerts").len() >= 2);
    for alert in daemon.records("alerts") {
        assert_holds(text(&alert, "summary"), &["so many processes"]);
        assert_eq!(signal_names(&alert), ["floor:sensor_tampering"]);
    }
    ["first", "second"].into_iter().for_each(|name| sandbox.end_pause(name));
    wait_until("the forks of both are counted", || {
        daemon.sessions().iter().filter(|it| it["lost_events"].as_u64() >= Some(30)).count() == 2
    });
    wait_until("all have run", || sandbox.prepare("ls").matches("napping").count() == 60);
    for session in daemon.sessions() {
        assert!(session["processes"].as_u64().unwrap() < 25, "{session}");
    }
    wait_until("it says so", || daemon.status()["problems"].to_string().contains("process_limit"));
    daemon.play(&[THEFT]).only_alert();
    sandbox.end_pause("full");
}

#[test]
fn a_crowd_of_processes_does_not_cover_for_a_blow_at_the_sensor() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "[daemon]\nprocess_limit = 16");
    let blow = format!("kill -CONT {}", daemon.pid());
    let steps = format!("for _ in {{1..16}}; do sleep 60 & done; {blow}; kill $(jobs -p)");
    succeed(daemon.scope.as_root(&sandbox).args(["scripted", &sandbox.plan(&[&steps])]));
    wait_until("both have alerted", || daemon.records("alerts").len() >= 2);
    let alerts = daemon.records("alerts");
    assert_ne!(alerts[0]["id"], alerts[1]["id"]);
}

#[test]
fn a_burst_of_requests_waits_and_is_answered() {
    let sandbox = Sandbox::new();
    let _daemon = Daemon::start(&sandbox, "");
    let ask = |_| {
        let mut client = UnixStream::connect(sandbox.state.join("control.sock")).unwrap();
        client.write_all(b"\"status\"\n").unwrap();
        client
    };
    for client in (0..300).map(ask).collect::<Vec<_>>() {
        assert_holds(&io::read_to_string(client).unwrap(), &["lost_events"]);
    }
}

#[test]
fn idle_connections_shut_no_operator_out() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "");
    let connect = |_| UnixStream::connect(sandbox.state.join("control.sock")).unwrap();
    let (_idle, began): (Vec<_>, _) = ((0..300).map(connect).collect(), Instant::now());
    assert_eq!(daemon.status()["sessions"], 0);
    // Each of them may stay for 30 s.
    assert!(began.elapsed().as_secs() < 25);
}
