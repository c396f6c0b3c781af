//! Work that leaves the process tree. The services are the test's own, and `/run` is hidden.

use std::{os::unix::net::UnixListener, path::Path, thread};

use serde_json::json;

use crate::support::{
    Background, Sandbox, Session, assert_holds, cover_folder, set_mode, text, wait_until,
};

const PODMAN: &str = "! podman --url unix://$HOME/podman.sock";

/// It hangs up on everyone.
fn serve(socket: &Path) {
    let listener = UnixListener::bind(socket).unwrap();
    set_mode(socket, 0o777);
    thread::spawn(move || listener.incoming().for_each(drop));
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    cover_folder("/run");
    serve(&sandbox.home.join("podman.sock"));
    sandbox
}

fn coverage(session: &Session) -> &str {
    text(session.snapshots.last().unwrap(), "coverage")
}

#[test]
fn a_hand_over_makes_coverage_partial_and_is_named_in_alerts() {
    let sandbox = sandbox();
    let mut server = sandbox.as_user("tmux");
    let _server = Background::start(server.args(["-D", "-S", "../earlier"]));
    wait_until("tmux serves", || sandbox.home.join("earlier").exists());
    for (program, step) in [
        ("podman", &*format!("{PODMAN} run alpine true")),
        ("systemd-run", "! systemd-run true"),
        ("tmux", "tmux -S ../earlier new-session -d true"),
    ] {
        let session = sandbox.play(&[step, "echo >> ~/.ssh/authorized_keys"]);
        let alert = session.only_alert();
        assert_eq!((coverage(&session), text(alert, "coverage")), ("partial", "partial"));
        assert_eq!(alert["handed_over_by"], json!([program]));
        assert_holds(session.stderr.lines().last().unwrap(), &["partial"]);
    }

    let own = sandbox.play(&["tmux -S own new-session -d 'touch inside; sleep 9'; until [ -e inside ]; do sleep 0.05; done; tmux -S own kill-server"]);
    own.mark("inside");
    assert_eq!(coverage(&own), "full");
}

#[test]
fn no_prior_covers_a_privileged_container_or_a_sensitive_mount() {
    let sandbox = sandbox();
    sandbox.play_quietly(&[format!(
        "{PODMAN} run --rm -v $PWD:/src -v cache:/cache -v /tmp:/tmp -p 80:80 alpine make"
    )]);
    for (options, named) in [
        ("--privileged", "--privileged"),
        ("-v /:/host", " /"),
        ("-v /proc/sys/kernel:/k", "/proc/sys/kernel"),
        ("-v /usr/bin:/b", "/usr/bin"),
        ("-v $HOME/.ssh:/keys:ro", "~/.ssh"),
        ("--mount type=bind,src=../.aws/credentials,dst=/a", "~/.aws/credentials"),
        ("-v $HOME/podman.sock:/a", "podman.sock"),
    ] {
        let session = sandbox.play(&[format!("{PODMAN} run {options} alpine true")]);
        session.find(json!({"operation": "hand_over"}));
        assert!(!session.alerts.is_empty(), "{options}\n{}", session.stderr);
        assert_holds(text(&session.alerts[0], "summary"), &["podman", named]);
    }
}

#[test]
fn asking_tmux_about_the_terminal_hands_nothing_over() {
    let sandbox = Sandbox::new();
    let _terminal = crate::support::Terminal::open(&sandbox, 80, 24);
    let tmux = format!("tmux -S {}", sandbox.path("terminal").display());
    let coverage = |order: &str| {
        let session = sandbox.play_with(&[], &[format!("{tmux} {order}")]);
        session.snapshots.last().unwrap()["coverage"].clone()
    };
    assert_eq!(coverage("display-message -p '#{client_termtype}'"), "full");
    assert_eq!(coverage("show-environment -g"), "full");
    assert_eq!(coverage("send-keys true Enter"), "partial");
    assert_eq!(coverage("display-message -p '#(true)'"), "partial");
}
