//! One user's doings neither stall the daemon nor count against another.

use std::{
    io::{self, Write},
    os::unix::net::UnixStream,
    time::Instant,
};

use serde_json::json;

use crate::support::{Daemon, Sandbox, THEFT, assert_holds, succeed};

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
    let ticks_of = |pid: u32| -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    };
    let ticks = ticks_of(daemon.pid()) + ticks_of(daemon.capture_pid());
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
