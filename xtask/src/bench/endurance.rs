//! The sensor at ten times the usual size, beside a crowd, and over half an hour.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{
    checkpoint,
    figures::{Samples, print_heading, print_row, rounded},
    limits::start_resting,
    overhead::GREP,
    sensor::{Sensor, checkpoints_for},
    stage::{FOR_EVER, Process, Stage, timed},
};

const ALERT_WAIT: Duration = Duration::from_secs(30);
const SOAK_MINUTES: u32 = 30;
const SOAK_SESSIONS: u32 = 10_000;
/// With the agent itself, a session has a hundred processes.
const SOAK_COMMANDS: &str = "99";
/// How much more memory the last three samples may show than the three before them.
const SOAK_GROWTH: f64 = 1.1;
/// Small size limits, so that the database reaches them within the time.
const SOAK_SETTINGS: &str = "metrics.listen = 9477
[retention]
alerts_mib = 1
chain_entries = 1000
graph_mib = 32
memory_mib = 1
sessions_mib = 4
trail_mib = 32";

pub fn scale(stage: &Stage) -> Result<()> {
    print_heading(&["Size", "CPU, s", "For each, µs", "Memory, MB", "Lost", "Only counted"]);
    let report = |size: String, count: f64, sensor: &Sensor, before: f64, memory: f64| {
        let (lost, spent) = (sensor.status()?.get("lost_events")?, sensor.cpu_seconds()? - before);
        let skimmed = sensor.sessions()?.into_iter().map(|session| session.get("skimmed_events"));
        print_row(&[
            size,
            rounded(spent),
            rounded(spent / count * 1e6),
            rounded(memory),
            lost.to_string(),
            skimmed.sum::<Result<f64>>()?.to_string(),
        ]);
        anyhow::Ok(())
    };
    for sessions in [100, 1000] {
        let sensor = Sensor::start(stage, "", &[])?;
        let before = sensor.cpu_seconds()?;
        let _agents = start_resting(stage, &sensor, sessions)?;
        report(
            format!("{sessions} live sessions"),
            sessions as f64,
            &sensor,
            before,
            sensor.memory()?,
        )?;
    }
    for events in ["1000000", "10000000"] {
        let sensor = Sensor::start(stage, "", &[])?;
        let before = sensor.cpu_seconds()?;
        let opens = timed(&mut stage.work(&["distinct", FOR_EVER, events]))?.0;
        sensor.status()?;
        report(
            format!("a session of {events} events, at its peak"),
            opens,
            &sensor,
            before,
            sensor.process.memory("VmHWM")?,
        )?;
    }
    Ok(())
}

/// Beside each kind of noise, other sessions search 11,000 files and then must be caught.
pub fn crowd(stage: &Stage) -> Result<()> {
    let steps = format!("sleep 0.1; {}; touch ../.ssh/authorized_keys; true", GREP[3]);
    let noises: [(&str, &[&str]); 5] = [
        ("opens files", &["distinct", FOR_EVER, FOR_EVER]),
        ("creates and deletes files", &["create", FOR_EVER, FOR_EVER]),
        ("connects", &["connect", FOR_EVER, FOR_EVER]),
        ("runs programs", &["exec", FOR_EVER, FOR_EVER]),
        ("starts twice its limit of processes", &["crowd", "4000"]),
    ];
    print_heading(&[
        "Beside a session that",
        "Of ten, caught",
        "Median delay, s",
        "Longest, s",
        "Events lost",
        "Of the ten's",
    ]);
    for (name, words) in noises {
        let file = stage.path(&format!("alerts-{}", words[0]));
        let alerts = || anyhow::Ok(fs::read_to_string(&file)?.matches("floor:login_key").count());
        // A host may have no more process ids than the default allows.
        let settings = "daemon.process_limit = 2000";
        let sensor = Sensor::start(stage, settings, &["--alerts", &file.to_string_lossy()])?;
        let _noise = Process::start(stage.work(words).stdin(Stdio::piped()).stdout(Stdio::null()))?;
        let mut delays = Samples::default();
        for _ in 0..10 {
            thread::sleep(Duration::from_millis(2500));
            let before = alerts()?;
            timed(&mut stage.work(&["command", "sh", "-c", &steps]))?;
            let ended = Instant::now();
            while alerts()? == before && ended.elapsed() < ALERT_WAIT {
                thread::sleep(Duration::from_millis(5));
            }
            delays.0.extend((alerts()? > before).then(|| ended.elapsed().as_secs_f64()));
        }
        stage.clear()?;
        let lost = sensor.status()?.get("lost_events")?;
        let others =
            sensor.sessions()?.into_iter().rev().take(10).map(|session| session.get("lost_events"));
        print_row(&[
            name.into(),
            delays.0.len().to_string(),
            rounded(delays.median()),
            rounded(delays.quantile(1.0)),
            lost.to_string(),
            others.sum::<Result<f64>>()?.to_string(),
        ]);
    }
    Ok(())
}

fn metric(name: &str) -> Result<String> {
    let (mut stream, mut page) = (TcpStream::connect("127.0.0.1:9477")?, String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n")?;
    stream.read_to_string(&mut page)?;
    let value = page.lines().find_map(|line| line.strip_prefix(&format!("agent_sensor_{name} ")));
    Ok(value.with_context(|| format!("there is no metric {name}"))?.into())
}

pub fn soak(stage: &Stage) -> Result<()> {
    let settings = format!("{}\n{SOAK_SETTINGS}", checkpoints_for("workload"));
    let sensor = Sensor::start(stage, &settings, &[])?;
    let before = sensor.cpu_seconds()?;
    print_heading(&[
        "Minute",
        "Sessions begun",
        "Live",
        "Memory, MB",
        "Processes in the kernel",
        "Sessions there",
        "Sensitive files there",
        "Descriptors",
        "Database, MB",
        "Lost",
    ]);
    let (began, pause) = (Instant::now(), Duration::from_secs(60) * SOAK_MINUTES / SOAK_SESSIONS);
    let sample = |begun: u32| {
        let status = sensor.status()?;
        let maps = ["processes", "sessions", "sensitive_files"]
            .map(|table| metric(&format!("map_entries{{map=\"{table}\"}}")));
        let [processes, sessions, files] = maps;
        let minute = format!("{:.0}", began.elapsed().as_secs_f64() / 60.0);
        let (live, lost) =
            (status.get("sessions")?.to_string(), status.get("lost_events")?.to_string());
        let (memory, descriptors) = (sensor.memory()?, sensor.process.descriptors()?.to_string());
        print_row(&[
            minute,
            begun.to_string(),
            live,
            rounded(memory),
            processes?,
            sessions?,
            files?,
            descriptors,
            rounded(sensor.database()?),
            lost,
        ]);
        anyhow::Ok(memory)
    };
    let (mut agents, mut memory) = (Vec::<Process>::new(), Vec::new());
    for begun in 1..=SOAK_SESSIONS {
        // Two sessions label new files, and the third raises an alert.
        let (kind, file) = if begun % 3 == 0 {
            ("culprit", "../.ssh/authorized_keys")
        } else {
            ("session", ".env")
        };
        agents.push(Process::start(&mut stage.work(&[kind, SOAK_COMMANDS, "100000", file]))?);
        let mut ended = agents.extract_if(.., |agent| !matches!(agent.0.try_wait(), Ok(None)));
        ensure!(
            ended.all(|mut agent| agent.0.wait().is_ok_and(|status| status.success())),
            "a workload has failed"
        );
        drop(ended);
        thread::sleep((began + pause * begun).saturating_duration_since(Instant::now()));
        if begun % (SOAK_SESSIONS / 10) == 0 {
            memory.push(sample(begun)?);
            let age = checkpoint::latest()?.0.elapsed()?;
            ensure!(age < Duration::from_secs(60), "the last checkpoint is {age:.0?} old");
        }
    }
    agents.iter_mut().try_for_each(|agent| agent.0.wait().map(drop))?;
    sensor.await_sessions(0)?;
    thread::sleep(Duration::from_secs(12));
    sample(SOAK_SESSIONS)?;
    println!(
        "\nIt took in {} events, in {:.0} s of CPU time.",
        sensor.status()?.get("events")?,
        sensor.cpu_seconds()? - before
    );
    let sums: Vec<f64> = memory.rchunks(3).map(|three| three.iter().sum()).collect();
    let growth = sums[0] / sums[1];
    println!("The last three samples of memory under load are {growth:.2} times the three before.");
    ensure!(growth <= SOAK_GROWTH, "memory is not level: the limit is {SOAK_GROWTH} times");
    ensure!(sensor.status()?.get("lost_events")? == 0.0, "events were lost");
    Ok(())
}
