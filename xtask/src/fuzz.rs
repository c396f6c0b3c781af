//! Fuzzing the decoders, with cargo-fuzz.

use std::{fs, process::Command};

use anyhow::{Context, Result};

use crate::host;

const DECODERS: [&str; 18] = [
    "records",
    "trace",
    "messages",
    "imports",
    "redaction",
    "commands",
    "settings",
    "permissions",
    "checkout",
    "checkpoint",
    "stored_actions",
    "held_calls",
    "held_commands",
    "spool",
    "system_files",
    "internal_messages",
    "requests",
    "retry_after",
];

/// So that it builds with the versions that ship.
fn lock_versions() -> Result<()> {
    fs::copy(host::root().join("Cargo.lock"), host::root().join("fuzz/Cargo.lock"))?;
    Ok(())
}

/// It shares the workspace's folder, which has most dependencies checked already.
pub fn clippy() -> Result<Command> {
    lock_versions()?;
    let mut clippy = host::cargo();
    clippy.args(["clippy", "--manifest-path", "fuzz/Cargo.toml", "--no-default-features"]);
    // SQLite is built once more for this, and optimising it takes most of a minute.
    clippy.arg("--config=profile.dev.package.libsqlite3-sys.opt-level=0");
    clippy.arg("--target-dir").arg(host::root().join("target"));
    Ok(clippy)
}

pub fn run(seconds: &str) -> Result<()> {
    let seconds: u32 = seconds.parse().context("give the seconds for each decoder as a number")?;
    host::install(&[("c++", "g++")])?;
    if !host::has("cargo-fuzz") {
        host::run(host::cargo().args(["install", "--locked", "cargo-fuzz"]))?;
    }
    lock_versions()?;
    let folder = host::root().join("target/fuzz");
    for decoder in DECODERS {
        let corpus = folder.join(decoder);
        fs::create_dir_all(&corpus)?;
        let mut fuzz = host::cargo();
        // The decoders are safe code, and a sanitizer would need a nightly compiler.
        fuzz.args(["fuzz", "run", "--dev", "--sanitizer", "none", "--target-dir"])
            .arg(&folder)
            .arg("decoders")
            .arg(&corpus);
        fuzz.args(["--", "-timeout=10", "-max_len=65536", &format!("-max_total_time={seconds}")]);
        host::run(
            fuzz.arg(format!("-artifact_prefix={}-", corpus.display()))
                .env("DECODER", decoder)
                .env("SEEDS", &corpus),
        )?;
    }
    Ok(())
}
