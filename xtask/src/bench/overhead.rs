//! What each watcher adds to the workloads, round after round in changing order.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{
    figures::{Samples, print_heading, print_row, print_targets, rounded},
    sensor::Sensor,
    stage::{FOR_EVER, Process, Stage, timed},
    watchers::{Kind, Watcher},
};

const ROUNDS: usize = 15;
const COMPILE_PAIRS: usize = 151;
const BYSTANDER_ROUNDS: usize = 151;
const MILLISECONDS: &str = "200";
pub const COMPILE: [&str; 4] = [
    "command",
    "sh",
    "-c",
    "cd ring && cc -O1 -c -Iinclude -Ipregenerated crypto/*.c crypto/limbs/*.c crypto/poly1305/*.c crypto/fipsmodule/bn/*.c",
];
pub const GREP: [&str; 4] = ["command", "sh", "-c", "! grep -r needle tree/1 tree/1?"];

struct Workload {
    name: &'static str,
    words: &'static [&'static str],
    /// What its time is given for, and in how many nanoseconds.
    unit: (&'static str, f64),
    /// How many events one deed makes, where that is known.
    events: Option<f64>,
}

const CALL: (&str, f64) = ("ns", 1.0);
const WHOLE: (&str, f64) = ("ms", 1e6);
const UNRELATED: &str = "`getppid`";
const ONE_FILE: &str = "open one file";
const NEW_FILES: &str = "open new files";
const WORKLOADS: [Workload; 8] = [
    Workload {
        name: UNRELATED,
        words: &["unrelated", MILLISECONDS, FOR_EVER],
        unit: CALL,
        events: None,
    },
    Workload {
        name: ONE_FILE,
        words: &["same", MILLISECONDS, FOR_EVER],
        unit: CALL,
        events: Some(1.0),
    },
    Workload {
        name: NEW_FILES,
        words: &["distinct", MILLISECONDS, FOR_EVER],
        unit: CALL,
        events: Some(1.0),
    },
    Workload {
        name: "connect",
        words: &["connect", MILLISECONDS, FOR_EVER],
        unit: CALL,
        events: Some(1.0),
    },
    Workload {
        name: "fork and exec",
        words: &["exec", MILLISECONDS, FOR_EVER],
        unit: ("µs", 1e3),
        events: None,
    },
    Workload {
        name: "run a script",
        words: &["script", MILLISECONDS, FOR_EVER],
        unit: ("µs", 1e3),
        events: None,
    },
    Workload { name: "`grep -r`", words: &GREP, unit: WHOLE, events: None },
    Workload { name: "compile", words: &COMPILE, unit: WHOLE, events: None },
];

/// Each for one deed, in the workload's unit.
#[derive(Default)]
struct Cell {
    wall: Samples,
    cpu: Samples,
    /// The watcher's CPU time beyond what a session with no events takes.
    marginal_cpu: Samples,
    bpf: Samples,
    seen: f64,
    deeds: f64,
}

/// By whether it was watched, the workload's name and the watcher.
type Table = BTreeMap<(bool, &'static str, Kind), Cell>;

fn measure(stage: &Stage, kind: Kind, times_programs: bool, table: &mut Table) -> Result<()> {
    let watcher = Watcher::start(kind, stage)?;
    // A watcher's first session also fills its caches.
    timed(&mut watcher.work(stage, &["unrelated", "1", FOR_EVER], true))?;
    let mut session_cpu = 0.0;
    for workload in &WORKLOADS {
        // Two watchers tell no process from another, and strace touches none but its own.
        let sides: &[bool] =
            if matches!(kind, Kind::Sensor | Kind::Bpftrace) { &[true, false] } else { &[true] };
        for &is_watched in sides {
            let before = watcher.read(stage)?;
            let (deeds, time) = timed(&mut watcher.work(stage, workload.words, is_watched))?;
            let (after, cell) =
                (watcher.read(stage)?, table.entry((is_watched, workload.name, kind)).or_default());
            let each = |nanoseconds: f64| nanoseconds / deeds.max(1.0) / workload.unit.1;
            if times_programs {
                cell.bpf.0.push(each(after.bpf_nanoseconds - before.bpf_nanoseconds));
            } else {
                cell.wall.0.push(each(time));
                let cpu = after.cpu_nanoseconds - before.cpu_nanoseconds;
                if is_watched && workload.name == UNRELATED {
                    session_cpu = cpu;
                }
                cell.cpu.0.push(each(cpu));
                cell.marginal_cpu.0.push(each(cpu - session_cpu));
                (cell.seen, cell.deeds) =
                    (cell.seen + after.seen - before.seen, cell.deeds + deeds.max(1.0));
            }
        }
    }
    Ok(())
}

pub fn compare(stage: &Stage) -> Result<()> {
    let (mut table, mut order) = (Table::new(), Kind::ALL);
    for round in 1..=ROUNDS {
        eprintln!("round {round} of {ROUNDS}");
        order.iter().try_for_each(|kind| measure(stage, *kind, false, &mut table))?;
        order.rotate_left(1);
    }
    // Timing a program costs more than a small one does, so that has a round of its own.
    let timer = Process::start_and_hear(stage.command(stage.path("workload")).arg("statistics"))?;
    [Kind::Empty, Kind::Sensor, Kind::Bpftrace]
        .into_iter()
        .try_for_each(|kind| measure(stage, kind, true, &mut table))?;
    let program_runs = count_program_runs(stage)?;
    drop(timer);

    for is_watched in [true, false] {
        println!(
            "\n{}: medians of {ROUNDS} rounds, with their quartiles\n",
            if is_watched { "Watched" } else { "Unwatched" }
        );
        print_heading(&[
            "Workload",
            "Watcher",
            "Time",
            "Added",
            "In BPF",
            "Watcher's CPU",
            "Events seen",
        ]);
        let rows = WORKLOADS.iter().flat_map(|workload| Kind::ALL.map(|kind| (workload, kind)));
        for (workload, kind) in rows {
            let Some(cell) = table.get(&(is_watched, workload.name, kind)) else { continue };
            let nothing = &table[&(true, workload.name, Kind::Nothing)];
            let added = cell.wall.paired(&nothing.wall, |own, plain| own - plain);
            let known = |samples: &Samples| {
                Some(samples.median())
                    .filter(|median| *median > 0.0)
                    .map(rounded)
                    .unwrap_or_default()
            };
            let seen = match workload.events {
                _ if cell.seen < cell.deeds / 100.0 => String::new(),
                Some(events) => format!(
                    "{:.1}% of {}",
                    cell.seen / cell.deeds / events * 100.0,
                    cell.deeds * events
                ),
                None => format!("{} each", rounded(cell.seen / cell.deeds)),
            };
            let added = if kind == Kind::Nothing { String::new() } else { added.spread() };
            let name = format!("{}, {}", workload.name, workload.unit.0);
            print_row(&[
                name,
                kind.name().into(),
                cell.wall.spread(),
                added,
                known(&cell.bpf),
                known(&cell.cpu),
                seen,
            ]);
        }
    }
    print_target_rows(&table, program_runs);
    Ok(())
}

/// How many of the daemon's programs run for each unrelated syscall of an unwatched process, and
/// with which set of probes. The kernel must be keeping its statistics.
fn count_program_runs(stage: &Stage) -> Result<(String, Samples)> {
    let sensor = Sensor::start(stage, "", &[])?;
    let runs = || sensor.process.bpf_total("prog", "run_cnt");
    let once = |_| {
        let (before, mut work) = (runs()?, stage.within());
        let words = ["unrelated", MILLISECONDS, FOR_EVER];
        let (calls, _) = timed(work.arg(stage.path("bystander")).args(words))?;
        Ok((runs()? - before) / calls)
    };
    let counts = Samples((0..ROUNDS).map(once).collect::<Result<_>>()?);
    Ok((sensor.status()?.probes().into(), counts))
}

fn print_target_rows(table: &Table, (set, program_runs): (String, Samples)) {
    let added = |workload, kind| {
        let plain = &table[&(true, workload, Kind::Nothing)].wall;
        table[&(true, workload, kind)].wall.paired(plain, |own, plain| own - plain)
    };
    let share = |workload| {
        let peers = added(workload, Kind::Bpftrace);
        added(workload, Kind::Sensor).paired(&peers, |own, peers| own / peers * 100.0)
    };
    let cpu = table[&(true, NEW_FILES, Kind::Sensor)].marginal_cpu.clone();
    print_targets(&[
        ("Added to a watched, repeated open, % of what bpftrace adds", share(ONE_FILE), "10"),
        ("Added to an open of a new file, % of what bpftrace adds", share(NEW_FILES), "20"),
        ("The daemon's CPU for each new file, ns", cpu, "1500"),
        (
            &format!("Programs that run for an unrelated syscall, on {set}"),
            program_runs,
            "0 on hooks",
        ),
    ]);
}

/// What unwatched processes pay is within the noise of a few rounds, so this has many.
pub fn bystanders(stage: &Stage) -> Result<()> {
    let calls = [
        ("`getppid`, watched", "unrelated", true),
        ("`getppid`, unwatched", "unrelated", false),
        ("open and close, unwatched", "same", false),
        ("connect, unwatched", "connect", false),
    ];
    let mut order = [Kind::Nothing, Kind::Empty, Kind::Sensor];
    let mut times = BTreeMap::<(&str, Kind), Samples>::new();
    let script = ("a script, unwatched", "script", false);
    for _ in 0..BYSTANDER_ROUNDS {
        for kind in order {
            let watcher = Watcher::start(kind, stage)?;
            for (name, deed, is_watched) in calls.into_iter().chain([script]) {
                let mut work = watcher.work(stage, &[deed, "40", FOR_EVER], is_watched);
                let (deeds, time) = timed(&mut work)?;
                times.entry((name, kind)).or_default().0.push(time / deeds);
            }
        }
        order.rotate_left(1);
    }
    print_heading(&["Call", "An empty program adds, ns", "The sensor, over that", "95% interval"]);
    for (name, ..) in calls {
        let added = |own, plain| {
            times[&(name, own)].paired(&times[&(name, plain)], |own, plain| own - plain)
        };
        let (empty, more) =
            (added(Kind::Empty, Kind::Nothing).median(), added(Kind::Sensor, Kind::Empty));
        let share = |nanoseconds: f64| format!("{:.0}%", nanoseconds / empty * 100.0);
        let (low, high) = more.interval();
        let interval = format!("{} to {}", share(low), share(high));
        print_row(&[name.into(), rounded(empty), share(more.median()), interval]);
    }
    let [watched, plain] = [Kind::Sensor, Kind::Nothing].map(|kind| &times[&(script.0, kind)]);
    let added = watched.paired(plain, |watched, plain| (watched - plain) / 1e3);
    print_targets(&[("Added to an unwatched script's start, µs", added, "20")]);
    Ok(())
}

/// One percent is within the noise of a few rounds, so this pair gets many.
pub fn compile(stage: &Stage) -> Result<()> {
    let (mut order, mut times, mut cpu) =
        ([Kind::Nothing, Kind::Sensor], BTreeMap::<Kind, Samples>::new(), Samples::default());
    for _ in 0..COMPILE_PAIRS {
        for kind in order {
            let watcher = Watcher::start(kind, stage)?;
            let before = watcher.read(stage)?;
            let time = timed(&mut watcher.work(stage, &COMPILE, true))?.1;
            times.entry(kind).or_default().0.push(time / 1e6);
            let spent = watcher.read(stage)?.cpu_nanoseconds - before.cpu_nanoseconds;
            cpu.0.extend((kind == Kind::Sensor).then_some(spent / time * 100.0));
        }
        order.reverse();
    }
    let slower = times[&Kind::Sensor]
        .paired(&times[&Kind::Nothing], |own, plain| (own / plain - 1.0) * 100.0);
    println!("Unwatched, it takes {} ms.", times[&Kind::Nothing].spread());
    let in_all = slower.paired(&cpu, |slower, cpu| slower + cpu);
    print_targets(&[
        ("A watched compile is slower by, %", slower, "1"),
        ("The same, with the daemon's CPU counted in, %", in_all, "2"),
    ]);
    Ok(())
}
