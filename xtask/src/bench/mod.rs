//! What watching costs, and whether the sensor stays steady. `docs/performance.md` has the results.
//!
//! All of it runs in mount and network namespaces of its own, and every watcher is confined to one
//! cgroup.

mod agent;
mod checkpoint;
mod endurance;
mod figures;
mod guard;
mod limits;
mod overhead;
mod paired_runs;
mod sensor;
mod stage;
mod watchers;

use std::{env, fs, path::Path};

use anyhow::{Context, Result, bail};

use self::stage::Stage;
use crate::{agents, host};

type Part = fn(&Stage) -> Result<()>;

/// The last one takes half an hour, and runs only by its name.
const PARTS: [(&str, Part); 14] = [
    ("overhead", overhead::compare),
    ("bystanders", overhead::bystanders),
    ("compile", overhead::compile),
    ("agent", agent::session),
    ("start", limits::start),
    ("flood", limits::flood),
    ("latency", limits::latency),
    ("idle", limits::idle),
    ("engine", limits::engine),
    ("checkpoint", checkpoint::checkpoint),
    ("guard", guard::guard),
    ("scale", endurance::scale),
    ("crowd", endurance::crowd),
    ("soak", endurance::soak),
];

fn chosen(names: &[&str]) -> Result<Vec<(&'static str, Part)>> {
    if let Some(name) = names.iter().find(|name| PARTS.iter().all(|part| part.0 != **name)) {
        bail!(
            "there is no benchmark `{name}`. Name any of {}",
            PARTS.map(|part| part.0).join(", ")
        );
    }
    let is_wanted =
        |part: &(&str, Part)| names.contains(&part.0) || (names.is_empty() && part.0 != "soak");
    Ok(PARTS.into_iter().filter(is_wanted).collect())
}

/// Builds the sensor as the caller, then goes on as root.
pub fn run(names: &[&str]) -> Result<()> {
    let parts = chosen(names)?;
    host::install(&[
        ("bpftrace", "bpftrace"),
        ("cc", "gcc"),
        ("curl", "curl"),
        ("git", "git"),
        ("ip", "iproute2"),
        ("npm", "npm"),
        ("/usr/bin/python3", "python3"),
        ("strace", "strace"),
        ("unshare", "util-linux"),
    ])?;
    if parts.iter().any(|part| part.0 == "agent") {
        agents::fetch_named(agent::NAME)?;
    }
    let metadata = host::output(host::cargo().args([
        "metadata",
        "--locked",
        "--format-version=1",
        "--filter-platform=host-tuple",
    ]))?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let ring = packages
        .find(|package| package["name"] == "ring")
        .and_then(|package| Path::new(package["manifest_path"].as_str()?).parent());
    let Some(sources) = ring else {
        bail!("cargo has no sources of ring, which the benchmark compiles")
    };
    // The engine's part needs criterion and a counting allocator. The rest measure what ships.
    let (engine, rest): (Vec<_>, Vec<_>) =
        parts.into_iter().map(|part| part.0).partition(|name| *name == "engine");
    for (features, names) in [("", rest), ("benchmarks", engine)] {
        if names.is_empty() {
            continue;
        }
        let build = ["build", "--release", "--locked", "--features", features];
        let sensor = host::built(host::cargo().args(build), "agent-sensor")?;
        let mut inside = host::as_root("unshare");
        inside.args(["--mount", "--net"]).arg(env::current_exe()?).arg("bench-inside");
        host::run(inside.arg(sensor).arg(sources).args(names))?;
    }
    Ok(())
}

pub fn inside(sensor: &Path, sources: &Path, names: &[&str]) -> Result<()> {
    let stage = Stage::set(sensor, sources)?;
    for (name, part) in chosen(names)? {
        println!("\n## {name}\n");
        let before = cpu_ticks()?;
        part(&stage)?;
        let after = cpu_ticks()?;
        let share = (after.0 - before.0) / (after.1 - before.1) * 100.0;
        println!("\nMeanwhile the hypervisor took {share:.1}% of the CPU time (steal).");
    }
    Ok(())
}

/// The ticks that the hypervisor has stolen, and all ticks. Steal inflates what watching seems to cost.
fn cpu_ticks() -> Result<(f64, f64)> {
    let statistics = fs::read_to_string("/proc/stat")?;
    let ticks = statistics.split_whitespace().skip(1).take(8).map(str::parse);
    let ticks: Vec<f64> = ticks.collect::<Result<_, _>>()?;
    Ok((*ticks.get(7).context("the kernel counts no stolen time")?, ticks.iter().sum()))
}
