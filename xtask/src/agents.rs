//! Fetching real agents from their registries, and running `tests/real_agents.rs` on them.

use std::process::Command;

use anyhow::Result;

use crate::{host, test};

/// Both are given scripts in forms that change between their releases.
const MINI: &str = "mini-swe-agent==2.4.6";
const GEMINI: &str = "@google/gemini-cli@0.72.0";

pub fn run() -> Result<()> {
    let mut tests = test::command()?;
    // Laid out as `~/.local`, which the tests mount it as.
    let prefix = host::root().join("target/agents");
    let mut pip = Command::new("/usr/bin/pip");
    pip.env("PYTHONUSERBASE", &prefix).env("PIP_BREAK_SYSTEM_PACKAGES", "1");
    host::run(pip.args([
        "install",
        "--quiet",
        "--user",
        "--no-warn-script-location",
        "--no-warn-conflicts",
        MINI,
    ]))?;
    host::run(
        Command::new("npm")
            .args(["install", "--silent", "--global", GEMINI, "--prefix"])
            .arg(&prefix),
    )?;
    host::run(tests.args(["--test", "real_agents"]))
}
