//! The command line.

mod alerts;
mod baseline;
mod collect;
mod config;
mod daemon;
mod doctor;
mod flush;
mod graph;
mod manuals;
mod memory;
mod options;
mod overrides;
mod replay;
mod run;
mod sessions;
mod sink;
mod status;

use std::{
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use clap::{Parser, Subcommand};

use self::options::StateOption;
use crate::{capture::canary, config::expand_home, console, store::Store, text::Printable};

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
    /// Find every agent on this host, and watch it
    #[command(after_help = "Example:\n  sudo agent-sensor daemon --nats nats://127.0.0.1:4222")]
    Daemon(daemon::Options),
    /// Show how the daemon is doing
    Status(status::Options),
    /// List the sessions that are being watched, and resume or kill one
    Sessions(sessions::Options),
    /// Check that this host can run the sensor, and say how to mend what it cannot
    Doctor(doctor::Options),
    /// Judge recorded traces as if they were live; needs no root
    #[command(
        after_help = "Example:\n  agent-sensor replay --state-dir ./trial --alerts alerts.jsonl session.trace"
    )]
    Replay(replay::Options),
    /// List, show, accept, dismiss and verify alerts
    Alerts(alerts::Options),
    /// See and move what has been learned of each agent
    Baseline(baseline::Options),
    /// Remember findings, IOCs and notes across sessions, and search them
    Memory(memory::Options),
    /// Gather many hosts' records from NATS, and alert on what spans them; needs no root
    #[command(after_help = "Example:\n  agent-sensor collect --nats nats://127.0.0.1:4222")]
    Collect(collect::Options),
    /// Follow a resource across sessions, agents and hosts
    Graph(graph::Options),
    /// Check and print the configuration
    Config(config::Options),
    /// Deliver what waits in the outbox, and fail if anything is left
    Flush(flush::Options),
    /// Copy the database into a new state folder, also while the daemon runs
    Backup {
        /// The folder to make
        folder: PathBuf,
        #[command(flatten)]
        state: StateOption,
    },
    /// Remove what a stopped daemon has left in the kernel to follow its sessions
    Unpin(StateOption),
    /// What proves that the probes fire
    #[command(hide = true)]
    InternalCanary,
    /// Writes the packages' manual pages and completions
    #[command(hide = true)]
    InternalManuals { folder: PathBuf },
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
        Command::Daemon(options) => daemon::serve(options),
        Command::Status(options) => status::status(&options).map(succeeded),
        Command::Sessions(options) => sessions::execute(&options).map(succeeded),
        Command::Doctor(options) => doctor::examine(&options),
        Command::Flush(options) => flush::flush(&options).map(succeeded),
        Command::Backup { folder, state } => back_up(&expand_home(&folder), &state).map(succeeded),
        Command::Unpin(state) => daemon::unpin(&state).map(succeeded),
        Command::InternalCanary => canary::sing().map(succeeded),
        Command::InternalManuals { folder } => manuals::write(&folder).map(succeeded),
        Command::Replay(options) => replay::replay(options),
        Command::Alerts(options) => alerts::execute(options).map(succeeded),
        Command::Baseline(options) => baseline::execute(options).map(succeeded),
        Command::Memory(options) => memory::execute(options).map(succeeded),
        Command::Collect(options) => collect::collect(options).map(succeeded),
        Command::Graph(options) => graph::execute(options).map(succeeded),
        Command::Config(options) => config::execute(options).map(succeeded),
        Command::InternalRaise { socket } => run::raise(&socket).map(succeeded),
        Command::InternalSense => run::sense().map(succeeded),
    };
    result.unwrap_or_else(|error| {
        console::say(console::one_line(&error));
        failure
    })
}

fn back_up(folder: &Path, state: &StateOption) -> anyhow::Result<()> {
    Store::open_used(&state.folder()?)?.back_up(folder)?;
    print_line(format_args!("backed up to {}, which serves as a --state-dir", folder.display()))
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
