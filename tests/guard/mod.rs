//! The mode `guard`. `conformance/guard.rs` has what runs on other kernels too.

mod connections;
mod decisions;
mod failures;
mod harms;
mod honest;
mod races;
mod service;
mod service_failures;

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;

use crate::support::{Background, Sandbox, Session, USER, read_lines, wait_until};

/// A step that must fail, and whose output the agent reads.
fn refused(step: &str) -> String {
    format!("show: set -o pipefail; ! ( {step} )")
}

impl Sandbox {
    #[track_caller]
    fn play_guarded(&self, steps: &[impl AsRef<str>]) -> Session {
        self.play_with(&["--user", USER, "--guard"], steps)
    }
}

/// A guarded run that goes on beside the test.
struct Run {
    launcher: Background,
    alerts: PathBuf,
    log: PathBuf,
}

impl Run {
    fn start(sandbox: &Sandbox, settings: &str, steps: &[impl AsRef<str>]) -> Self {
        let mut run = sandbox.sensor("run");
        run.args(["--user", USER, "--config", &sandbox.configure(settings)]);
        Self::of(sandbox, run, steps)
    }

    fn of(sandbox: &Sandbox, mut run: Command, steps: &[impl AsRef<str>]) -> Self {
        let [alerts, log] = ["alerts", "log"].map(|name| sandbox.new_folder().join(name));
        run.args(["--guard", "--alerts"]).arg(&alerts).args([
            "--",
            "scripted",
            &sandbox.plan(steps),
        ]);
        Self {
            launcher: Background::start(run.stderr(fs::File::create(&log).unwrap())),
            alerts,
            log,
        }
    }

    fn alerts(&self) -> Vec<Value> {
        read_lines(&self.alerts)
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Each of its steps has gone as planned.
    #[track_caller]
    fn finish(&mut self) {
        wait_until("the run has ended", || self.launcher.0.try_wait().unwrap().is_some());
        assert_eq!(self.launcher.0.wait().unwrap().code(), Some(0), "{}", self.log());
    }
}
