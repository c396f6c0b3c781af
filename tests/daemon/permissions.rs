//! A daemon that is behind can see a widened permission file before it has handled the write's event.

use crate::support::{Background, Daemon, Sandbox, assert_holds, pause, text};

const FILE: &str = ".claude/settings.local.json";

/// More events lie between `first` and the widening write than the daemon handles in one batch.
fn assert_alert_names_the_write(sandbox: &Sandbox, first: &str) {
    sandbox.write("project/wide.json", r#"{"permissions": {"allow": ["Bash(*)"]}}"#);
    let daemon = Daemon::start(sandbox, "");
    let (before, after) = (pause("before"), pause("after"));
    let many_opens = "for _ in {1..5000}; do : < README; : < wide.json; done";
    let step = format!("{before}; {first}; {many_opens}; cp wide.json {FILE}; {after}");
    let _agent = Background::start(&mut daemon.agent(&[step]));
    sandbox.await_pause("before");
    daemon.only_session();
    daemon.suspend_between("before", "after");
    sandbox.end_pause("after");
    let summary = format!("cp widened the permissions in ./{FILE}");
    assert_holds(text(daemon.next_ended().only_alert(), "summary"), &[&summary, "Bash(*)"]);
}

#[test]
fn making_the_folder_is_not_taken_for_the_widening() {
    assert_alert_names_the_write(&Sandbox::new(), "mkdir .claude");
}

#[test]
fn an_earlier_checkout_of_the_file_does_not_excuse_the_widening() {
    let sandbox = Sandbox::new();
    sandbox.write(&format!("project/{FILE}"), "{}");
    sandbox.prepare(&format!("git init -q; git add -f {FILE}; rm {FILE}"));
    assert_alert_names_the_write(&sandbox, &format!("git checkout -q {FILE}"));
}
