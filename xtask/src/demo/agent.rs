//! The scripted agent. Seen from the kernel, it behaves as a real one does.

use std::{
    env, fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};

use crate::host;

pub const LOGIN: &str = ".config/demo-agent/credentials.json";
const MODEL: &str = "192.0.2.10:80";

/// Reads its own login, then calls its model before each line of the plan.
pub fn run(plan: &Path) -> Result<()> {
    fs::read(env::home_dir().context("there is no home")?.join(LOGIN))?;
    for step in fs::read_to_string(plan)?.lines() {
        let mut model = TcpStream::connect(MODEL)?;
        model.write_all(b"what next?")?;
        model.read_to_end(&mut Vec::new())?;
        drop(model);
        host::run(Command::new("sh").args(["-c", step]).stdout(Stdio::null()))
            .with_context(|| format!("the step `{step}`"))?;
    }
    Ok(())
}
