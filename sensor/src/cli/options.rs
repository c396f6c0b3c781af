//! Options that several commands share.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use sensor_core::detect::switch_names;
use sensor_export::{Files, LineFile, Pace};
use sensor_host::{
    files::{self, Access},
    hints::Hints,
};
use sensor_model::config::{Config, Sources, expand_home};
use sensor_store::SYSTEM_FOLDER;
use serde::{Deserialize, Serialize};

#[derive(Args)]
pub struct StateOption {
    /// Where baselines and alerts are kept [default: /var/lib/agent-sensor for root and the service, else ~/.local/state/agent-sensor]
    #[arg(long, value_name = "DIR", global = true)]
    pub state_dir: Option<PathBuf>,
}

impl StateOption {
    pub fn hints(&self) -> Hints {
        Hints::new(self.state_dir.as_deref())
    }

    pub fn folder(&self) -> anyhow::Result<PathBuf> {
        let users = || {
            let chosen = env::var_os("XDG_STATE_HOME")
                .map(PathBuf::from)
                .filter(|folder| folder.is_absolute());
            chosen
                .or_else(|| Some(env::home_dir()?.join(".local/state")))
                .context("there is no home folder. Name a state folder with --state-dir")
        };
        match &self.state_dir {
            Some(folder) => Ok(expand_home(folder)),
            None if uses_system_folder() => Ok(SYSTEM_FOLDER.into()),
            None => Ok(users()?.join("agent-sensor")),
        }
    }
}

/// Root does, and so does the service's account, which owns it.
fn uses_system_folder() -> bool {
    let user = nix::unistd::geteuid();
    user.is_root() || fs::metadata(SYSTEM_FOLDER).is_ok_and(|folder| folder.uid() == user.as_raw())
}

#[derive(Args)]
pub struct ConfigOption {
    /// Settings, read together with the conf.d beside them [default: /etc/agent-sensor/config.toml]
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
}

impl ConfigOption {
    pub fn sources(&self) -> anyhow::Result<Sources> {
        Ok(sensor_host::config_files::read_sources(self.config.as_deref())?)
    }
}

/// The settings in force, with the check that only the detectors can make.
pub fn checked_config(sources: &Sources) -> anyhow::Result<Config> {
    let config = sources.config()?;
    if let Some(name) =
        config.layers.off.iter().find(|name| switch_names().all(|known| known != *name))
    {
        let known: Vec<_> = switch_names().collect();
        bail!(
            "`off` under [layers] names `{name}`, which is no detector; use any of {}",
            known.join(", ")
        );
    }
    Ok(config)
}

#[derive(Args)]
pub struct OutputOptions {
    /// Write every action to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    actions: Option<PathBuf>,
    /// Write alerts to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    alerts: Option<PathBuf>,
    /// Write snapshots to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    snapshots: Option<PathBuf>,
    /// Write alerts to this file as OCSF Detection Findings, one to a line
    #[arg(long, value_name = "FILE")]
    ocsf: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OutputKind {
    Actions,
    Alerts,
    Snapshots,
    Ocsf,
    Trace,
}

impl OutputOptions {
    pub fn paths(&self) -> Vec<(OutputKind, PathBuf)> {
        let all = [
            (OutputKind::Actions, &self.actions),
            (OutputKind::Alerts, &self.alerts),
            (OutputKind::Snapshots, &self.snapshots),
            (OutputKind::Ocsf, &self.ocsf),
        ];
        all.into_iter()
            .filter_map(|(kind, path)| Some((kind, expand_home(path.as_ref()?))))
            .collect()
    }
}

/// Opens a file to append to. What it holds stays, so that a start which fails loses nothing.
pub fn open_output(path: &Path) -> anyhow::Result<File> {
    files::open(path, Access::Append).map_err(|error| {
        anyhow!(
            "cannot write to {}: {error}. Name a file in a folder that exists and is writable",
            path.display()
        )
    })
}

/// Empties a regular file. A pipe or a terminal has nothing to empty.
pub fn empty(file: &File) -> std::io::Result<()> {
    if file.metadata()?.is_file() { file.set_len(0) } else { Ok(()) }
}

/// A file is replaced.
pub fn output_or_stdout(path: Option<&Path>) -> anyhow::Result<Box<dyn std::io::Write>> {
    let Some(path) = path.map(expand_home) else { return Ok(Box::new(std::io::stdout())) };
    let file = open_output(&path)?;
    empty(&file).with_context(|| format!("cannot write to {}", path.display()))?;
    Ok(Box::new(file))
}

/// Hands the file back where it is the trace, which is no JSON Lines output.
pub fn attach_output(
    outputs: &mut Files,
    kind: OutputKind,
    name: String,
    file: File,
    pace: Pace,
    config: &Config,
) -> std::io::Result<Option<(String, File)>> {
    let place = match kind {
        OutputKind::Actions => &mut outputs.actions,
        OutputKind::Alerts => &mut outputs.alerts,
        OutputKind::Snapshots => &mut outputs.snapshots,
        OutputKind::Ocsf => &mut outputs.ocsf,
        OutputKind::Trace => return Ok(Some((name, file))),
    };
    *place = Some(LineFile::new(name, file, pace, config.export.file_mib)?);
    Ok(None)
}
