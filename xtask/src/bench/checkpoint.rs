//! What a checkpoint costs, beside `git status`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};

use super::{
    figures::{Samples, print_heading, print_row, rounded},
    stage::{CHECKPOINTS, Stage, wait_until},
};
use crate::host;

const ROUNDS: usize = 9;
const CHANGED: usize = 50;
const SOURCE_BYTES: usize = 4000;

/// In milliseconds and megabytes.
#[derive(Default)]
struct Costs {
    status: Samples,
    checkpoint: Samples,
    status_cpu: Samples,
    checkpoint_cpu: Samples,
    delay: Samples,
    disk: Samples,
}

/// One command within the cgroup, with all that it leaves running.
struct Timed {
    began: SystemTime,
    milliseconds: f64,
    cpu_milliseconds: f64,
}

pub fn checkpoint(stage: &Stage) -> Result<()> {
    print_heading(&[
        "Workspace",
        "Its MB",
        "`git status`, ms",
        "Checkpoint, ms",
        "`git status`, CPU ms",
        "Checkpoint, CPU ms",
        "Start delayed, ms",
        "New disk, MB",
    ]);
    let small = make_workspace(stage, 8000, 5000)?;
    measure(stage, "8,000 files", &small, ROUNDS, true)?;
    let large = make_workspace(stage, 80_000, 50_000)?;
    measure(stage, "80,000 files", &large, ROUNDS, true)?;

    shell(
        stage,
        &large,
        "for n in $(seq 10); do head -c 100000000 /dev/urandom > big; git add big; git commit -qm big big; done; git rm -q big; git commit -qm gone big; git gc -q",
    )?;
    // No hard link crosses a mount.
    host::run(Command::new("mount").args(["--bind", CHECKPOINTS, CHECKPOINTS]))?;
    measure(stage, "With 1 GB of history, another mount: first session", &large, 1, true)?;
    measure(stage, "The same: later sessions", &large, ROUNDS, false)?;
    host::run(Command::new("umount").arg(CHECKPOINTS))
}

fn shell(stage: &Stage, folder: &Path, script: &str) -> Result<String> {
    host::output(stage.command("sh").args(["-ec", script]).current_dir(folder))
}

/// It lies on the same mount as the checkpoints.
fn make_workspace(stage: &Stage, tracked: usize, installed: usize) -> Result<PathBuf> {
    let root = Path::new(CHECKPOINTS).with_file_name(format!("workspace-{tracked}"));
    let write = |top: &str, number: usize, ending: &str| {
        let folder = root.join(format!("{top}/{}/{}", number / 1000, number / 20 % 50));
        let line = format!("export const value{number} = compute({number});\n");
        fs::create_dir_all(&folder)?;
        fs::write(
            folder.join(format!("{number}.js")),
            line.repeat(SOURCE_BYTES / line.len()) + ending,
        )
    };
    (0..tracked).try_for_each(|number| write("src", number, ""))?;
    (0..installed).try_for_each(|number| write("node_modules", number, ""))?;
    shell(
        stage,
        &root,
        "git init -qb main; git config user.name bench; git config user.email bench@localhost
        git config gc.auto 0; git config core.compression 0; git config core.bigFileThreshold 1m
        echo node_modules > .gitignore; git add -A; git commit -qm first; git gc -q",
    )?;
    (0..CHANGED).try_for_each(|step| write("src", step * (tracked / CHANGED), "// changed\n"))?;
    shell(stage, &root, "sync; sleep 1; git status")?;
    Ok(root)
}

fn megabytes(stage: &Stage, folder: &Path, condition: &str) -> Result<f64> {
    let blocks = shell(stage, folder, &format!("find . {condition} -printf '%b\\n'"))?;
    Ok(blocks.lines().filter_map(|count| count.parse::<f64>().ok()).sum::<f64>() * 512.0 / 1e6)
}

fn time(stage: &Stage, command: &mut Command) -> Result<Timed> {
    let used = || {
        let figures = fs::read_to_string(stage.cgroup.join("cpu.stat"))?;
        let used =
            figures.lines().find_map(|line| line.strip_prefix("usage_usec ")?.parse::<f64>().ok());
        used.context("the cgroup gives no CPU time")
    };
    let (before, began, clock) = (used()?, SystemTime::now(), Instant::now());
    host::run(command.stdout(Stdio::null()).stderr(Stdio::null()))?;
    let milliseconds = clock.elapsed().as_secs_f64() * 1e3;
    wait_until("the helper has ended", || {
        Ok(fs::read(stage.cgroup.join("cgroup.procs"))?.is_empty())
    })?;
    Ok(Timed { began, milliseconds, cpu_milliseconds: (used()? - before) / 1e3 })
}

fn between(earlier: SystemTime, later: &Path) -> Result<f64> {
    Ok(fs::metadata(later)?.modified()?.duration_since(earlier).unwrap_or_default().as_secs_f64()
        * 1e3)
}

/// Returns how long the command took to start, and the CPU time of the whole session.
fn run(stage: &Stage, workspace: &Path, is_on: bool) -> Result<(f64, f64)> {
    let (settings, mark) = (stage.path("checkpoints.toml"), stage.path("started"));
    fs::write(&settings, format!("checkpoints.run = {is_on}\n"))?;
    let mut run = stage.within();
    run.arg(&stage.sensor)
        .args(["run", "--config"])
        .arg(settings)
        .arg("--state-dir")
        .arg(stage.path("runs"));
    let timed = time(stage, run.args(["--", "touch"]).arg(&mark).current_dir(workspace))?;
    Ok((between(timed.began, &mark)?, timed.cpu_milliseconds))
}

/// When the newest checkpoint was begun, and its folder.
pub fn latest() -> Result<(SystemTime, PathBuf)> {
    let sessions = fs::read_dir(Path::new(CHECKPOINTS).join("v1/0/sessions"))?.flatten();
    let began = |session: fs::DirEntry| {
        Some((
            fs::metadata(session.path().join("header.json")).ok()?.modified().ok()?,
            session.path(),
        ))
    };
    sessions.filter_map(began).max().context("no checkpoint was taken")
}

/// From the first record of the newest checkpoint to its list of files.
fn duration_of_latest() -> Result<f64> {
    let (began, folder) = latest()?;
    between(began, &folder.join("start"))
}

fn measure(
    stage: &Stage,
    title: &str,
    workspace: &Path,
    rounds: usize,
    starts_empty: bool,
) -> Result<()> {
    let (mut costs, store) = (Costs::default(), Path::new(CHECKPOINTS));
    // A file with more names is git's own.
    let stored = || megabytes(stage, store, r"\( -type d -o -links 1 \)");
    for _ in 0..rounds {
        if starts_empty {
            shell(stage, store, "rm -rf v1")?;
        }
        let status = time(stage, stage.within().args(["git", "status"]).current_dir(workspace))?;
        let (before, off, on) =
            (stored()?, run(stage, workspace, false)?, run(stage, workspace, true)?);
        costs.status.0.push(status.milliseconds);
        costs.status_cpu.0.push(status.cpu_milliseconds);
        costs.checkpoint.0.push(duration_of_latest()?);
        costs.checkpoint_cpu.0.push(on.1 - off.1);
        costs.delay.0.push(on.0 - off.0);
        costs.disk.0.push(stored()? - before);
    }
    let changed = shell(stage, workspace, "git status --short")?.lines().count();
    ensure!(changed == CHANGED, "{changed} files are changed");
    let Costs { status, checkpoint, status_cpu, checkpoint_cpu, delay, disk } = costs;
    let figures = [status, checkpoint, status_cpu, checkpoint_cpu, delay, disk]
        .map(|samples| samples.spread());
    print_row(&[&[title.into(), rounded(megabytes(stage, workspace, "")?)], &figures[..]].concat());
    Ok(())
}
