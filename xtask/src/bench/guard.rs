//! What the mode `guard` costs over `alert`.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    thread,
};

use anyhow::Result;

use super::{
    figures::{Samples, print_heading, print_row, print_targets, range, rounded},
    overhead::COMPILE,
    paired_runs::{Run, USER, time_pair},
    stage::Stage,
};
use crate::host;

const SERVER: &str = "127.0.0.1:8400";
const DOWNLOAD_MEGABYTES: usize = 1000;
const PAIRS_PER_ROUND: usize = 7;
const HELD_CALLS: usize = 2000;
const HELD_ROUNDS: usize = 15;
const GUARD: &[&str] = &["--guard"];

fn serve(mut client: TcpStream) -> io::Result<()> {
    let (megabyte, length) = (vec![0; 1_000_000], DOWNLOAD_MEGABYTES * 1_000_000);
    BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
    write!(client, "HTTP/1.0 200 OK\r\nContent-Length: {length}\r\n\r\n")?;
    (0..DOWNLOAD_MEGABYTES).try_for_each(|_| client.write_all(&megabyte))
}

/// Where a download fails, curl does, and so the benchmark.
fn start_server() -> Result<()> {
    let server = TcpListener::bind(SERVER)?;
    let start_serving = |client| drop(thread::spawn(|| serve(client)));
    thread::spawn(move || server.incoming().flatten().for_each(start_serving));
    Ok(())
}

/// Compares a `run` with these options to one with none. Each round has two new runs, and counts
/// as one sample, since its pairs share whatever makes one run faster than another.
fn print_comparison(
    stage: &Stage,
    title: &str,
    words: &[&str],
    options: &[&str],
    rounds: usize,
) -> Result<()> {
    let [mut plain, mut added, mut shares] = <[Samples; 3]>::default();
    for round in 0..rounds {
        let mut runs = [Run::start(stage, "plain", &[])?, Run::start(stage, "changed", options)?];
        let [mut without, mut with] = <[Samples; 2]>::default();
        for pair in 0..PAIRS_PER_ROUND {
            let times = time_pair(&mut runs, words, (round + pair) % 2)?;
            without.0.push(times[0]);
            with.0.push(times[1]);
        }
        runs.into_iter().try_for_each(Run::finish)?;
        added.0.push(with.paired(&without, |with, without| with - without).median());
        shares
            .0
            .push(with.paired(&without, |with, without| (with / without - 1.0) * 100.0).median());
        plain.0.extend(without.0);
    }
    let [added, share] = [&added, &shares].map(|samples| rounded(samples.median()));
    print_row(&[
        title.into(),
        rounds.to_string(),
        plain.spread(),
        added,
        share,
        range(shares.interval()),
    ]);
    Ok(())
}

/// A busy moment of the machine sets the 99th percentile of one round, so there are several.
fn print_held_connects(stage: &Stage) -> Result<()> {
    let [mut medians, mut highs] = <[Samples; 2]>::default();
    for _ in 0..HELD_ROUNDS {
        let mut run = Run::start(stage, "changed", GUARD)?;
        run.submit(&["held", &HELD_CALLS.to_string()])?;
        let waits = Samples((0..HELD_CALLS).map(|_| run.result()).collect::<Result<_>>()?);
        medians.0.push(waits.median() / 1e6);
        highs.0.push(waits.quantile(0.99) / 1e6);
        run.finish()?;
    }
    print_targets(&[
        ("A held connect waits, ms", medians, "None"),
        ("The same, at the 99th percentile", highs, "2"),
    ]);
    Ok(())
}

pub fn guard(stage: &Stage) -> Result<()> {
    fs::set_permissions(stage.path(""), fs::Permissions::from_mode(0o755))?;
    start_server()?;

    print_heading(&["Workload", "Rounds", "`alert`, ms", "Added, ms", "Added, %", "95% interval"]);
    // It is overwritten in place. New pages would take a virtual machine longer, by an amount that varies.
    fs::write(stage.project().join("made/download"), vec![1; DOWNLOAD_MEGABYTES * 1_000_000])?;
    host::run(stage.command("chown").args(["-R", USER, "made", "ring"]))?;
    let to_file = ["command", "sh", "-c", &format!("exec curl -s {SERVER} 1<> made/download")];
    let discarded = ["command", "curl", "-so", "/dev/null", SERVER];
    for (title, words, options, rounds) in [
        ("Compile", &COMPILE[..], GUARD, 31),
        ("The same, with `alert` on both sides", &COMPILE, &[], 11),
        ("Download 1 GB to a file in memory", &to_file, GUARD, 31),
        ("The same, to `/dev/null`", &discarded, GUARD, 51),
        ("Create and delete 5,000 files", &["create", "60000", "5000"], GUARD, 5),
    ] {
        print_comparison(stage, title, words, options, rounds)?;
    }
    print_held_connects(stage)?;
    fs::remove_file(stage.project().join("made/download"))?;
    stage.clear()
}
