//! The command line.

mod alerts;
mod baseline;
mod config;
mod options;
mod replay;
mod run;

use std::{
    io::{self, ErrorKind, Write},
    process::ExitCode,
};

use anyhow::Context;
use clap::{Parser, Subcommand};

use crate::{console, text::Printable};

/// Watches AI agents from the kernel, learns their routine, and alerts when one escalates.
#[derive(Parser)]
#[command(name = "agent-sensor", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command and watch it, with all that it starts
    #[command(after_help = "Example:\n  agent-sensor run -- claude")]
    Run(run::Options),
    /// Judge recorded traces as if they were live; needs no root
    #[command(
        after_help = "Example:\n  agent-sensor replay --state-dir ./trial --alerts alerts.jsonl session.trace"
    )]
    Replay(replay::Options),
    /// List, show and accept alerts
    Alerts(alerts::Options),
    /// See and move what has been learned of each agent
    Baseline(baseline::Options),
    /// Check and print the configuration
    Config(config::Options),
    /// What `run` starts through sudo
    #[command(hide = true)]
    InternalRaise { socket: String },
    /// The privileged half of `run`
    #[command(hide = true)]
    InternalSense,
}

/// Runs the `agent-sensor` command with this process's arguments.
pub fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let failure = if matches!(command, Command::Run(_)) {
        run::SENSOR_FAILED.into()
    } else {
        ExitCode::FAILURE
    };
    let succeeded = |()| ExitCode::SUCCESS;
    let result = match command {
        Command::Run(options) => run::launch(options),
        Command::Replay(options) => replay::replay(options),
        Command::Alerts(options) => alerts::execute(options).map(succeeded),
        Command::Baseline(options) => baseline::execute(options).map(succeeded),
        Command::Config(options) => config::execute(options).map(succeeded),
        Command::InternalRaise { socket } => run::raise(&socket).map(succeeded),
        Command::InternalSense => run::sense().map(succeeded),
    };
    result.unwrap_or_else(|error| {
        console::say(one_line(&error));
        failure
    })
}

/// An error and its causes, but for those that its own text already gives.
fn one_line(error: &anyhow::Error) -> String {
    error.chain().map(ToString::to_string).fold(String::new(), |line, cause| match line.as_str() {
        "" => cause,
        _ if line.contains(&cause) => line,
        _ => format!("{line}: {cause}"),
    })
}

/// Writes to standard output. A reader that has seen enough is no error.
fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

fn print_line(line: impl std::fmt::Display) -> anyhow::Result<()> {
    print(format!("{}\n", Printable(&line.to_string())))
}

fn print_table<const COLUMNS: usize>(
    titles: [&str; COLUMNS],
    rows: Vec<[String; COLUMNS]>,
) -> anyhow::Result<()> {
    let rows = [titles.map(String::from)].into_iter().chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| Printable(&cell).to_string())).collect();
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    rows.iter().try_for_each(|row| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}  ", " ".repeat(width - cell.chars().count())));
        print(format!("{}\n", cells.collect::<String>().trim_end()))
    })
}
