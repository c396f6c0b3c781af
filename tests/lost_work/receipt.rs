//! The few lines with which a session ends, and searching it by its commands.

use serde_json::json;

use crate::support::{Sandbox, assert_holds, parse_lines, python, succeed};

#[test]
fn the_run_the_report_and_the_listing_give_the_same_receipt() {
    let sandbox = Sandbox::with_work();
    let sends = python(
        "import os, socket
        with socket.create_connection(('forge.test', 80)) as peer:
            peer.sendall(b'a' * 1000); os.write(peer.fileno(), b'b' * 2000); peer.sendmsg([b'c' * 4000])
            os.sendfile(peer.fileno(), os.open('local.db', os.O_RDONLY), 0, 8000)
        pass",
    );
    let session = sandbox.play(&[
        "echo new > made",
        "echo more >> README",
        "rm try.sh",
        &sends,
        "cat ~/.netrc",
    ]);
    let lines = ["1 changed, 1 made, 1 deleted; 1 lost", "forge.test (15 kB sent)", "~/.netrc"];
    assert_holds(&session.stderr, &lines);
    assert_holds(&succeed(&mut sandbox.sensor("sessions show latest")).stdout, &lines);
    assert_holds(&succeed(&mut sandbox.sensor("report latest -o /dev/stdout")).stdout, &lines);
    let listed = parse_lines(&succeed(&mut sandbox.sensor("sessions list --json")).stdout);
    assert_eq!(listed[0]["receipt"]["hosts"]["forge.test"], 15_000);
    assert_eq!(listed[0]["receipt"]["secrets"], json!(["~/.netrc"]));
}

#[test]
fn a_session_is_searched_by_a_commands_arguments() {
    let sandbox = Sandbox::with_work();
    sandbox.play(&["git status --short", "sh -c 'git log --one\"\"line'", "ls"]);
    let shown =
        succeed(sandbox.sensor("sessions show latest").args(["--command", "log --oneline"])).stdout;
    assert_holds(&shown, &["turn 2", "git log --oneline"]);
    assert!(!shown.contains("git status"), "{shown}");
}
