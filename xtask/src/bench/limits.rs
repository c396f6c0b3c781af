//! The sensor by itself: under a flood, at an alert, at rest, and its engine alone.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::time::{ClockId, clock_gettime};

use super::{
    figures::{Samples, rounded},
    overhead::{COMPILE, GREP},
    sensor::Sensor,
    stage::{FOR_EVER, Process, Stage, timed},
};
use crate::host;

const ALERTS: usize = 300;
const RESTING_SESSIONS: usize = 100;
/// Each session has two snapshots in this time.
const REST: Duration = Duration::from_secs(120);

pub fn flood(stage: &Stage) -> Result<()> {
    let sensor = Sensor::start(stage, "", &[])?;
    let before = sensor.process.cpu_seconds()?;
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
        sensor.process.cpu_seconds()? - before
    );
    println!(
        "Its memory peaked at {:.0} MB, the rings among it. Its database is {:.0} MB.",
        sensor.process.memory("VmHWM")?,
        sensor.database()?
    );
    Ok(())
}

/// From just before a floor's syscall until its alert has been read from a pipe.
pub fn latency(stage: &Stage) -> Result<()> {
    let pipe = stage.path("alerts");
    host::run(stage.command("mkfifo").arg(&pipe))?;
    // Open for writing too, so that neither end waits for the other.
    let alerts = BufReader::new(File::options().read(true).write(true).open(&pipe)?);
    let _sensor = Sensor::start(stage, "", &["--alerts", &pipe.to_string_lossy()])?;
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
    let [median, high, most] = [0.5, 0.99, 1.0].map(|share| rounded(delays.quantile(share)));
    println!(
        "Of {ALERTS} alerts, the median took {median} ms, the 99th percentile {high} ms, and the slowest {most} ms."
    );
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
    let before = sensor.process.cpu_seconds()?;
    thread::sleep(REST);
    let share = (sensor.process.cpu_seconds()? - before) / REST.as_secs_f64() * 100.0;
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
