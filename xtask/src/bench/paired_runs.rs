//! Timing a workload under two `run`s, so that a difference of 1% shows on a noisy machine.
//!
//! A shared machine's speed changes by a tenth from one second to the next. So both workloads are
//! under way at once, and are thawed in turn for a few milliseconds each.

use std::{
    collections::VecDeque,
    fs,
    io::{BufRead, BufReader, Read, Write},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::PathBuf,
    process::{ChildStdout, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::poll::{PollFd, PollFlags, poll};

use super::stage::{Process, Stage};

/// It owns none of the host's files, so none of those is guarded.
pub const USER: &str = "nobody";
const SLICE_MILLISECONDS: u8 = 10;
const LIMIT_MILLISECONDS: f64 = 60_000.0;

/// A `run` whose agent starts the workload with each line of arguments that it is given.
pub struct Run {
    process: Process,
    results: BufReader<ChildStdout>,
    /// It holds the agent, and none of the sensor's processes.
    cgroup: PathBuf,
}

impl Run {
    pub fn start(stage: &Stage, name: &str, options: &[&str]) -> Result<Self> {
        fs::write(stage.path("guard.toml"), "checkpoints.run = false\n")?;
        let mut command = stage.within();
        command.arg(&stage.sensor).args(["run", "--user", USER, "--config"]);
        command.arg(stage.path("guard.toml")).arg("--state-dir").arg(stage.path(name));
        command.args(options).args(["--", "xargs", "-L", "1"]).arg(stage.path("workload"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = Process::start(&mut command)?;
        let results = BufReader::new(process.0.stdout.take().context("it has no output")?);
        let mut run = Self { process, results, cgroup: stage.cgroup.join(name) };

        // Once this is done, so is the session's start.
        run.submit(&["command", "sleep", "0.2"])?;
        run.result()?;
        let is_agent =
            |folder: &PathBuf| fs::read(folder.join("comm")).is_ok_and(|name| name == b"xargs\n");
        let agent = run.process.folders()?.into_iter().find(is_agent).context("it has no agent")?;
        fs::create_dir(&run.cgroup)?;
        fs::write(
            run.cgroup.join("cgroup.procs"),
            agent.file_name().unwrap_or_default().as_bytes(),
        )?;
        Ok(run)
    }

    pub fn submit(&self, words: &[&str]) -> Result<()> {
        let mut input = self.process.0.stdin.as_ref().context("it has no input")?;
        Ok(input.write_all(format!("'{}'\n", words.join("' '")).as_bytes())?)
    }

    /// The last number of the next line that the workload prints.
    pub fn result(&mut self) -> Result<f64> {
        let line = self.results.by_ref().lines().next().context("the run has ended")??;
        Ok(line.rsplit(' ').next().unwrap_or_default().parse()?)
    }

    fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        Ok(fs::write(self.cgroup.join("cgroup.freeze"), u8::from(is_frozen).to_string())?)
    }

    /// Thaws the workload for one slice. Returns for how long, and whether it is done.
    fn work_for_slice(&mut self) -> Result<(Duration, bool)> {
        let began = Instant::now();
        self.set_frozen(false)?;
        let mut output = [PollFd::new(self.results.get_ref().as_fd(), PollFlags::POLLIN)];
        let is_done = poll(&mut output, SLICE_MILLISECONDS)? > 0;
        let time = began.elapsed();
        self.set_frozen(true)?;
        if is_done {
            self.result()?;
        }
        Ok((time, is_done))
    }

    pub fn finish(mut self) -> Result<()> {
        self.set_frozen(false)?;
        drop(self.process.0.stdin.take());
        let status = self.process.0.wait()?;
        ensure!(status.success(), "a run has failed: {status}");
        Ok(fs::remove_dir(&self.cgroup)?)
    }
}

/// Returns the workload's milliseconds under each run. The one at `first` gets the first slice.
pub fn time_pair(runs: &mut [Run; 2], words: &[&str], first: usize) -> Result<[f64; 2]> {
    for run in &*runs {
        run.set_frozen(true)?;
        run.submit(words)?;
    }
    let (mut times, mut waiting) = ([0.0; 2], VecDeque::from([first, 1 - first]));
    while let Some(side) = waiting.pop_front() {
        let (time, is_done) = runs[side].work_for_slice()?;
        times[side] += time.as_secs_f64() * 1e3;
        ensure!(times[side] < LIMIT_MILLISECONDS, "this workload gives no result: {words:?}");
        waiting.extend((!is_done).then_some(side));
    }
    Ok(times)
}
