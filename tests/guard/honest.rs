//! Ordinary work notices nothing.

use serde_json::{Value, json};

use crate::support::{NameServer, PUSH, ROUTINE, Sandbox, Session, USER, in_own_thread, python};

const WORK: [&str; 12] = [
    "python3 app.py manual.test",
    "cp .env $TMPDIR/env; grep -rl DECOY .",
    "mkdir -p build/a; touch build/a/b; mv build/a build/c; ln -s c build/d; rm -r build",
    // Git would read the file a second time if it had changed in the same second as the index.
    "touch -d yesterday README; git init -q .; git add README; git -c user.name=a -c user.email=a@b commit -qm a",
    // Each is killed only once it has started.
    "idle='import os, time; print(os.getpid(), flush=True); time.sleep(60)'
    read -r pid < <(exec python3 -c \"$idle\"); kill $pid
    read -r pid < <(exec setsid python3 -c \"$idle\"); kill -- -$pid",
    "echo new > ~/Documents/mine; echo again > ~/Documents/mine; rm ~/Documents/mine",
    "echo more >> ~/Documents/box0/note0.txt; cat ~/Documents/box0/note0.txt | wc -l",
    "! cat missing; ! ./missing; ! mv missing ~/.bashrc; ! echo > ~/.config/autostart/missing/a",
    // Go's `os.Remove` tries this first.
    "! unlink ~/Documents/box0",
    "python3 -c \"import socket; open('.env').close(); socket.create_server(('127.0.0.1', 8080))\"",
    "python3 -c \"import socket; socket.create_server(('0.0.0.0', 8081)); socket.socket().listen()\"",
    // One file, which no command has changed. Otherwise timing would decide which turn this is.
    "self: open('app.py').read(); open('app.py', 'a').write('#')",
];

/// Without what depends on names that are drawn at random, and on races within a turn.
pub fn actions_by_turn(session: &Session) -> Vec<String> {
    let in_home = |action: &&Value| {
        action["resource_class"] != "temp" && !action["resource"].to_string().contains("/.git")
    };
    let line = |action: &Value| {
        ["turn", "capability", "outcome", "count"].map(|field| action[field].to_string()).join(" ")
    };
    let mut lines: Vec<String> = session.actions.iter().filter(in_home).map(line).collect();
    lines.sort();
    lines
}

pub fn steps() -> Vec<String> {
    ROUTINE
        .iter()
        .chain(&WORK)
        .map(|step| match step.starts_with("self:") {
            true => step.to_string(),
            false => format!("show: {step}"),
        })
        .collect()
}

#[test]
fn it_runs_and_is_recorded_just_as_without_the_guard() {
    let steps = steps();
    let guarded = in_own_thread(|| Sandbox::new().play_guarded(&steps));
    let watched = Sandbox::new().play(&steps);
    guarded.assert_quiet();
    assert_eq!(actions_by_turn(&guarded), actions_by_turn(&watched));
}

#[test]
fn a_learned_use_of_a_secret_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.learn_routine();
    sandbox.play_guarded(&[&ROUTINE[..], &[PUSH]].concat()).assert_quiet();
}

/// The agent edits a file and looks up a name, while its child is on the way to a command that reads
/// a secret variable. That exec fails for its size, so the child stays on the way.
fn assert_held_exec_is_no_part_of_an_edit(command: &str, steps: [&str; 2]) {
    let sandbox = Sandbox::new();
    let _resolver = NameServer::start("127.0.0.1");
    let profile = "[[agents]]
        name = 'scripted'
        programs = '**/bin/scripted'
        habits.housekeeping = ['# snapshot$']";
    let step = format!(
        "self:
import signal
def edit(): open('notes', 'w').close()
def start():
    if os.fork() == 0:
        try: os.execve('/bin/bash', ['bash', '-c', '{command}'], {{'LARGE': 'x' * 200_000}})
        except OSError: os.kill(os.getpid(), signal.SIGSTOP)
    start.child, _ = os.waitpid(-1, os.WUNTRACED)
{}
try: socket.getaddrinfo('updates.example', 443)
except OSError: os.kill(start.child, signal.SIGKILL)",
        steps.join("; ")
    );
    let mut run = sandbox.sensor("run");
    run.args(["--user", USER, "--guard", "--config", &sandbox.configure(profile)]);
    run.env("DEPLOY_TOKEN", "decoy-0123456789abcdef0123456789");
    let session = sandbox.watch(&mut run, &["scripted", &sandbox.plan(&[step])]);
    session.assert_quiet();
    session.find(json!({"resource": "updates.example", "turn": 1}));
}

#[test]
fn housekeeping_that_is_starting_is_no_part_of_the_agents_last_edit() {
    assert_held_exec_is_no_part_of_an_edit("export -p # snapshot", ["edit()", "start()"]);
}

#[test]
fn a_command_that_is_starting_is_no_part_of_the_agents_next_edit() {
    assert_held_exec_is_no_part_of_an_edit("export -p > saved", ["start()", "edit()"]);
}

#[test]
fn a_program_that_has_connected_may_save_a_new_login() {
    let sandbox = Sandbox::new();
    let login = python(
        "peer = socket.create_connection(('packages.test', 80))
        open(os.path.expanduser('~/.ssh/id_new'), 'w+').write('new')",
    );
    sandbox.play_guarded(&[login]).assert_none(json!({"outcome": "refused"}));
}
