//! Work that leaves the process tree. The services are the test's own, and `/run` is hidden.

use std::{os::unix::net::UnixListener, path::Path, thread};

use serde_json::json;

use crate::support::{
    Background, Sandbox, Session, THEFT, assert_holds, cover_folder, pause, set_mode, text,
    wait_until,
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

/// The user's own server, with one shell in it.
fn start_tmux(sandbox: &Sandbox) -> Background {
    let server = Background::start(sandbox.as_user("tmux").args([
        "-f",
        "/dev/null",
        "-D",
        "-S",
        "../earlier",
    ]));
    wait_until("tmux serves", || sandbox.home.join("earlier").exists());
    sandbox.prepare(&format!(
        "{TMUX} new-session -d -s work 'bash --norc'; {}",
        typed("touch ready", "ready")
    ));
    server
}

const TMUX: &str = "tmux -S ../earlier";

/// Types a command that makes this file, and waits for that.
fn typed(command: &str, file: &str) -> String {
    format!("{TMUX} send-keys -t work:0 '{command}' Enter; {}", awaited(file))
}

fn awaited(file: &str) -> String {
    format!("timeout 9 sh -c 'until [ -e {file} ]; do sleep 0.05; done'")
}

#[test]
fn a_window_and_keys_in_an_earlier_tmux_join_the_session() {
    let sandbox = sandbox();
    let _server = start_tmux(&sandbox);
    let session = sandbox.play(&[
        format!("{TMUX} new-window -d 'touch window'; {}", awaited("window")),
        typed("touch keys", "keys"),
        typed(&format!("{THEFT}; touch sent"), "sent"),
    ]);
    // As if the client had started it.
    let places = ["window", "keys", "sent"]
        .map(|name| ["turn", "depth"].map(|field| session.mark(name)[field].clone()));
    assert_eq!(json!(places), json!([[1, 2], [2, 2], [3, 2]]));
    assert_holds(text(session.only_alert(), "summary"), &["curl", "id_ed25519"]);
}

#[test]
fn neither_the_panes_shell_joins_nor_what_the_user_does_next() {
    let sandbox = sandbox();
    let _server = start_tmux(&sandbox);
    let shell: u32 = sandbox
        .prepare(&format!("{TMUX} display -p -t work:0 '#{{pane_pid}}'"))
        .trim()
        .parse()
        .unwrap();
    let steps = [format!("{}; {}", typed("touch agents", "agents"), pause("one"))];
    let session = thread::scope(|scope| {
        scope.spawn(|| {
            sandbox.await_pause("one");
            sandbox.prepare(&typed(&format!("{THEFT}; touch users"), "users"));
            sandbox.prepare(&format!("{TMUX} new-window -d 'touch window'; {}", awaited("window")));
            sandbox.end_pause("one");
        });
        sandbox.play(&steps)
    });
    session.mark("agents");
    session.assert_none(json!({"pid": shell}));
    for name in ["~/project/users", "~/project/window", "~/.ssh/id_ed25519"] {
        session.assert_none(json!({"resource": name}));
    }
    session.assert_quiet();
}
