//! Rust programs that the tasks run, each at a pinned version.

use std::process::Command;

use anyhow::Result;

use crate::host;

pub struct Tool {
    pub name: &'static str,
    pub version: &'static str,
}

impl Tool {
    /// Builds it where it is missing: unoptimised, since that takes far longer than running it.
    pub fn command(&self) -> Result<Command> {
        let Self { name, version } = self;
        let program = host::root().join("target/tools/bin").join(name);
        let said = Command::new(&program).arg("--version").output();
        if !said.is_ok_and(|said| String::from_utf8_lossy(&said.stdout).contains(version)) {
            let mut install = host::cargo();
            install.env("CARGO_PROFILE_DEV_DEBUG", "false");
            install.args(["install", "--quiet", "--debug", "--locked", "--force"]);
            install.args(["--root", "target/tools", "--target-dir", "target/tools/build"]);
            host::run(install.arg(format!("{name}@{version}")))?;
        }
        let mut command = Command::new(program);
        command.current_dir(host::root());
        Ok(command)
    }
}
