//! `agent-sensor daemon` and `agent-sensor unpin`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use clap::Args;
use sensor_capture::Pins;
use sensor_export::{Files, Pace};
use sensor_host::{
    console::{self, Level},
    host::canonical,
};
use sensor_model::config::{ListenAddress, expand_home};

use super::{
    options::{ConfigOption, OutputOptions, StateOption, attach_output, open_output},
    overrides::Overrides,
    print_line,
};
use crate::daemon::{
    self, Log, Plan, Settings,
    paths::{self, Scope},
};

#[derive(Args)]
pub struct Options {
    /// Look at nothing outside this cgroup (version 2) and those beneath it
    #[arg(long, value_name = "CGROUP_DIR")]
    scope: Option<PathBuf>,
    #[command(flatten)]
    state: StateOption,
    #[command(flatten)]
    config: ConfigOption,
    /// Where `status` and `sessions` find it [default: /run/agent-sensor/control.sock, or with another state folder control.sock in that]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Serve Prometheus metrics on this port of loopback, or on this ADDRESS:PORT [default: `listen` under [metrics]]
    #[arg(long, value_name = "PORT")]
    metrics: Option<ListenAddress>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    outputs: OutputOptions,
}

pub fn serve(options: Options) -> anyhow::Result<ExitCode> {
    sensor_host::heap::keep_little_spare();
    let _log = Log::start().context("cannot start a thread")?;
    // Told here, while the log still waits for its last entries.
    let served = plan(options).and_then(daemon::serve);
    let served =
        served.inspect_err(|error| console::say_at(Level::Error, console::one_line(error)));
    Ok(if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn plan(options: Options) -> anyhow::Result<Plan> {
    let state_folder = std::path::absolute(options.state.folder()?)?;
    Ok(Plan {
        socket: options
            .socket
            .as_deref()
            .map_or_else(|| paths::default_socket(&state_folder), expand_home),
        scope: options.scope.as_deref().map(Scope::open).transpose()?,
        state_folder,
        hints: options.state.hints(),
        load: Box::new(move || load(&options)),
    })
}

/// Opens the output files anew, so that a reload also follows their rotation.
fn load(options: &Options) -> anyhow::Result<Settings> {
    let sources = options.config.sources()?;
    let mut config = options.overrides.config(&sources)?;
    config.metrics.listen = options.metrics.or(config.metrics.listen);
    let (seeds, mut files) = (options.overrides.seeds(&config)?, Files::default());
    let mut paths = [sources.places, seeds.files.clone()].concat();
    paths.extend(config.login_files().map(|file| canonical(file)));
    for (kind, path) in options.outputs.paths() {
        attach_output(
            &mut files,
            kind,
            path.display().to_string(),
            open_output(&path)?,
            Pace::Live,
            &config,
        )?;
        paths.extend(path.is_file().then(|| canonical(&path)));
    }
    Ok(Settings { config: config.into(), seeds, files, paths })
}

pub fn unpin(state: &StateOption) -> anyhow::Result<()> {
    let folder = state.folder()?;
    ensure!(!paths::is_in_use(&folder), "the daemon is running. Stop it first");
    let pins = Pins::of(&folder);
    let removed = pins.remove().map_err(|error| {
        anyhow::anyhow!("cannot remove {}: {error}. Run as root", pins.folder().display())
    })?;
    print_line(if removed { "the probes are unpinned" } else { "nothing was pinned" })
}
