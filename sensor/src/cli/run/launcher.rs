//! The half of `run` that starts the command and stands in for it.

use std::{
    env,
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::ExitStatusExt,
    },
    process::{Child, ExitCode},
};

use anyhow::{Context, bail, ensure};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{self, SigSet, SigmaskHow, Signal},
        signalfd::{SfdFlags, SignalFd},
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::Pid,
};

use super::{
    ALERTED, Options, SENSOR_FAILED,
    channel::{Channel, FromLauncher, FromSensor, Request},
    command::{self, Account},
    raise::start_sensor,
};
use crate::{
    capture::{host::canonical, procfs},
    cli::options::{OutputKind, open_output},
    config::expand_home,
    console,
    daemon::{control::ask_permission, place::is_in_use},
    store::Store,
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
    let (request, files) = prepare(&options, &account)?;

    let (mut channel, sensor) = start_sensor()?;
    let stderr = io::stderr();
    let descriptors: Vec<_> =
        [stderr.as_fd()].into_iter().chain(files.iter().map(AsFd::as_fd)).collect();
    // Where the sensor has gone, the missing answer says so.
    let _ = channel.send_descriptors(&descriptors).and_then(|()| channel.send(&request));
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
    let result = match command::spawn(&options.command, &account, inherited_mask) {
        Ok(mut child) => {
            let (status, is_watched) = supervise(&mut child, &signals, &channel)?;
            // Where the sensor has gone, the missing answer says so.
            let _ = channel.send(&FromLauncher::Exited);
            // Without the sensor's verdict, a run that is to fail on alerts cannot pass.
            let unjudged = options.fail_on.map_or(status, |_| SENSOR_FAILED.into());
            if !await_sensor(&signals, &channel)? {
                return Ok(unjudged);
            }
            Ok(match channel.receive() {
                Some(FromSensor::Finished(worst))
                    if options.fail_on.is_some_and(|it| worst >= Some(it)) =>
                {
                    ALERTED.into()
                }
                Some(FromSensor::Finished(_)) if is_watched => status,
                _ => {
                    is_watched.then(report_lost_sensor);
                    unjudged
                }
            })
        }
        Err(error) => {
            // A sensor that has gone needs no telling.
            let _ = channel.send(&FromLauncher::NotStarted);
            not_started(error)
        }
    };
    if let Some(mut sensor) = sensor {
        sensor.wait()?;
    }
    result
}

fn prepare(options: &Options, account: &Account) -> anyhow::Result<(Request, Vec<std::fs::File>)> {
    let sources = options.config.sources()?;
    let mut config = options.overrides.config(&sources)?;
    options.overrides.forgo_closed_files(&mut config).iter().for_each(console::say);
    let seeds = options.overrides.seeds(&config)?;
    let agent =
        options.agent.clone().unwrap_or_else(|| command::agent_name(&options.command, &config));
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
    if is_in_use(&state_folder) {
        console::say(
            "a daemon uses this state folder. An agent that it knows is watched by both, and alerts twice; start such an agent without `run`",
        );
    }
    Store::open(&state_folder)?;
    let mut outputs = options.outputs.paths();
    outputs.extend(options.record.as_ref().map(|path| (OutputKind::Trace, expand_home(path))));
    let files = outputs.iter().map(|(_, path)| open_output(path)).collect::<Result<_, _>>()?;
    let request = Request {
        agent,
        seeds,
        user: account.name.clone(),
        homes: account.homes.clone(),
        cwd: env::current_dir()
            .context("the current folder is gone. Change to one that exists")?
            .into(),
        state_folder: state_folder.into(),
        outputs: outputs.iter().map(|(kind, path)| (*kind, canonical(path))).collect(),
        overrides: options.overrides.clone(),
        learn: options.learn,
        colour: console::has_colour(&io::stderr()),
        sources,
    };
    Ok((request, files))
}

/// Where SIGCHLD was left ignored, the kernel would discard the command's status.
#[expect(unsafe_code, reason = "setting a signal's action is unsafe in general")]
fn keep_exit_statuses() -> nix::Result<()> {
    // SAFETY: the default action runs no code of ours.
    unsafe { signal::signal(Signal::SIGCHLD, signal::SigHandler::SigDfl) }.map(drop)
}

fn report_lost_sensor() {
    console::say(
        "the sensor has died, and the command is no longer watched. Start the command again to watch it",
    );
}

/// Passes signals on until the command ends. Returns its status, and whether the sensor is alive.
fn supervise(
    child: &mut Child,
    signals: &SignalFd,
    channel: &Channel,
) -> anyhow::Result<(ExitCode, bool)> {
    let (command, mut is_watched) = (Pid::from_raw(child.id().cast_signed()), true);
    loop {
        wait_for(&[signals.as_fd(), channel.as_fd()][..1 + usize::from(is_watched)])?;
        if is_watched && channel.is_ready() {
            is_watched = false;
            report_lost_sensor();
        }
        while let Some(info) = signals.read_signal()? {
            let signal = Signal::try_from(info.ssi_signo.cast_signed())?;
            // What the terminal sends, or the command sends to its group, has reached it already.
            // A hang-up is the exception: it goes to the session's leader alone.
            let is_from_outside =
                info.ssi_code <= 0 && info.ssi_pid.cast_signed() != command.as_raw();
            if signal != Signal::SIGCHLD
                && (is_from_outside || (signal == Signal::SIGHUP && info.ssi_code > 0))
            {
                // It may have ended just now.
                let _ = signal::kill(command, signal);
            }
        }
        if let Some(status) = child.try_wait()? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok((ExitCode::from(code.unwrap_or_default() as u8), is_watched));
        }
        // The caller's shell sees only this process, and waits for it to stop too.
        let stop = waitid(Id::Pid(command), WaitPidFlag::WNOHANG | WaitPidFlag::WSTOPPED);
        let has_stopped = matches!(stop, Ok(WaitStatus::Stopped(..)));
        if has_terminal() && (has_stopped || procfs::is_stopping(child.id())) {
            signal::raise(Signal::SIGSTOP)?;
        }
    }
}

/// Waits for the sensor's last words. Returns false where the caller asks for an end before that.
fn await_sensor(signals: &SignalFd, channel: &Channel) -> anyhow::Result<bool> {
    while !channel.is_ready() {
        wait_for(&[signals.as_fd(), channel.as_fd()])?;
        let signal =
            signals.read_signal()?.map(|info| Signal::try_from(info.ssi_signo.cast_signed()));
        if matches!(signal, Some(Ok(Signal::SIGINT | Signal::SIGTERM))) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn wait_for(sources: &[BorrowedFd]) -> nix::Result<()> {
    let mut sources: Vec<_> =
        sources.iter().map(|it| PollFd::new(*it, PollFlags::POLLIN)).collect();
    match poll(&mut sources, PollTimeout::NONE) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(error) => Err(error),
    }
}

fn has_terminal() -> bool {
    std::fs::File::open("/dev/tty").is_ok()
}
