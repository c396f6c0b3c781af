//! The half of `run` that starts the sensor and the command.

use std::{
    env,
    io::{self, ErrorKind},
    os::fd::AsFd,
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};
use nix::sys::{
    signal::{self, SigSet, SigmaskHow, Signal},
    signalfd::{SfdFlags, SignalFd},
};
use sensor_host::{console, host::canonical};
use sensor_model::config::{Mode, expand_home};
use sensor_store::Store;

use super::{
    ALERTED, Options, SENSOR_FAILED,
    channel::{FromLauncher, FromSensor, PROXY_VARIABLES, RunRequest},
    command::{self, Account},
    desktop::Desktop,
    guarding::Guarding,
    raise::start_sensor,
    supervisor::Supervisor,
    terminal::Terminal,
};
use crate::{
    cli::options::{OutputKind, open_output},
    control::ask_permission,
};

const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

const PASSED_ON: [Signal; 10] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGWINCH,
    Signal::SIGTSTP,
    Signal::SIGCONT,
];

pub fn launch(options: Options) -> anyhow::Result<ExitCode> {
    // All that can be wrong is checked before anyone is asked for a password.
    let program = options.command.first().cloned().unwrap_or_default();
    let not_started = |error: io::Error| {
        let is_missing = error.kind() == ErrorKind::NotFound;
        let (cause, remedy) = match is_missing {
            true => (
                "it was not found, or its interpreter was not".into(),
                "Check the name and PATH, or give its full path",
            ),
            false => {
                (error.to_string(), "Check that it is a program, and that its user may run it")
            }
        };
        console::say(format_args!("cannot run `{}`: {cause}. {remedy}", program.display()));
        Ok(ExitCode::from(if is_missing { NOT_FOUND } else { NOT_EXECUTABLE }))
    };
    if command::locate(&program).is_none() {
        return not_started(ErrorKind::NotFound.into());
    }
    let account = Account::find(options.user.as_deref())?;
    let (request, files, mut guarding) = prepare(&options, &account)?;

    let (channel, sensor) = start_sensor()?;
    let stderr = io::stderr();
    let descriptors: Vec<_> =
        [stderr.as_fd()].into_iter().chain(files.iter().map(AsFd::as_fd)).collect();
    // Where the sensor has gone, the missing answer says so.
    let _ = channel.send(&request, &descriptors);
    drop(files);
    match channel.receive() {
        Some(FromSensor::Watching) => {}
        Some(FromSensor::Failed(reason)) => bail!(reason),
        _ => bail!(
            "the sensor ended before it was watching. Look in the kernel's log for what stopped it"
        ),
    }

    let handled: SigSet = PASSED_ON.into_iter().chain([Signal::SIGCHLD]).collect();
    let signals = SignalFd::with_flags(&handled, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    keep_exit_statuses()?;
    let inherited_mask = handled.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let (terminal, desktop) = (Terminal::open(), Desktop::find());
    let started =
        guarding.start(&channel, || command::spawn(&options.command, &account, inherited_mask));
    // A sensor that has gone needs no telling.
    let started = started.inspect_err(|_| drop(channel.send(&FromLauncher::NotStarted, &[])))?;
    let mut supervisor =
        Supervisor { signals, channel, terminal, desktop, guarding, is_watched: true };
    let (result, sensor_ends) = match started {
        Ok(mut child) => {
            let status = supervisor.supervise(&mut child)?;
            let verdict = supervisor.await_verdict()?;
            let code = match (options.fail_on, &verdict) {
                (None, _) => status,
                (limit, Some(verdict)) if verdict.worst >= limit => ALERTED.into(),
                (_, Some(verdict)) if verdict.is_final => status,
                // Without a verdict on all of the session, a run that is to fail on alerts cannot pass.
                _ => SENSOR_FAILED.into(),
            };
            (Ok(code), verdict.is_some_and(|verdict| !verdict.sensor_stays))
        }
        Err(error) => {
            // A sensor that has gone needs no telling.
            let _ = supervisor.channel.send(&FromLauncher::NotStarted, &[]);
            (not_started(error), true)
        }
    };
    if let Some(mut sensor) = sensor.filter(|_| sensor_ends) {
        sensor.wait()?;
    }
    result
}

fn prepare(
    options: &Options,
    account: &Account,
) -> anyhow::Result<(RunRequest, Vec<std::fs::File>, Guarding)> {
    let mut sources = options.config.sources()?;
    let mut config = options.overrides.config(&sources)?;
    options.overrides.forgo_closed_files(&mut config).iter().for_each(console::say);
    let seeds = options.overrides.seeds(&config)?;
    let agent =
        options.agent.clone().unwrap_or_else(|| command::agent_name(&options.command, &config));
    if options.guard && !config.mode_of(&agent).refuses() {
        // As settings, since the capture process takes no mode from the main one.
        config.modes = [(agent.clone(), Mode::Guard)].into();
        sources
            .files
            .push(("--guard".into(), format!("[modes]\n{}", toml::to_string(&config.modes)?)));
    }
    let guarding = Guarding::new(&config, &agent, account.uid);
    if let Some(given) = seeds.baselines.first().filter(|_| !options.overrides.baselines.is_empty())
    {
        let theirs = &given.agent;
        ensure!(
            seeds.baseline_of(&agent).is_some(),
            "the baseline is that of {theirs}, and the command is {agent}. Add `--agent {theirs}` to use it"
        );
    }
    let state_folder = std::path::absolute(options.state.folder()?)?;
    ask_permission(&state_folder)?;
    Store::open(&state_folder)?;
    let mut outputs = options.outputs.paths();
    outputs.extend(options.record.as_ref().map(|path| (OutputKind::Trace, expand_home(path))));
    let files = outputs.iter().map(|(_, path)| open_output(path)).collect::<Result<_, _>>()?;
    let proxies =
        PROXY_VARIABLES.into_iter().flat_map(|name| [name.to_owned(), name.to_lowercase()]);
    // An output may be a terminal or a pipe.
    let written =
        outputs.iter().filter(|(_, path)| path.is_file()).map(|(_, path)| canonical(path));
    let own_files =
        sensor_store::paths(&state_folder).into_iter().chain(written).chain(seeds.files.clone());
    let request = RunRequest {
        own_files: own_files.collect(),
        agent,
        seeds,
        user: account.name.clone(),
        uid: account.uid,
        homes: account.homes.clone(),
        cwd: env::current_dir()
            .context("the current folder is gone. Change to one that exists")?
            .into(),
        state_folder: state_folder.into(),
        outputs: outputs.iter().map(|(kind, path)| (*kind, canonical(path))).collect(),
        overrides: options.overrides.clone(),
        learn: options.learn,
        colour: console::has_colour(&io::stderr()),
        fail_on: options.fail_on,
        hints: options.state.hints(),
        proxies: proxies.filter_map(|name| Some((name.clone(), env::var(name).ok()?))).collect(),
        sources,
    };
    Ok((request, files, guarding))
}

/// Where SIGCHLD was left ignored, the kernel would discard the command's status.
#[expect(unsafe_code, reason = "setting a signal's action is unsafe in general")]
fn keep_exit_statuses() -> nix::Result<()> {
    // SAFETY: the default action runs no code of ours.
    unsafe { signal::signal(Signal::SIGCHLD, signal::SigHandler::SigDfl) }.map(drop)
}
