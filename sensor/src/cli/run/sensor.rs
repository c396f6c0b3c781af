//! The half of `run` that has root, and watches.

use std::{
    env, io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    sync::Arc,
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
use sensor_capture::{Attached, Reach, SurveyScope, links, procfs};
use sensor_export::{Audience, Files, Outputs, Pace};
use sensor_host::{
    clock,
    console::{self, one_line},
    host,
};
use sensor_model::{
    config::{Config, Mode, NatsSettings, WebhookSettings},
    event::{Event, Start, What},
    text::{self, counted},
};
use sensor_store::{Role, StoreWriter};

use super::{
    channel::{Channel, FromSensor, PROXY_VARIABLES, Request, Verdict},
    recorder::Recorder,
    rights,
    screen::Screen,
    watched::Watched,
};
use crate::{
    cli::options::attach_output,
    daemon::{
        control::{Request as Order, RunSocket, ask},
        paths::{SOCKET_IN_STATE, SYSTEM_SOCKET, is_in_use, role_in},
        runs::{Announcement, Overlap, Receivers},
    },
    engine::Engine,
};

pub fn sense() -> anyhow::Result<()> {
    let mut channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    let mut descriptors = channel.receive_descriptors()?.into_iter();
    unistd::dup2_stderr(descriptors.next().context("the launcher sent no standard error")?)?;
    let request = channel.receive().context("the launcher sent no request")?;
    let screen = Screen::take_console();
    let answer = match watch(request, descriptors, &mut channel, &screen) {
        Ok(verdict) => FromSensor::Finished(verdict),
        Err(error) => FromSensor::Failed(one_line(&error)),
    };
    // A launcher that still waits has had its terminal back. Otherwise that may be another program's.
    if channel.is_ready() {
        screen.show_if_free();
    } else {
        screen.show();
    }
    // The launcher may have gone, and the session has been seen to its end without it.
    let _ = channel.send(&answer);
    Ok(())
}

fn watch(
    request: Request,
    descriptors: impl Iterator<Item = OwnedFd>,
    channel: &mut Channel,
    screen: &Screen,
) -> anyhow::Result<Verdict> {
    // Blocked before any thread starts, so that each inherits it.
    let stopping: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP].into_iter().collect();
    stopping.thread_block()?;
    let stop = SignalFd::with_flags(&stopping, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;

    let launcher = channel.peer()?;
    let mut config = request.overrides.config(&request.sources)?;
    // Only this agent's mode counts here.
    config.mode = config.mode_of(&request.agent);
    config.modes.clear();
    let enforces = config.mode == Mode::Enforce;
    announce(&request, &mut config, &launcher);
    let attached = Attached::new(&config, &Reach::default())?;
    rights::become_caller(&launcher, enforces)
        .context("the sensor cannot give up root. It needs CAP_SETUID and CAP_SETGID")?;
    take_proxies(&request);
    // The launcher has named them.
    request.overrides.forgo_closed_files(&mut config);
    let (config, folder) = (Arc::new(config), Path::new(&request.state_folder));
    let role = role_in(folder);
    let store_writer = StoreWriter::open(folder, role)?;
    let (start, began) = (describe(&request, &config, &launcher)?, clock::now());
    let mut capture = attached.start(&config)?;
    if capture.has_hooks() {
        capture.try_probes()?;
    }
    let socket = match RunSocket::open(folder, &start.session_id, &capture) {
        // Only a session that may be frozen cannot do without.
        Err(error) if !enforces => {
            console::say(format_args!(
                "{error}; meanwhile `top` and `sessions` do not show this run"
            ));
            None
        }
        socket => Some(socket?),
    };
    let workspace = start.repository.clone().or_else(|| Some(start.cwd.clone()));
    let known_files = capture.survey(
        &config,
        &SurveyScope { homes: start.homes.clone(), workspace, owner: None },
        began,
    );
    capture.survey_permissions(&start, &host::own_view());
    capture.probes.membership.watch_next_child(start.launcher_pid)?;

    let (mut files, mut recorder) = (Files::default(), Recorder::default());
    for ((kind, name), file) in request.outputs.iter().zip(descriptors) {
        if let Some((name, file)) =
            attach_output(&mut files, *kind, name.clone(), file.into(), Pace::Live, &config)?
        {
            recorder = Recorder::start(name, file, config.export.file_mib)?;
        }
    }
    let audience = Audience::Terminal { colour: request.colour };
    let mut engine = Engine::new(
        config.clone(),
        request.seeds,
        store_writer,
        Outputs { files, audience, hints: request.hints.clone() },
    );
    engine.stopper = Some(capture.probes.take_stopper()?);
    engine.start_publishing()?;
    recorder.write(&Event { time: began, what: What::Start(Box::new(start.clone())) });
    let mut followed = engine.begin(start, began, request.learn);
    engine.restrain(&mut followed);
    let mut session = Watched {
        capture,
        engine,
        followed,
        recorder,
        socket,
        launcher: procfs::open(launcher.pid().cast_unsigned()),
        channel,
        screen: screen.clone(),
        fail_on: request.fail_on,
    };
    session.handle(&known_files);
    session.channel.send(&FromSensor::Watching)?;

    let Some(leaves_some) = session.follow(&stop) else {
        return Ok(Verdict { worst: None, is_final: true, sensor_stays: false });
    };
    let verdict = Verdict { worst: session.worst(), is_final: !leaves_some, sensor_stays: false };
    let mut summary = session.followed.summary(&request.hints);
    summary.extend(
        leaves_some.then(|| {
            "the sensor was told to stop, and what still runs is no longer watched".into()
        }),
    );
    let undelivered = session.engine.close().undelivered;
    if undelivered > 0 {
        let remedy = if role == Role::Guest {
            "the state folder keeps every alert".into()
        } else {
            format!("`{}` tries again", request.hints.command("flush"))
        };
        summary.push(format!("{} not exported; {remedy}", counted(undelivered, "record")));
    }
    session.recorder.close();
    summary.iter().for_each(console::say);
    Ok(verdict)
}

fn describe(
    request: &Request,
    config: &Config,
    launcher: &UnixCredentials,
) -> anyhow::Result<Start> {
    let (cwd, view) = (Path::new(&request.cwd), host::own_view());
    let outputs = request
        .outputs
        .iter()
        .map(|(_, path)| path.clone())
        .filter(|path| Path::new(path).is_file());
    let mut sensor_paths = sensor_store::paths(Path::new(&request.state_folder));
    sensor_paths.extend(outputs.chain([host::canonical(&env::current_exe()?)]));
    sensor_paths.extend(request.sources.places.iter().chain(&request.seeds.files).cloned());
    sensor_paths.extend(config.login_files().map(|file| host::canonical(file)));
    let homes = host::homes().into_iter();
    let start = Start {
        session_id: host::random_id()?,
        host: host::name(config),
        agent: request.agent.clone(),
        user: request.user.clone(),
        uid: Some(request.uid),
        homes: request.homes.clone(),
        other_homes: homes.filter(|home| !request.homes.contains(home)).collect(),
        cwd: text::from_path(cwd),
        repository: host::repository(cwd),
        naming: host::naming(&view, procfs::namespace("self", "net")),
        sensor_paths,
        sensor_pid: std::process::id(),
        launcher_pid: launcher.pid().cast_unsigned(),
        ..Start::default()
    };
    Ok(Start { links: links::in_rules(config, &start, &view), ..start })
}

/// The webhook's client reads these from the environment.
#[expect(unsafe_code, reason = "changing the environment is unsafe in general")]
fn take_proxies(request: &Request) {
    for (name, value) in &request.proxies {
        if PROXY_VARIABLES.contains(&&*name.to_uppercase()) && !value.contains('\0') {
            // SAFETY: no other thread has been started yet.
            unsafe { env::set_var(name, value) };
        }
    }
}

/// Tells a daemon of this run, and leaves to it the receivers that it will send the same records to.
fn announce(request: &Request, config: &mut Config, launcher: &UnixCredentials) {
    let folder = Path::new(&request.state_folder);
    // This process is still root, so it follows no path that another user chose.
    let takes_over = launcher.uid() == 0 && is_in_use(folder);
    let socket = if takes_over { folder.join(SOCKET_IN_STATE) } else { SYSTEM_SOCKET.into() };
    let announcement = Announcement {
        launcher_pid: launcher.pid().cast_unsigned(),
        agent: request.agent.clone(),
        takes_over,
        receivers: Receivers::of(config),
    };
    // Mostly there is no daemon.
    let overlap: Overlap = ask(&socket, Order::Run(announcement)).unwrap_or_default();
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
