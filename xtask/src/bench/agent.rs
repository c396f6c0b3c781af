//! A whole session of real Claude Code with a scripted model, under the daemon and with no sensor.

use std::{fs, net::TcpStream, path::Path, process::Stdio, time::Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{
    figures::{Samples, print_targets, rounded},
    overhead::COMPILE,
    sensor::{Sensor, checkpoints_for},
    stage::{Process, Stage, wait_until},
};
use crate::host;

pub const NAME: &str = "claude-code";
/// How long the model takes for each answer, and how many pairs are run. A real one takes seconds.
const MODELS: [(f64, usize); 2] = [(0.0, 61), (0.2, 75)];
const MODEL_PORT: &str = "8410";
const EDITED: [&str; 4] = ["mem.c", "crypto.c", "cpu_intel.c", "limbs/limbs.c"];

/// For each file it looks around, edits, compiles and commits: 32 tool calls in all.
fn plan(project: &Path, seconds: f64) -> Value {
    let tool = |name: &str, input: Value| json!({"tool": name, "input": input, "seconds": seconds});
    let shell = |command: &str| tool("Bash", json!({"command": command}));
    let steps_for = |(number, name): (usize, &&str)| {
        let (file, note) =
            (project.join("crypto").join(name), project.join(format!("{number}.md")));
        let (old, new) = ("Copyright", "Copyright (checked)");
        [
            shell("git status --short"),
            shell("grep -rn OPENSSL_memcpy crypto | head"),
            tool("Read", json!({"file_path": file})),
            tool(
                "Edit",
                json!({"file_path": file, "old_string": old, "new_string": new, "replace_all": true}),
            ),
            tool("Write", json!({"file_path": note, "content": "Checked\n"})),
            shell(COMPILE[3].trim_start_matches("cd ring && ")),
            shell("git diff --stat"),
            shell("git add -A && git commit -qm Check"),
        ]
    };
    EDITED.iter().enumerate().flat_map(steps_for).collect()
}

/// Returns what it has said.
fn ask_claude(stage: &Stage, project: &Path, prompt: &str) -> Result<String> {
    let mut claude = stage.within();
    claude.arg(stage.path("home/.npm-global/bin/claude"));
    claude.args(["--allowedTools=Bash,Read,Edit,Write", "-p", prompt]).envs([
        ("ANTHROPIC_BASE_URL", &*format!("http://127.0.0.1:{MODEL_PORT}")),
        ("ANTHROPIC_API_KEY", "decoy"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("SHELL", "/bin/bash"),
    ]);
    host::output(claude.current_dir(project).stdin(Stdio::null()))
}

/// A service has mostly seen a session before, and has filled its caches. This one is in another
/// project, so the timed session still needs a survey and a checkpoint of its own.
fn warm_up(stage: &Stage) -> Result<()> {
    let said = ask_claude(stage, &stage.path("home/other"), "play:warm")?;
    ensure!(said.trim() == "finished", "the agent has failed to warm up, and said: {said}");
    Ok(())
}

fn start_warm(stage: &Stage) -> Result<Sensor<'_>> {
    let sensor = Sensor::start(stage, &checkpoints_for(NAME), &[])?;
    warm_up(stage)?;
    sensor.await_sessions(0)?;
    Ok(sensor)
}

/// Returns its milliseconds.
fn play(stage: &Stage, project: &Path) -> Result<f64> {
    let git =
        |script: &str| host::output(stage.command("sh").args(["-ec", script]).current_dir(project));
    git("git reset -q --hard start; git clean -qfdx")?;
    let began = Instant::now();
    let said = ask_claude(stage, project, "play:main")?;
    let time = began.elapsed();
    let commits = git("git rev-list --count start..; git diff --name-only start -- crypto")?;
    let is_whole = commits.lines().next() == Some("4") && commits.lines().count() == 5;
    ensure!(is_whole, "the agent has not done its work, and said: {said}");
    Ok(time.as_secs_f64() * 1e3)
}

pub fn session(stage: &Stage) -> Result<()> {
    let (project, plans) = (stage.path("home/ring"), stage.path("plans"));
    let script = r#"cp -r "$0" ~/.npm-global; cp -r ring ~/ring; cd ~/ring; echo '*.o' > .gitignore
        git init -q; git add -A; git commit -qm Start; git tag start; git init -q ~/other"#;
    let fetched = host::root().join("target/agents").join(NAME);
    host::run(stage.command("sh").args(["-ec", script]).arg(fetched))?;
    fs::create_dir(&plans)?;
    let short = json!([{"tool": "Bash", "input": {"command": "git status --short"}}]);
    fs::write(plans.join("warm.json"), short.to_string())?;
    let mut model = stage.command("python3");
    model.arg(host::root().join("tests/helpers/model.py")).arg(MODEL_PORT).arg(&plans);
    let _model = Process::start(&mut model)?;
    let address = format!("127.0.0.1:{MODEL_PORT}");
    wait_until("the model listens", || Ok(TcpStream::connect(&address).is_ok()))?;
    for (seconds, pairs) in MODELS {
        fs::write(plans.join("main.json"), plan(&project, seconds).to_string())?;
        let name = format!("Claude Code is slower by, with {seconds} s for each answer, %");
        print_targets(&[(&name, compare(stage, &project, pairs)?, "1")]);
        print_profile(stage, &project)?;
    }
    Ok(())
}

/// Timing the probes slows them, so that has a session of its own.
fn print_profile(stage: &Stage, project: &Path) -> Result<()> {
    let _timer = Process::start_and_hear(stage.command(stage.path("workload")).arg("statistics"))?;
    let sensor = start_warm(stage)?;
    let totals = || {
        let in_probes = sensor.process.bpf_total("prog", "run_time_ns")? / 1e6;
        anyhow::Ok((in_probes, sensor.cpu_seconds()? * 1e3))
    };
    let before = totals()?;
    play(stage, project)?;
    sensor.await_sessions(0)?;
    let after = totals()?;
    println!(
        "\nIn one more session the probes ran for {} ms, and the daemon took {} ms of CPU.",
        rounded(after.0 - before.0),
        rounded(after.1 - before.1)
    );
    Ok(())
}

/// Returns how much slower each watched session was, in percent.
fn compare(stage: &Stage, project: &Path, pairs: usize) -> Result<Samples> {
    // Its first start writes its settings.
    play(stage, project)?;
    let (mut plain, mut watched) = (Samples::default(), Samples::default());
    for pair in 0..pairs {
        for is_watched in [pair % 2 == 0, pair % 2 == 1] {
            if !is_watched {
                warm_up(stage)?;
                plain.0.push(play(stage, project)?);
                continue;
            }
            let sensor = start_warm(stage)?;
            watched.0.push(play(stage, project)?);
            sensor.await_sessions(0)?;
            let turns = sensor.sessions()?.pop().map(|session| session.get("turns"));
            ensure!(turns.transpose()? > Some(20.0), "the daemon has not followed the session");
        }
    }
    let added = watched.paired(&plain, |watched, plain| watched - plain);
    println!(
        "\nUnwatched, the session takes {} ms, and watched {} ms more.",
        plain.spread(),
        rounded(added.median())
    );
    Ok(added.paired(&plain, |added, plain| added / plain * 100.0))
}
