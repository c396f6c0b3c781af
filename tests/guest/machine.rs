//! Working the guest.

use std::{
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

/// Emulation is slow.
const PATIENCE: Duration = Duration::from_secs(90);

/// A user with a decoy key, and a stand-in where Claude Code's installer puts it.
const FURNISH: &str = r#"
    ip address add 203.0.113.9 dev lo; useradd --create-home user
    runuser -u user -- sh -ec 'cd /home/user; mkdir -p project .ssh .local/share/claude/versions; echo decoy > .ssh/id_ed25519
        cp /usr/bin/xargs .local/share/claude/versions/2.1.69'
"#;

#[track_caller]
pub fn shell(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{script}\n{stdout}{stderr}\n{}", log());
    stdout
}

fn log() -> String {
    let output =
        Command::new("journalctl").args(["--unit", "agent-sensor", "--lines", "40"]).output();
    String::from_utf8_lossy(&output.unwrap().stdout).into_owned()
}

pub fn prepare() {
    assert!(Path::new("/guest/first.deb").exists(), "this is no guest: run `cargo xtask guest`");
    assert_eq!(shell("cat /proc/1/comm"), "systemd\n");
    shell(FURNISH);
}

/// As an unprivileged user, it runs this one command.
pub fn start_agent(command: &str) {
    run_agent(&["--uid=user"], command);
}

/// `options` are those of `systemd-run`.
pub fn run_agent(options: &[&str], command: &str) {
    let mut run = Command::new("systemd-run");
    run.args(["--quiet", "--working-directory=/home/user/project"]).args(options);
    run.args(["/home/user/.local/share/claude/versions/2.1.69", "sh", "-c", command]);
    assert!(run.status().unwrap().success());
}

fn parse_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn ask(command: &str) -> Vec<Value> {
    parse_lines(&shell(&format!("agent-sensor {command}")))
}

pub fn journal(field: &str) -> Vec<Value> {
    parse_lines(&shell(&format!("journalctl --sync; journalctl --all --output json {field}")))
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}\n{}", log());
        thread::sleep(Duration::from_millis(300));
    }
}
