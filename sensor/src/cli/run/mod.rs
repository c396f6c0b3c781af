//! `agent-sensor run`, in three processes.
//!
//! The launcher stays with its caller's user and terminal, starts the command and stands in for it.
//! The sensor starts as root, in a session of its own, where the command can neither stop nor trace it.
//! It starts the capture process, and then gives up root.

pub(crate) mod channel;
mod command;
mod desktop;
mod guarding;
mod launcher;
mod raise;
mod screen;
mod sensor;
mod supervisor;
mod terminal;
mod watched;

use std::{ffi::OsString, path::PathBuf};

use clap::Args;
use sensor_model::verdict::Severity;

pub use self::{launcher::launch, raise::raise, sensor::sense};
use super::{
    options::{ConfigOption, OutputOptions, StateOption},
    overrides::Overrides,
};

/// As with `env` and `timeout`, 125 to 127 say that the command never ran.
pub const SENSOR_FAILED: u8 = 125;
const ALERTED: u8 = 123;

#[derive(Args)]
pub struct Options {
    /// Whose baseline to use [default: told from the command]
    #[arg(long, value_name = "NAME", value_parser = agent_name)]
    agent: Option<String>,
    /// Run the command as this user; needs root
    #[arg(long)]
    user: Option<String>,
    /// Trust this run: learn all that it does, but for floors
    #[arg(long)]
    learn: bool,
    /// Refuse what would raise an alert, before it happens, and let the agent go on
    #[arg(long)]
    guard: bool,
    #[command(flatten)]
    state: StateOption,
    #[command(flatten)]
    config: ConfigOption,
    #[command(flatten)]
    overrides: Overrides,
    /// Exit with 123 where the session raises an alert of this severity or a higher one, and with 125 where part of it still runs
    #[arg(long, value_name = "SEVERITY", ignore_case = true)]
    fail_on: Option<Severity>,
    #[command(flatten)]
    outputs: OutputOptions,
    /// Record the session's events to this file, for `replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The agent and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn agent_name(text: &str) -> Result<String, &'static str> {
    if (1..=255).contains(&text.len()) {
        Ok(text.into())
    } else {
        Err("give a name of 1 to 255 bytes")
    }
}
