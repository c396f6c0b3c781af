//! The sensor by itself: under a flood, at an alert, at rest, and its engine alone.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::time::{ClockId, clock_gettime};

use super::{
    figures::{Samples, print_heading, print_row, print_targets, range, rounded},
    overhead::{COMPILE, GREP},
    sensor::{Sensor, checkpoints_for},
    stage::{FOR_EVER, Process, Stage, timed},
};
use crate::host;

const ALERTS: usize = 500;
const FLOODS: usize = 3;
const STARTS: usize = 51;
const RESTING_SESSIONS: usize = 100;
/// Each session has two snapshots in this time.
const REST: Duration = Duration::from_secs(120);

pub fn flood(stage: &Stage) -> Result<()> {
    let (sizes, shares) = (0..FLOODS).map(|_| flood_once(stage)).collect::<Result<_>>()?;
    print_targets(&[
        ("The database after a minute's flood, MB", Samples(sizes), "100"),
        ("Its opens that are not listed, %", Samples(shares), "0"),
    ]);
    Ok(())
}

/// Returns the database's size, and the percentage of opens that it lacks.
fn flood_once(stage: &Stage) -> Result<(f64, f64)> {
    let sensor = Sensor::start(stage, &checkpoints_for("workload"), &[])?;
    let before = sensor.cpu_seconds()?;
    let (opens, time) = timed(&mut stage.work(&["distinct", "60000", FOR_EVER]))?;
    let ended = Instant::now();
    let (status, delay) = (sensor.status()?, ended.elapsed());
    println!(
        "In {:.0} s one core made {opens} opens, {:.0} a second, on {}.",
        time / 1e9,
        opens / time * 1e9,
        status.probes()
    );
    let session = sensor.sessions()?.pop().context("the flood has left no session")?;
    println!(
        "The sensor took in {} events and lost {}.",
        status.get("events")?,
        status.get("lost_events")?
    );
    println!(
        "It listed {} actions, and only counted {} reads.",
        session.get("action_count")?,
        session.get("skimmed_events")?
    );
    println!(
        "It was done {:.2} s later, after {:.1} s of CPU time.",
        delay.as_secs_f64(),
        sensor.cpu_seconds()? - before
    );
    println!("Its memory peaked at {:.0} MB, the rings among it.", sensor.process.memory("VmHWM")?);
    let unlisted = session.get("skimmed_events")? + status.get("lost_events")?;
    Ok((sensor.database()?, unlisted / opens * 100.0))
}

pub fn latency(stage: &Stage) -> Result<()> {
    print_heading(&[
        "An alert, ms",
        "Median",
        "99th percentile",
        "Its 95% interval",
        "Slowest",
        "Target",
    ]);
    for (name, noise) in [
        ("With no other work", None),
        ("Beside a flood of creates and deletes", Some(["create", FOR_EVER, FOR_EVER])),
    ] {
        let delays = alert_delays(stage, noise.as_ref().map(|words| &words[..]))?;
        let [median, high, slowest] = [0.5, 0.99, 1.0].map(|share| rounded(delays.quantile(share)));
        print_row(&[
            name.into(),
            median,
            high,
            range(delays.interval_of(0.99)),
            slowest,
            "10".into(),
        ]);
    }
    Ok(())
}

/// From just before a floor's syscall until its alert has been read from a pipe.
fn alert_delays(stage: &Stage, noise: Option<&[&str]>) -> Result<Samples> {
    let folder = tempfile::tempdir_in(stage.path(""))?;
    let pipe = folder.path().join("alerts");
    host::run(stage.command("mkfifo").arg(&pipe))?;
    // Open for writing too, so that neither end waits for the other.
    let alerts = BufReader::new(File::options().read(true).write(true).open(&pipe)?);
    let options = ["--alerts", &pipe.to_string_lossy()];
    let sensor = Sensor::start(stage, &checkpoints_for("workload"), &options)?;
    let mut noise = noise.map(|words| Process::start(&mut stage.work(words))).transpose()?;
    let mut lines = alerts.lines();
    let mut delays = Samples::default();
    for _ in 0..ALERTS {
        let (_agent, began) =
            Process::start_and_hear(&mut stage.work(&["floor", "../.ssh/authorized_keys"]))?;
        // Where no alert comes, the second heartbeat ends the wait.
        let alert = lines
            .by_ref()
            .take(2)
            .flatten()
            .find(|line| !line.contains("agent-sensor.heartbeat"))
            .unwrap_or_default();
        let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?);
        ensure!(
            alert.contains("floor:login_key"),
            "the floor has raised no alert, or another: {alert}"
        );
        delays.0.push((now.as_nanos() as f64 - began.parse::<f64>()?) / 1e6);
    }
    if let Some(noise) = &mut noise {
        let is_flooding = noise.0.try_wait()?.is_none() && sensor.status()?.get("events")? > 1e5;
        ensure!(is_flooding, "the flood has ended early, or was not watched");
    }
    Ok(delays)
}

/// From just before `run` is started until its command has read the clock.
pub fn start(stage: &Stage) -> Result<()> {
    let once = |_| {
        let mut run = stage.command(&stage.sensor);
        run.args(["run", "--state-dir"]).arg(stage.path("starts")).args(["--", "date", "+%s%N"]);
        let began = Duration::from(clock_gettime(ClockId::CLOCK_REALTIME)?).as_nanos() as f64;
        let said = run.stderr(Stdio::null()).output()?.stdout;
        Ok((String::from_utf8(said)?.trim().parse::<f64>()? - began) / 1e6)
    };
    let delays = Samples((0..STARTS).map(once).collect::<Result<_>>()?);
    print_targets(&[("From `run` to the command, ms", delays, "100")]);
    Ok(())
}

/// Sessions that have each run a few commands, and then wait.
pub fn start_resting(stage: &Stage, sensor: &Sensor, count: usize) -> Result<Vec<Process>> {
    let start = |_| Ok(Process::start_and_hear(&mut stage.work(&["rest", "10"]))?.0);
    let agents = (0..count).map(start).collect::<Result<_>>()?;
    sensor.await_sessions(count)?;
    Ok(agents)
}

pub fn idle(stage: &Stage) -> Result<()> {
    let sensor = Sensor::start(stage, "", &[])?;
    let _agents = start_resting(stage, &sensor, RESTING_SESSIONS)?;
    // Until their first snapshots they have work in hand.
    thread::sleep(Duration::from_secs(63));
    let before = sensor.cpu_seconds()?;
    thread::sleep(REST);
    let share = (sensor.cpu_seconds()? - before) / REST.as_secs_f64() * 100.0;
    println!(
        "With {RESTING_SESSIONS} sessions at rest, the daemon took {share:.3}% of a core over {} s.",
        REST.as_secs()
    );
    println!(
        "It holds {:.1} MB besides the rings, {:.1} MB of it its own and the rest its program's file.",
        sensor.memory()?,
        sensor.process.memory("RssAnon")?
    );
    println!(
        "The kernel holds {:.1} MB for its maps, the rings among them.",
        sensor.process.bpf_total("map", "memlock")? / 1e6
    );
    Ok(())
}

/// Records real work, for the sensor to time its engine on.
pub fn engine(stage: &Stage) -> Result<()> {
    let mut bench = stage.command(&stage.sensor);
    bench.arg("internal-bench");
    for (name, words) in
        [("compile", &COMPILE[..]), ("grep", &GREP), ("commands", &["session", "300", "0"])]
    {
        let (trace, mut run) = (stage.path(name), stage.command(&stage.sensor));
        run.args(["run", "--state-dir"]).arg(stage.path("recorder")).arg("--record").arg(&trace);
        ensure!(
            run.arg("--").arg(stage.path("workload")).args(words).output()?.status.success(),
            "recording {name} failed"
        );
        bench.arg(trace);
    }
    host::run(&mut bench)
}
