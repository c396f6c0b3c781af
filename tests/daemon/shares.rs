//! No session takes the kernel's room from another, even while the daemon does nothing at all.

use std::{fs, path::PathBuf};

use aya::maps::{HashMap, Map, MapData};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{
    Background, Daemon, Sandbox, THEFT, assert_holds, pause, python, signal_names, succeed, text,
    wait_until,
};

const MAKE_NAP: &str = r"printf '#!/bin/sh\n: > napping.$$; exec sleep 60' > nap; chmod +x nap";

/// Each is a start time, a session number, and what no test needs.
type Members = HashMap<MapData, u32, [u64; 4]>;

fn members_pin() -> PathBuf {
    let pins = fs::read_dir("/sys/fs/bpf/agent-sensor").unwrap().next().unwrap().unwrap();
    pins.path().join("v1/MEMBERS")
}

fn members() -> Members {
    Map::HashMap(MapData::from_pin(members_pin()).unwrap()).try_into().unwrap()
}

/// Forks so many processes that stay, and waits for the test's word before it ends them.
fn crowd(count: u32, name: &str) -> String {
    python(&format!(
        "import time
        children = [os.fork() or os.execv('/bin/sleep', ['sleep', '60']) for _ in range({count})]
        open('{name}.reached', 'w')
        while os.path.exists('{name}.reached') and not os.path.exists('{name}.passed'): time.sleep(0.05)
        for child in children: os.kill(child, 9), os.wait()"
    ))
}

/// An agent that the daemon has confirmed, and that waits before its steps.
fn waiting(daemon: &Daemon, name: &str, steps: &[&str]) -> Background {
    let agent = Background::start(&mut daemon.agent(&[&[&*pause(name)], steps].concat()));
    daemon.sandbox.await_pause(name);
    daemon.status();
    agent
}

fn lost(snapshots: &[Value]) -> u64 {
    snapshots.last().unwrap()["lost_events"].as_u64().unwrap()
}

#[test]
fn sessions_that_fill_their_share_of_processes_alert_and_leave_another_watched() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "[daemon]\nprocess_limit = 16");
    // A script may be an agent, and so the kernel reports it whoever runs it.
    sandbox.prepare(MAKE_NAP);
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
        daemon
            .sessions()
            .iter()
            .filter(|session| session["lost_events"].as_u64() >= Some(30))
            .count()
            == 2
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
fn the_limit_of_processes_holds_while_the_daemon_is_held_up_and_exits_give_room_back() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "[daemon]\nprocess_limit = 16");
    let _agent = waiting(&daemon, "begun", &[&crowd(100, "full"), &crowd(8, "few")]);
    daemon.signal(Signal::SIGSTOP);
    sandbox.end_pause("begun");
    sandbox.await_pause("full");
    let count = members().keys().count();
    daemon.signal(Signal::SIGCONT);
    assert_eq!(count, 16);
    sandbox.end_pause("full");
    sandbox.await_pause("few");
    assert_eq!(members().keys().count(), 2 + 8);
    sandbox.end_pause("few");
    assert_holds(text(&daemon.next_ended().alerts[0], "summary"), &["so many processes"]);
}

#[test]
fn it_holds_while_no_daemon_runs_and_the_next_one_counts_on_and_alerts() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox, "[daemon]\nprocess_limit = 16");
    let stay = "for _ in {1..40}; do sleep 60 & done; : > full.reached";
    // It goes on forking, also while the next daemon starts.
    let more = "until [ -e full.passed -o ! -e full.reached ]; do sleep 60 & sleep 0.01; done";
    let _agent = waiting(&daemon, "begun", &[&format!("{stay}; {more}; kill $(jobs -p)")]);
    daemon.stop();
    sandbox.end_pause("begun");
    sandbox.await_pause("full");
    assert_eq!(members().keys().count(), 16);
    daemon.resume();
    wait_until("it has alerted", || !daemon.records("alerts").is_empty());
    assert_holds(text(&daemon.records("alerts")[0], "summary"), &["so many processes"]);
    assert_eq!(members().keys().count(), 16);
    sandbox.end_pause("full");
}

#[test]
fn a_candidate_gets_one_allowance_however_many_scripts_it_runs() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::start(&sandbox, "");
    let source =
        "int main(void) { for (int it = 0; it < 2200; it++) if (!fork()) return pause(); }";
    sandbox.write("crowd.c", &format!("#include <unistd.h>\n{source}"));
    sandbox.prepare(r"cc -static -o crowd ~/crowd.c; printf '#!/bin/sh\nexec ./crowd' > script");
    sandbox.prepare("chmod +x script");
    daemon.signal(Signal::SIGSTOP);
    let mut agent = Background::start(&mut daemon.agent(&["./script &>/dev/null"; 2]));
    assert!(agent.0.wait().unwrap().success());
    let count = members().keys().count();
    daemon.signal(Signal::SIGCONT);
    assert_eq!(daemon.scope.pids().len(), 4400);
    // The agent, its shell and the script were among the 4,096.
    assert!((4093..4096).contains(&count), "{count}");
    wait_until("it has alerted", || !daemon.records("alerts").is_empty());
    assert_holds(text(&daemon.records("alerts")[0], "summary"), &["so many processes"]);
}

/// Gives the only session so many more members, and returns its number.
fn add_members(count: usize) -> u64 {
    // A host may have too few process ids for the real thing. These lie beyond any host's.
    let mut table = members();
    let (_, mut member) = table.iter().next().unwrap().unwrap();
    member[2] = u64::MAX >> 1;
    (1 << 23..).take(count).for_each(|id| table.insert(id, member, 0).unwrap());
    member[1]
}

/// Returns the agent that has them, and its session's number.
fn fill_table(daemon: &mut Daemon, count: usize) -> (Background, u64) {
    let agent = waiting(daemon, "first", &[]);
    daemon.stop();
    let number = add_members(count);
    daemon.resume();
    (agent, number)
}

#[test]
fn candidates_leave_half_of_the_reserve_and_an_agent_among_them_is_adopted() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox, "[daemon]\nprocess_limit = 32768");
    let _first = fill_table(&mut daemon, 32_768 + 2000);
    sandbox.prepare(MAKE_NAP);
    daemon.signal(Signal::SIGSTOP);
    let naps = "for _ in {1..100}; do ./nap &>/dev/null & done";
    succeed(daemon.scope.as_user(&sandbox).args(["bash", "-c", naps]));
    wait_until("all have run", || sandbox.prepare("ls").matches("napping").count() == 100);
    let _agent = Background::start(&mut daemon.agent(&[&pause("late"), THEFT]));
    sandbox.await_pause("late");
    let count = members().keys().count();
    daemon.signal(Signal::SIGCONT);
    assert!((32_768 + 2040..=32_768 + 2050).contains(&count), "{count}");
    wait_until("it is adopted", || daemon.sessions().len() == 2);
    sandbox.end_pause("late");
    daemon.next_ended().only_alert();
    sandbox.end_pause("first");
}

#[test]
fn an_agent_that_finds_no_room_at_all_is_adopted_once_there_is_some() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox, "[daemon]\nprocess_limit = 32768");
    sandbox.prepare("mkfifo word; cp /usr/bin/cat ~/.local/bin/goose");
    let goose = [&*sandbox.expand("~/.local/bin/goose"), "word"];
    let first = Background::start(daemon.scope.as_user(&sandbox).args(goose));
    wait_until("it is found", || daemon.sessions().len() == 1);
    daemon.stop();
    add_members(36_863);
    let _late = Background::start(daemon.scope.as_user(&sandbox).args(goose));
    wait_until("it runs", || daemon.scope.pids().len() == 2);
    daemon.resume();
    wait_until("it says so", || daemon.status()["problems"].to_string().contains("nearly full"));
    assert_eq!(daemon.sessions().len(), 1);
    // Its exit gives its place back.
    drop(first);
    wait_until("it is adopted", || daemon.sessions().len() == 2);
}

#[test]
fn a_full_table_still_has_room_for_a_small_session() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::start(&sandbox, "[daemon]\nprocess_limit = 32768");
    let (_first, crowded) = fill_table(&mut daemon, 32_768);
    // Its wait forks, and is refused.
    wait_until("it has alerted", || !daemon.records("alerts").is_empty());
    assert_holds(text(&daemon.records("alerts")[0], "summary"), &["so many processes"]);
    let _second = waiting(&daemon, "second", &[&crowd(300, "full")]);
    sandbox.end_pause("second");
    sandbox.await_pause("full");
    // Its last one came at a sixteenth of what was then left of the reserve of 4,096.
    let second = members().iter().flatten().filter(|member| member.1[1] != crowded).count();
    assert!((238..=242).contains(&second), "{second}");
    let third = daemon.play(&[THEFT]);
    assert_eq!(
        (lost(&third.snapshots), third.only_alert()["severity"].clone()),
        (0, json!("critical"))
    );
    ["first", "full"].into_iter().for_each(|name| sandbox.end_pause(name));
}

#[test]
fn a_flood_of_both_rings_and_of_candidates_costs_another_session_nothing() {
    let sandbox = Sandbox::new();
    let daemon =
        Daemon::start(&sandbox, "[capture]\nbulk_ring_kib = 1024\npriority_ring_kib = 1024");
    let flood = python("for it in range(30_000): open(f'f{it}', 'w'), os.unlink(f'f{it}')");
    let _loud = waiting(&daemon, "loud", &[&flood, &pause("flooded")]);
    // A wait that polls would use up its part of the rings.
    sandbox.prepare("mkfifo word");
    let steps = [": > quiet.reached; read < word", "touch ordinary", THEFT];
    let mut quiet = Background::start(&mut daemon.agent(&steps));
    sandbox.await_pause("quiet");
    daemon.status();
    daemon.signal(Signal::SIGSTOP);
    sandbox.end_pause("loud");
    sandbox.await_pause("flooded");
    // Each of these may be an agent, and has a share of its own.
    sandbox.prepare(r"printf '#!/bin/sh\ntouch s$$.$1; rm s$$.$1' > script; chmod +x script");
    let scripts = "for it in {1..300}; do ./script $it; done";
    succeed(daemon.scope.as_user(&sandbox).args(["bash", "-c", scripts]));
    sandbox.prepare("echo > word");
    let ended = quiet.0.wait().unwrap();
    daemon.signal(Signal::SIGCONT);
    assert!(ended.success());
    let session = daemon.next_ended();
    session.find(json!({"capability": "write", "resource": "~/project/ordinary"}));
    session.only_alert();
    assert_eq!(lost(&session.snapshots), 0);
    sandbox.end_pause("flooded");
    assert!(lost(&daemon.next_ended().snapshots) > 30_000);
}
