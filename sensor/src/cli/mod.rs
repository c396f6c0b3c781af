//! The command line.

mod acceptance;
mod actions;
mod alerts;
mod baseline;
mod checkpoints;
#[cfg(feature = "network")]
mod collect;
mod compare;
mod config;
mod daemon;
mod doctor;
mod examples;
mod flush;
mod graph;
mod manuals;
mod memory;
mod options;
mod output;
mod overrides;
mod replay;
mod report;
pub(crate) mod run;
mod schema;
mod secret_arguments;
mod selection;
mod sensors;
mod sessions;
mod sink;
mod status;
#[cfg(feature = "top")]
mod top;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use sensor_capture::canary;
use sensor_host::console;
use sensor_model::config::expand_home;
use sensor_store::Store;

use self::{
    options::StateOption,
    output::{print, print_line, print_table},
};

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
    Run(run::Options),
    /// Find every agent on this host, and watch it
    Daemon(daemon::Options),
    /// Show how the daemon is doing
    Status(status::Options),
    /// Watch the running sessions, their risk and the latest alerts
    #[cfg(feature = "top")]
    Top(top::Options),
    /// List the running sessions or all, show what one did, and resume or kill one
    Sessions(sessions::Options),
    /// Search what agents have done, or follow it
    Actions(actions::Options),
    /// Write one session as a web page
    Report(report::Options),
    /// Give back the work that a session has destroyed
    Undo(checkpoints::undo::Options),
    /// Show what a session has changed in its workspace, and by which commands
    Diff(checkpoints::diff::Options),
    /// Check that this host can run the sensor, and say how to mend what it cannot
    Doctor(doctor::Options),
    /// Judge recorded traces as if they were live; needs no root
    Replay(replay::Options),
    /// List, show, accept, dismiss and verify alerts
    Alerts(alerts::Options),
    /// See and move what has been learned of each agent
    Baseline(baseline::Options),
    /// Remember findings, IOCs and notes across sessions, and search them
    Memory(memory::Options),
    /// Gather many hosts' records from NATS, and alert on what spans them; needs no root
    #[cfg(feature = "network")]
    Collect(collect::Options),
    /// Follow a resource across sessions, agents and hosts
    Graph(graph::Options),
    /// Check and print the configuration
    Config(config::Options),
    /// Print the JSON Schema of a kind of record
    Schema(schema::Options),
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
    /// Times the engine on these traces
    #[cfg(feature = "benchmarks")]
    #[command(hide = true)]
    InternalBench { traces: Vec<PathBuf> },
    /// What `run` starts through sudo
    #[command(hide = true)]
    InternalRaise { socket: String },
    /// The sensor of a `run`
    #[command(hide = true)]
    InternalSense,
    /// The privileged process of the daemon and of `run`
    #[command(hide = true)]
    InternalCapture,
    /// The process that keeps a session's checkpoint
    #[command(hide = true)]
    InternalWorkspace,
    /// The process that answers a guarded session's calls where the sensor cannot
    #[command(hide = true)]
    InternalStandby,
    #[command(hide = true)]
    InternalExplainer,
}

fn command() -> clap::Command {
    examples::add_to(Arguments::command())
}

/// Runs the `agent-sensor` command with this process's arguments.
pub fn main() -> ExitCode {
    let matches = command().get_matches_from(secret_arguments::take_arguments());
    let command =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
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
        #[cfg(feature = "top")]
        Command::Top(options) => top::watch(&options).map(succeeded),
        Command::Actions(options) => actions::list(&options).map(succeeded),
        Command::Report(options) => report::write(&options).map(succeeded),
        Command::Undo(options) => checkpoints::undo::undo(&options).map(succeeded),
        Command::Diff(options) => checkpoints::diff::diff(&options).map(succeeded),
        Command::InternalWorkspace => sensor_workspace::helper::serve().map(succeeded),
        Command::Schema(options) => schema::write(&options).map(succeeded),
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
        #[cfg(feature = "network")]
        Command::Collect(options) => collect::collect(options).map(succeeded),
        Command::Graph(options) => graph::execute(options).map(succeeded),
        Command::Config(options) => config::execute(options).map(succeeded),
        Command::InternalRaise { socket } => run::raise(&socket).map(succeeded),
        #[cfg(feature = "benchmarks")]
        Command::InternalBench { traces } => crate::benchmarks::run(&traces).map(succeeded),
        Command::InternalCapture => sensor_capture::process::serve().map(succeeded),
        Command::InternalStandby => sensor_capture::guard::standby::serve().map(succeeded),
        Command::InternalExplainer => sensor_capture::guard::explainer::serve().map(succeeded),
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
