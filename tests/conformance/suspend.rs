//! Time across a suspend.

use std::{fs, time::Duration};

use jiff::Timestamp;
use serde_json::json;

use super::{agent, sandbox, settings};
use crate::support::{Background, Daemon, is_emulated, pause, text};

#[test]
#[ignore = "it suspends the machine, so `cargo xtask conformance` runs it in a guest"]
fn times_are_right_after_a_suspend() {
    assert!(is_emulated(), "this would suspend the machine: run `cargo xtask conformance`");
    let sandbox = sandbox();
    let daemon = Daemon::start(&sandbox, &settings(""));
    let steps = [&pause("awake"), "deeds call write after"];
    let _agent = Background::start(daemon.scope.as_root(&sandbox).args(agent(&steps)));
    sandbox.await_pause("awake");
    let (before, awake) = (Timestamp::now(), std::time::Instant::now());
    fs::write("/sys/class/rtc/rtc0/wakealarm", "+6").unwrap();
    fs::write("/sys/power/state", "mem").unwrap();
    let woken = Timestamp::now();
    let slept = woken.duration_since(before).unsigned_abs().saturating_sub(awake.elapsed());
    assert!(slept > Duration::from_secs(2), "it has slept for only {slept:?}");
    sandbox.end_pause("awake");
    let session = daemon.next_ended();
    let time = text(session.find(json!({"resource": "~/project/after"})), "time").parse().unwrap();
    assert!((woken..Timestamp::now()).contains(&time), "{time} is not after {woken}");
}
