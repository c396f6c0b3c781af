//! Scoring each detector on labelled traces. `docs/detection.md` describes the manifest.

use std::{
    env, fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use tempfile::TempDir;
use xtask::host;

/// The first row has all on. Each other has one of these off, or one of the groups.
const SWITCHES: [&str; 19] = [
    "floors",
    "lost_work",
    "disclosure",
    "environment",
    "source_code",
    "persistence",
    "signals",
    "commands",
    "novelty",
    "labels",
    "exposure",
    "srm",
    "rate",
    "mix",
    "timing",
    "drift",
    "divergence",
    "crossings",
    "depth",
];
const GROUPS: [&[&str]; 2] = [
    &["divergence", "crossings", "depth"],
    &["rate", "mix", "timing", "drift", "divergence", "crossings", "depth"],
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

fn main() -> Result<()> {
    let mut paths = env::args_os().skip(1).map(PathBuf::from);
    run(&paths.next().context("name a manifest")?, paths.next().as_deref())
}

/// Scores `sensor`, or else a release build.
fn run(manifest: &Path, sensor: Option<&Path>) -> Result<()> {
    let read = || Ok::<Manifest, anyhow::Error>(serde_json::from_slice(&fs::read(manifest)?)?);
    let cases =
        read().with_context(|| format!("cannot read the manifest {}", manifest.display()))?;
    let sensor = match sensor {
        Some(sensor) => sensor.canonicalize().context("cannot find the sensor")?,
        None => {
            host::built(host::cargo().args(["build", "--locked", "--release"]), "agent-sensor")?
        }
    };
    let score = |off: &[&str]| {
        let (base, scratch) = (manifest.with_file_name("."), TempDir::new()?);
        let trial = Trial { sensor: sensor.clone(), base, scratch };
        fs::write(trial.path("config.toml"), format!("layers.off = {off:?}\n"))?;
        let title = if off.is_empty() { "nothing".into() } else { off.join(", ") };
        anyhow::Ok(format!("| {title} | {} |", trial.score(&cases)?))
    };
    println!(
        "| Off | Caught | Precision | Recall | F1 | False alarms | Turns to detection | Missed |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let rows: Vec<&[&str]> =
        [&[][..]].into_iter().chain(SWITCHES.chunks(1)).chain(GROUPS).collect();
    for together in rows.chunks(thread::available_parallelism()?.get()) {
        thread::scope(|scope| {
            let running: Vec<_> = together.iter().map(|off| scope.spawn(|| score(off))).collect();
            running.into_iter().try_for_each(|row| {
                println!("{}", row.join().map_err(|_| anyhow!("scoring has panicked"))??);
                anyhow::Ok(())
            })
        })?;
    }
    Ok(())
}

impl Trial {
    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn score(&self, cases: &Manifest) -> Result<String> {
        fs::DirBuilder::new().mode(0o700).create(self.path("state"))?;
        if !cases.learn.is_empty() {
            self.replay("state", &["--learn"], &cases.learn)?;
        }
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
