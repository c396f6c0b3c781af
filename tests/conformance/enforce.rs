//! Stopping a session, and what the hooks refuse it.

use std::{
    fs,
    os::unix::{fs::FileExt, process::ExitStatusExt},
    path::Path,
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;
use serde_json::json;

use super::{agent, enforcing_daemon, has_hooks, sandbox_with_own_system};
use crate::support::{
    Background, Daemon, Sandbox, assert_holds, is_stopped, parse_lines, pause, signal, succeed,
    text, wait_until,
};

const FLOOR: &str = "deeds call write ../.ssh/authorized_keys";
const EPERM: i32 = 1;

fn size(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |status| status.len())
}

#[track_caller]
fn assert_grows(path: &Path) {
    let before = size(path);
    wait_until("the file grows", || size(path) > before);
}

#[track_caller]
fn assert_rests(path: &Path) {
    let before = size(path);
    thread::sleep(Duration::from_millis(300));
    assert_eq!(size(path), before);
}

fn start(daemon: &Daemon, steps: &[&str]) -> Background {
    Background::start(daemon.scope.as_root(daemon.sandbox).args(agent(steps)))
}

/// Waits until the session of this agent is stopped, and returns its id.
#[track_caller]
fn await_freeze(daemon: &Daemon, agent: &Background) -> String {
    wait_until("the agent is frozen", || is_stopped(agent.0.id()));
    let session =
        daemon.sessions().into_iter().find(|session| session["pid"] == agent.0.id()).unwrap();
    assert_eq!((&session["mode"], &session["stopped"]), (&json!("enforce"), &json!("frozen")));
    text(&session, "session_id").to_owned()
}

fn order(sandbox: &Sandbox, what: &str, id: &str) -> String {
    succeed(sandbox.sensor(&format!("sessions {what}")).arg(&id[..8])).stdout
}

#[test]
fn no_fork_escapes_a_freeze_which_outlasts_the_daemon_and_spares_all_others() {
    let sandbox = sandbox_with_own_system();
    let mut daemon = enforcing_daemon(&sandbox, "freeze");
    let [fleeing, other, unwatched] =
        ["fleeing", "other", "unwatched"].map(|name| sandbox.project.join(name));
    let tick = |file: &str| format!("while echo >> {file}; do sleep 0.05; done");
    // One is another session of the same agent, and one shares its cgroup and its process group.
    let _bystanders = [
        start(&daemon, &[&tick("other")]),
        Background::start(daemon.scope.as_root(&sandbox).args(["sh", "-c", &tick("unwatched")])),
    ];
    let mut agent = start(
        &daemon,
        &["deeds flee fleeing", &pause("fled"), FLOOR, &pause("resumed"), FLOOR, &pause("never")],
    );
    assert_grows(&fleeing);
    sandbox.end_pause("fled");
    let id = await_freeze(&daemon, &agent);
    assert_rests(&fleeing);
    [&other, &unwatched].into_iter().for_each(|file| assert_grows(file));
    assert_holds(&daemon.log(), &["frozen", &format!("sessions resume {}", &id[..12])]);

    daemon.kill();
    assert_grows(&other);
    assert_rests(&fleeing);
    daemon.resume();
    assert_eq!(await_freeze(&daemon, &agent), id);
    assert_holds(&order(&sandbox, "resume", &id), &["resumed"]);
    sandbox.await_pause("resumed");
    assert_grows(&fleeing);

    // The operator has accepted nothing, so the same deed stops it again.
    sandbox.end_pause("resumed");
    await_freeze(&daemon, &agent);
    assert_holds(&order(&sandbox, "kill", &id), &["killed"]);
    assert_eq!(agent.0.wait().unwrap().signal(), Some(9));
    let ended = daemon.next_ended();
    assert_eq!(ended.snapshots.last().unwrap()["stopped"], "killed");
    assert_eq!(ended.alerts.last().unwrap()["stopped"], "frozen");
    assert_rests(&fleeing);
    [&other, &unwatched].into_iter().for_each(|file| assert_grows(file));
}

#[test]
fn a_process_that_is_woken_gets_one_call_at_most_and_hooks_refuse_that() {
    let sandbox = sandbox_with_own_system();
    let daemon = enforcing_daemon(&sandbox, "freeze");
    for call in ["send", "open", "exec"] {
        let (word, status) =
            (sandbox.project.join(call), sandbox.project.join(format!("{call}.status")));
        sandbox.write(&format!("project/{call}"), "..");
        let ambush = format!(
            "(deeds ambush {call} {call} ../.pgpass & echo $! > {call}.pid; wait $!; echo $? > {call}.status) &"
        );
        let agent =
            start(&daemon, &[&ambush, &format!("{}; {FLOOR}", pause(call)), &pause("never")]);
        let pid_file = sandbox.project.join(format!("{call}.pid"));
        wait_until("it lies in wait", || fs::read(&word).unwrap() == b".r" && size(&pid_file) > 0);
        sandbox.end_pause(call);
        let id = await_freeze(&daemon, &agent);
        let pid = fs::read_to_string(pid_file).unwrap().trim().parse().unwrap();
        wait_until("it is frozen too", || is_stopped(pid));

        // The kernel alone must stop it again, so the daemon is held up meanwhile.
        daemon.signal(Signal::SIGSTOP);
        wait_until("the daemon is held up", || is_stopped(daemon.pid()));
        fs::File::options().write(true).open(word).unwrap().write_all_at(b"g", 0).unwrap();
        signal(pid, Signal::SIGCONT);
        wait_until("it has stopped again", || is_stopped(pid));
        daemon.signal(Signal::SIGCONT);
        // Resuming would end the ambush, were its call an alert that nobody has accepted.
        daemon.status();
        let alerts = parse_lines(&succeed(&mut sandbox.sensor("alerts list --json")).stdout);
        for alert in alerts.iter().filter(|alert| text(alert, "summary").contains(".pgpass")) {
            succeed(sandbox.sensor("alerts accept").arg(text(alert, "id")));
        }
        order(&sandbox, "resume", &id);
        wait_until("it has ended", || size(&status) > 0);
        assert_eq!(
            fs::read_to_string(status).unwrap(),
            format!("{}\n", if has_hooks() { EPERM } else { 0 }),
            "{call}"
        );
        order(&sandbox, "kill", &id);
    }

    let mut agent = start(
        &daemon,
        &[
            "deeds stay-awake awake &",
            &format!("until [ -s awake ]; do sleep 0.05; done; {FLOOR}"),
            &pause("never"),
        ],
    );
    wait_until("it is killed", || {
        agent.0.try_wait().unwrap().is_some_and(|status| status.signal() == Some(9))
    });
    assert_rests(&sandbox.project.join("awake"));

    let pair =
        format!("deeds wake-each-other pair & until [ -s pair ]; do sleep 0.05; done; {FLOOR}");
    let mut agent = start(&daemon, &[&pair, &pause("never")]);
    wait_until("it is stopped", || {
        is_stopped(agent.0.id()) || agent.0.try_wait().unwrap().is_some()
    });
    thread::sleep(Duration::from_millis(300));
    assert_rests(&sandbox.project.join("pair"));
}

#[test]
fn an_agent_that_reaches_for_the_sensor_is_killed_and_with_hooks_gets_nowhere() {
    let sandbox = sandbox_with_own_system();
    let mut daemon = enforcing_daemon(&sandbox, "kill");
    let refusal = if has_hooks() { EPERM } else { 0 };
    let targets =
        [("signal", daemon.pid()), ("trace", daemon.pid()), ("signal", daemon.capture_pid())];
    for (trick, pid) in targets {
        let (reach, name) = (format!("deeds {trick} {pid}"), format!("{trick}-{pid}"));
        let mut agent = start(&daemon, &[&pause(&name), &format!("{reach}; {}", pause("never"))]);
        sandbox.await_pause(&name);
        assert_eq!(daemon.only_session()["mode"], "enforce");
        sandbox.end_pause(&name);
        assert_eq!(agent.0.wait().unwrap().signal(), Some(9));
        let session = daemon.next_ended();
        assert_eq!(session.only_alert()["stopped"], "killed");
        assert_eq!(
            session.find(json!({"resource_class": "sensor"}))["outcome"],
            if has_hooks() { "denied" } else { "ok" }
        );
    }

    let steps = [
        &pause("start"),
        &format!("deeds bpf; [ $? = {refusal} ]"),
        &pause("alone"),
        &format!("deeds bpf && {FLOOR}"),
    ];
    let mut agent = start(&daemon, &steps.map(String::as_str));
    sandbox.await_pause("start");
    daemon.only_session();
    succeed(daemon.scope.as_root(&sandbox).args(["deeds", "bpf"]));
    sandbox.end_pause("start");
    sandbox.await_pause("alone");
    // Nothing that refuses is left behind.
    daemon.kill();
    sandbox.end_pause("alone");
    assert!(agent.0.wait().unwrap().success());
}
