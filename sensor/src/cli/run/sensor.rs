//! The sensor of a `run`. It starts as root, and keeps that only until it has started the capture
//! process.

use std::{
    env, io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    sync::{Arc, mpsc::sync_channel},
};

use anyhow::Context;
use nix::{
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        socket::UnixCredentials,
    },
    unistd,
};
use sensor_capture::{
    client::CaptureProcess,
    protocol::{Setup, Task},
};
use sensor_export::{Audience, Files, Outputs, Pace};
use sensor_host::{
    console::{self, one_line},
    host,
    rights::Identity,
    waker::Waker,
};
use sensor_model::{
    config::{Config, NatsSettings, WebhookSettings},
    event::Start,
    text::{self, counted},
};
use sensor_store::{Role, StoreWriter};

use super::{
    channel::{Channel, FromSensor, PROXY_VARIABLES, RunRequest, Verdict},
    screen::Screen,
    watched::{LauncherState, Outcome, Watched, worst},
};
use crate::{
    cli::options::{attach_output, empty},
    control::{
        Announcement, Overlap, Receivers, Request, RequestSender, RunSocket, SERVED_LIMIT, ask,
    },
    engine::Engine,
    event_loop::{self, EventLoop, Recorder},
    rights,
    state_folder::{SOCKET_IN_STATE, SYSTEM_SOCKET, is_in_use, role_in},
};

pub fn sense() -> anyhow::Result<()> {
    let launcher = || io::stdin().as_fd().try_clone_to_owned().map(Channel::new);
    let channel = launcher()?;
    let (request, descriptors) =
        channel.receive_with_descriptors().context("the launcher sent no request")?;
    let mut descriptors = descriptors.into_iter();
    unistd::dup2_stderr(descriptors.next().context("the launcher sent no standard error")?)?;
    let mut screen = Screen::take_console(launcher()?);
    let watched = watch(request, descriptors, &channel, &mut screen);
    screen.finish(
        watched.map_or_else(|error| FromSensor::Failed(one_line(&error)), FromSensor::Finished),
    );
    Ok(())
}

fn watch(
    request: RunRequest,
    descriptors: impl Iterator<Item = OwnedFd>,
    channel: &Channel,
    screen: &mut Screen,
) -> anyhow::Result<Verdict> {
    // Blocked before any thread starts, so that each inherits it.
    let stopping: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP].into_iter().collect();
    stopping.thread_block()?;
    let stop = SignalFd::with_flags(&stopping, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;

    let (launcher, session_id) = (channel.peer()?, host::random_id()?);
    let caller = Identity { uid: launcher.uid(), gid: launcher.gid() };
    let capture = CaptureProcess::start(&setup(&request, &session_id, &launcher), None)?;
    let mut config = request.overrides.config(&request.sources)?;
    config.keep_mode_of(&request.agent);
    announce(&request, &mut config, &launcher);
    let folder = rights::give_up(
        request.state_folder.as_ref(),
        Some(caller).filter(|caller| caller.uid != 0),
    )?;
    take_proxies(&request);

    screen.start_writing()?;
    // The launcher has named them.
    request.overrides.forgo_closed_files(&mut config);
    let (config, role) = (Arc::new(config), role_in(&folder));
    let writer = StoreWriter::open(&folder, role)?;
    let (waker, (requests, asked)) = (Waker::new()?, sync_channel(SERVED_LIMIT));
    let _socket = match RunSocket::open(
        &folder,
        &session_id,
        RequestSender { requests, waker: waker.clone() },
    ) {
        // A session that may be refused or frozen cannot do without.
        Err(error) if !config.mode.refuses() => {
            console::say(format_args!(
                "{error}; meanwhile `top` and `sessions` do not show this run"
            ));
            None
        }
        socket => Some(socket?),
    };
    // An earlier trace is emptied only once there is one to replace it.
    capture.await_attached()?;
    let (files, recorder) = attach_outputs(&request, descriptors, &config)?;
    let audience = Audience::Terminal { colour: request.colour };
    let outputs = Outputs { files, audience, hints: request.hints.clone() };
    let mut engine = Engine::live(config, request.seeds, writer, outputs, waker.clone())?;
    engine.preload_baselines(Some((request.agent, request.user)));
    engine.wait_for_store();
    let mut event_loop = EventLoop::new(
        engine,
        capture,
        event_loop::Driver::Run { is_trusted: request.learn },
        waker,
        asked,
    );
    event_loop.recorder = recorder;

    let mut watched = Watched {
        event_loop,
        channel,
        screen,
        fail_on: request.fail_on,
        launcher: LauncherState::Running,
    };
    let outcome = watched.follow(&stop);
    let EventLoop { engine, recorder, capture, .. } = watched.event_loop;
    let undelivered = engine.close().undelivered;
    recorder.close();
    drop(capture);
    let Outcome::Ended(mut watched, leaves_some) = outcome? else {
        return Ok(Verdict { worst: None, is_final: true, sensor_stays: false });
    };
    watched.take_baseline();
    watched.summary(&request.hints).iter().for_each(console::say);
    if leaves_some {
        console::say("the sensor was told to stop, and what still runs is no longer watched");
    }
    if undelivered > 0 {
        let remedy = if role == Role::Guest {
            "the state folder keeps every alert".into()
        } else {
            format!("`{}` tries again", request.hints.command("flush"))
        };
        console::say(format_args!("{} not exported; {remedy}", counted(undelivered, "record")));
    }
    Ok(Verdict { worst: worst(&watched), is_final: !leaves_some, sensor_stays: false })
}

fn setup(request: &RunRequest, session_id: &str, launcher: &UnixCredentials) -> Setup {
    let start = Start {
        session_id: session_id.into(),
        agent: request.agent.clone(),
        user: request.user.clone(),
        uid: Some(request.uid),
        homes: request.homes.clone(),
        cwd: text::from_path(request.cwd.as_ref()),
        launcher_pid: launcher.pid().cast_unsigned(),
        ..Start::default()
    };
    let caller = Identity { uid: launcher.uid(), gid: launcher.gid() };
    Setup {
        sources: request.sources.clone(),
        own_files: request.own_files.clone(),
        option_files: Vec::new(),
        task: Task::Run {
            start: start.into(),
            cwd: (&request.cwd).into(),
            state_folder: (&request.state_folder).into(),
            caller,
        },
    }
}

fn attach_outputs(
    request: &RunRequest,
    descriptors: impl Iterator<Item = OwnedFd>,
    config: &Config,
) -> anyhow::Result<(Files, Recorder)> {
    let (mut files, mut recorder) = (Files::default(), Recorder::default());
    for ((kind, name), file) in request.outputs.iter().zip(descriptors) {
        if let Some((name, file)) =
            attach_output(&mut files, *kind, name.clone(), file.into(), Pace::Live, config)?
        {
            empty(&file).with_context(|| format!("cannot write to {name}"))?;
            recorder = Recorder::start(name, file, config.export.file_mib)?;
        }
    }
    Ok((files, recorder))
}

/// The webhook's client reads these from the environment.
#[expect(unsafe_code, reason = "changing the environment is unsafe in general")]
fn take_proxies(request: &RunRequest) {
    for (name, value) in &request.proxies {
        if PROXY_VARIABLES.contains(&&*name.to_uppercase()) && !value.contains('\0') {
            // SAFETY: no other thread has been started yet.
            unsafe { env::set_var(name, value) };
        }
    }
}

/// Tells a daemon of this run, and leaves to it the receivers that it will send the same records to.
fn announce(request: &RunRequest, config: &mut Config, launcher: &UnixCredentials) {
    let folder = Path::new(&request.state_folder);
    // This process is still root, so it follows no path that a caller other than root chose.
    let takes_over = launcher.uid() == 0 && is_in_use(folder);
    let socket = if takes_over { folder.join(SOCKET_IN_STATE) } else { SYSTEM_SOCKET.into() };
    let announcement = Announcement {
        launcher_pid: launcher.pid().cast_unsigned(),
        agent: request.agent.clone(),
        takes_over,
        receivers: Receivers::of(config),
    };
    // Mostly there is no daemon.
    let overlap: Overlap = ask(&socket, Request::Run(announcement)).unwrap_or_default();
    if overlap.nats {
        config.nats = NatsSettings::default();
    }
    if overlap.webhook {
        config.webhook = WebhookSettings::default();
    }
    if overlap.is_watched_twice {
        console::say(
            "the service watches this agent too, and sends its alerts on; this run shows them here",
        );
    }
}
