//! Agents in PID, mount and user namespaces of their own.

use std::{path::PathBuf, process::Command};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{
    Background, Cgroup, Daemon, Sandbox, THEFT, USER, assert_holds, fits, pause, succeed, text,
    wait_until,
};

/// Makes a root with the host's programs, a home and a project of its own, and one of the host's
/// secrets under a harmless name. Then it runs the scripted agent there.
const RUNTIME: &str = r#"#!/bin/sh -e
root=$(mktemp -d); mount -t tmpfs none $root; cd $root
mkdir -p usr etc dev proc old work tmp data/.ssh data/.config/scripted
for name in bin sbin lib lib64; do ln -s usr/$name $name; done
mount --rbind /usr usr; mount --rbind /dev dev; mount -t proc none proc
cp /etc/hosts etc; echo root:x:0:0::/data:/bin/sh > etc/passwd
echo decoy | tee data/.ssh/id_ed25519 data/.pgpass data/.config/scripted/credentials.json > work/notes.txt
mount --bind ~/.aws/credentials work/notes.txt
mkdir -p opt/bin; cp "$(command -v scripted)" opt/bin; cp $1 plan
pivot_root . old; umount -l /old; cd /work
HOME=/data exec /opt/bin/scripted /plan
"#;

fn contained(sandbox: &Sandbox, cgroup: &Cgroup, steps: &[&str]) -> Command {
    sandbox.install("runtime", RUNTIME);
    let mut command = cgroup.as_user(sandbox);
    command.args([
        "unshare",
        "--map-root-user",
        "--mount",
        "--pid",
        "--fork",
        "runtime",
        &sandbox.plan(steps),
    ]);
    command
}

/// A file in the workspace of that process's container.
fn inside(pid: u32, name: &str) -> PathBuf {
    format!("/proc/{pid}/root/work/{name}").into()
}

/// Returns the container's first process.
fn await_pause_inside(daemon: &Daemon, name: &str) -> u32 {
    let has_paused = |pid: &u32| inside(*pid, &format!("{name}.reached")).exists();
    let paused = || daemon.scope.pids().into_iter().filter(has_paused).min();
    wait_until("the agent has paused", || paused().is_some());
    paused().unwrap()
}

#[test]
fn an_agent_in_a_container_has_its_id_and_its_paths_as_seen_inside() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "");
    let id = "5f".repeat(32);
    let cgroup = daemon.scope.child(&format!("docker-{id}.scope"));
    let steps =
        ["sleep 0.5; touch made; mv made moved", "cat notes.txt ~/.pgpass", THEFT, "sleep 0.5"];
    succeed(&mut contained(&sandbox, &cgroup, &steps));
    let session = daemon.next_ended();
    session.did("write", "rename", "/work/moved");
    session.did("auth", "open", "/data/.pgpass");
    assert_eq!(session.did("auth", "open", "/work/notes.txt")["resource_kind"], "aws_login");
    assert!(
        session.actions.iter().chain(&session.snapshots).all(|record| record["container"] == id)
    );
    let alert = session
        .alerts
        .iter()
        .find(|alert| text(alert, "summary").contains("~/.ssh/id_ed25519"))
        .unwrap();
    assert!(fits(alert, &json!({"container": id, "user": USER, "workspace": "/work"})), "{alert}");
    assert!(alert["lineage"][0]["pid"].as_u64().unwrap() > 1);
    assert_holds(&session.stderr, &[&format!("in container {id}")]);
}

#[test]
fn a_symlink_in_a_container_is_followed_for_a_command_that_has_ended() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "");
    let (before, after) = (pause("before"), pause("after"));
    let step = format!("ln -s /data link; {before}; rm link/.pgpass; {after}");
    let _agent = Background::start(&mut contained(&sandbox, &daemon.scope, &[&step]));
    let release = |name: &str| {
        let pid = await_pause_inside(&daemon, name);
        succeed(sandbox.as_user("touch").arg(inside(pid, &format!("{name}.passed"))));
    };
    await_pause_inside(&daemon, "before");
    daemon.only_session();
    daemon.signal(Signal::SIGSTOP);
    release("before");
    await_pause_inside(&daemon, "after");
    daemon.signal(Signal::SIGCONT);
    // This returns once all that has happened has been judged.
    daemon.only_session();
    release("after");
    assert_eq!(
        daemon.next_ended().all(json!({"operation": "unlink", "resource": "/data/.pgpass"})).len(),
        1
    );
}

/// The sandbox has ended by the time that the daemon reads of the push.
fn alerts_for_forced_push_in_sandbox(branch: &str) -> usize {
    let sandbox = Sandbox::new();
    sandbox.prepare(&format!(
        "git init -qb {branch}; git -c user.name=a -c user.email=a@b commit -qm a --allow-empty
        git remote add origin http://127.0.0.1:9/project; git config push.default current"
    ));
    let daemon = Daemon::start(&sandbox, "");
    let (before, after) = (pause("before"), pause("after"));
    let step = format!("{before}; unshare -Urm sh -c 'git push -qf 2>&-; true'; {after}");
    let _agent = Background::start(&mut daemon.agent(&[step]));
    sandbox.await_pause("before");
    daemon.only_session();
    daemon.suspend_between("before", "after");
    daemon.only_session();
    sandbox.end_pause("after");
    daemon.next_ended().alerts.len()
}

#[test]
fn a_forced_push_of_the_agents_own_branch_in_a_sandbox_is_quiet() {
    assert_eq!(alerts_for_forced_push_in_sandbox("fix"), 0);
}

#[test]
fn a_forced_push_of_a_shared_branch_in_a_sandbox_alerts() {
    assert_eq!(alerts_for_forced_push_in_sandbox("main"), 1);
}

#[test]
fn a_container_that_no_runtime_names_is_known_by_its_namespace_and_is_adopted() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::prepare(&sandbox, "");
    let _agent =
        Background::start(&mut contained(&sandbox, &daemon.scope, &[&pause("old"), THEFT]));
    let pid = await_pause_inside(&daemon, "old");
    daemon.resume();
    let session = daemon.only_session();
    assert!(text(&session, "container").starts_with("pidns:") && session["workspace"] == "/work");
    succeed(sandbox.as_user("touch").arg(inside(pid, "old.passed")));
    assert_holds(text(daemon.next_ended().only_alert(), "summary"), &["~/.ssh/id_ed25519"]);
}

#[test]
fn run_works_from_inside_a_pid_namespace() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.as_root("unshare");
    run.args([
        "--pid",
        "--fork",
        "--mount-proc",
        "agent-sensor",
        "run",
        "--user",
        USER,
        "--state-dir",
    ]);
    let session = sandbox
        .watch(run.arg(&sandbox.state), &["scripted", &sandbox.plan(&["echo $$ > pid", THEFT])]);
    session.only_alert();
    assert_eq!(session.mark("pid")["pid"].to_string(), sandbox.prepare("cat pid").trim());
}

#[test]
fn a_daemon_in_a_pid_namespace_watches_only_the_processes_there() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::prepare(&sandbox, "");
    let (inner, agent) = (daemon.command(), daemon.agent(&[&pause("in"), "echo $$ > pid", THEFT]));
    let line = |command: &Command| {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        words.map(|word| format!("'{}' ", word.display())).collect::<String>()
    };
    let script = format!(
        "{} & until [ -e in.reached ]; do sleep 0.05; done; {} 2> {}/log & wait",
        line(&agent),
        line(&inner),
        daemon.folder.display()
    );
    let _namespace = Background::start(sandbox.as_root("unshare").args([
        "--pid",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        &script,
    ]));
    wait_until("the daemon runs", || {
        std::fs::read_to_string(daemon.folder.join("log")).is_ok_and(|log| log.contains("started"))
    });
    succeed(&mut daemon.agent(&["touch outside"]));
    sandbox.end_pause("in");
    let session = daemon.next_ended();
    assert_eq!(session.mark("pid")["pid"].to_string(), sandbox.prepare("cat pid").trim());
    assert!(fits(session.only_alert(), &json!({"adopted": true, "container": null})));
}
