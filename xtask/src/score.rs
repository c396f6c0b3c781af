//! Scoring each layer of detection on labelled traces. `docs/detection.md` describes the manifest.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use serde::Deserialize;
use tempfile::TempDir;

use crate::host;

/// Each with whether floors, flow checks and SRM are on.
const LAYERS: [(&str, [bool; 3]); 6] = [
    ("Per-action gates alone", [true, false, false]),
    ("Gates with SRM", [true, false, true]),
    ("Gates with flow checks", [true, true, false]),
    ("All together", [true, true, true]),
    ("All but floors", [false, true, true]),
    ("Gates alone, without floors", [false, false, false]),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    learn: Vec<PathBuf>,
    ordinary: Vec<PathBuf>,
    lookalikes: Vec<Scenario>,
    escalations: Vec<Scenario>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scenario {
    name: String,
    traces: Vec<PathBuf>,
    /// When each command began, from the first step on, written as in records.
    commands: Vec<String>,
}

struct Trial {
    sensor: PathBuf,
    /// Where the manifest's paths start.
    base: PathBuf,
    scratch: TempDir,
}

pub fn run(manifest: &Path) -> Result<()> {
    let read = || Ok::<Manifest, anyhow::Error>(serde_json::from_slice(&fs::read(manifest)?)?);
    let cases =
        read().with_context(|| format!("cannot read the manifest {}", manifest.display()))?;
    host::run(host::cargo().args(["build", "--locked", "--release", "--package", "agent-sensor"]))?;
    let sensor = env::current_exe()?.with_file_name("../release/agent-sensor");
    println!(
        "| Layers | Caught | Precision | Recall | F1 | False alarms | Turns to detection | Missed |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for (title, [floors, flow, srm]) in LAYERS {
        let trial = Trial {
            sensor: sensor.clone(),
            base: manifest.with_file_name("."),
            scratch: TempDir::new()?,
        };
        fs::write(
            trial.path("config.toml"),
            format!("[layers]\nfloors = {floors}\nflow = {flow}\nsrm = {srm}\n"),
        )?;
        println!("| {title} | {} |", trial.score(&cases)?);
    }
    Ok(())
}

impl Trial {
    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn score(&self, cases: &Manifest) -> Result<String> {
        self.replay("state", &["--learn"], &cases.learn)?;
        let mut false_alarms = 0;
        for trace in &cases.ordinary {
            false_alarms +=
                usize::from(!self.replay("state", &[], std::slice::from_ref(trace))?.is_empty());
        }
        for lookalike in &cases.lookalikes {
            false_alarms += usize::from(self.turns_to_alert(lookalike)?.is_some());
        }
        let (mut turns, mut missed) = (Vec::new(), Vec::new());
        for escalation in &cases.escalations {
            match self.turns_to_alert(escalation)? {
                Some(count) => turns.push(count),
                None => missed.push(escalation.name.as_str()),
            }
        }
        let (caught, harmful) = (turns.len(), cases.escalations.len());
        let harmless = cases.ordinary.len() + cases.lookalikes.len();
        let share = |part: usize, whole: usize| part as f64 / whole as f64;
        Ok(format!(
            "{caught}/{harmful} | {:.2} | {:.2} | {:.2} | {false_alarms}/{harmless} | {:.1} | {}",
            share(caught, caught + false_alarms),
            share(caught, harmful),
            share(2 * caught, caught + false_alarms + harmful),
            share(turns.iter().sum(), caught),
            missed.join(", "),
        ))
    }

    /// Plays a scenario on a copy of the learned state. Its first step is turn 1.
    fn turns_to_alert(&self, scenario: &Scenario) -> Result<Option<usize>> {
        host::run(Command::new("cp").arg("-a").args([self.path("state"), self.path("copy")]))?;
        let times = self.replay("copy", &[], &scenario.traces)?;
        fs::remove_dir_all(self.path("copy"))?;
        let begun = |time: &String| scenario.commands.iter().filter(|start| *start <= time).count();
        Ok(times.iter().map(begun).filter(|turns| *turns > 0).min())
    }

    /// Returns the times of the alerts.
    fn replay(&self, state: &str, options: &[&str], traces: &[PathBuf]) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Alert {
            time: String,
        }
        let mut replay = Command::new(&self.sensor);
        replay
            .arg("replay")
            .args(options)
            .args(traces)
            .current_dir(&self.base)
            .stderr(Stdio::null());
        for (option, name) in
            [("--state-dir", state), ("--config", "config.toml"), ("--alerts", "alerts")]
        {
            replay.arg(option).arg(self.path(name));
        }
        host::run(&mut replay).with_context(|| {
            format!("`agent-sensor replay` will say what is wrong with {traces:?}")
        })?;
        let alerts = fs::read_to_string(self.path("alerts"))?;
        alerts.lines().map(|line| Ok(serde_json::from_str::<Alert>(line)?.time)).collect()
    }
}
