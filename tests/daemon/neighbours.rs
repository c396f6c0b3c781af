//! One user's doings neither stall the daemon nor count against another.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Daemon, Sandbox, THEFT, python, succeed};

/// Far above what it takes, and far below what it would take with no limit on look-ups.
const PROMPT: Duration = Duration::from_secs(15);

#[test]
fn very_deep_folders_and_a_huge_account_list_hold_nothing_up() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "");
    let deep = python(
        "import os
        for _ in range(1900): os.mkdir('a'); os.chdir('a')
        for _ in range(100): os.system(':')
        for _ in range(1900): os.chdir('..'); os.rmdir('a')",
    );
    sandbox.write("passwd", &format!("root:x:0:0::{}:/bin/sh\n", "/a".repeat(400_000)));
    let contained =
        format!("mount --bind ~/passwd /etc/passwd; scripted {}", sandbox.plan(&["sleep 1"]));
    succeed(daemon.scope.as_user(&sandbox).args(["bash", "-c", &deep]));
    succeed(daemon.scope.as_user(&sandbox).args(["unshare", "-Urpfm", "sh", "-ec", &contained]));
    succeed(&mut daemon.agent(&[deep]));
    let asked = Instant::now();
    daemon.status();
    assert!(asked.elapsed() < PROMPT);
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
