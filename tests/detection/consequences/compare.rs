//! Trying new settings on past sessions.

use serde_json::Value;

use crate::support::{Sandbox, THEFT, assert_holds, succeed, text};

#[test]
fn stored_sessions_and_traces_show_what_a_rule_would_have_changed() {
    let sandbox = Sandbox::new();
    let flagged = sandbox.play(&["ls", "uname -a"]);
    sandbox.play(&["ls", "uname -r"]);
    sandbox.play(&[THEFT]);
    let before = succeed(&mut sandbox.sensor("alerts list")).stdout;
    let settings = sandbox.configure(
        "[[commands]]\nid = 'no-uname'\nseverity = 'low'\nreason = 'A trial.'\ncommand = 'uname -a|--all'\n\
        [[allow]]\nprogram = 'curl'",
    );
    let compare = || {
        let mut replay = sandbox.sensor("replay");
        replay.args(["--compare", &settings]);
        replay
    };

    let shown = succeed(&mut compare()).stdout;
    assert_holds(
        &shown,
        &["no-uname", "id_ed25519", "of 3 sessions, 1 would gain an alert, and 1 would lose one"],
    );
    let lines = succeed(compare().arg("--json").arg(&flagged.trace)).stdout;
    let difference: Value = serde_json::from_str(&lines).unwrap();
    assert_eq!((text(&difference, "change"), text(&difference, "rule")), ("added", "no-uname"));
    assert_eq!(text(&difference, "session_id"), text(&flagged.snapshots[0], "session_id"));
    assert_eq!(succeed(&mut sandbox.sensor("alerts list")).stdout, before);
}
