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
use rustix::process::{self, pidfd_send_signal};

use super::{
    channel::{Channel, FromLauncher, FromSensor, Request},
    recorder::Recorder,
    rights,
};
use crate::{
    capture::{Attached, Capture, Ground, Halt, Reach, clock, host, procfs},
    cli::options::attach_output,
    config::{Config, Mode},
    console::{self, one_line},
    daemon::{
        control::{Request as Order, RunSocket},
        place::role_in,
    },
    detect::Severity,
    engine::{Engine, Followed},
    event::{Event, Start, What},
    export::{Audience, Files, Outputs, Pace},
    store::{self, Keeper, Role},
    text::{self, counted},
    time::Time,
};

pub fn sense() -> anyhow::Result<()> {
    let mut channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    let mut descriptors = channel.receive_descriptors()?.into_iter();
    unistd::dup2_stderr(descriptors.next().context("the launcher sent no standard error")?)?;
    let request = channel.receive().context("the launcher sent no request")?;
    let answer = match watch(request, descriptors, &mut channel) {
        Ok(worst) => FromSensor::Finished(worst),
        Err(error) => FromSensor::Failed(one_line(&error)),
    };
    // The launcher may have been killed, and the session has been seen to its end without it.
    let _ = channel.send(&answer);
    Ok(())
}

/// Returns the worst alert that anyone is to be paged for.
fn watch(
    request: Request,
    descriptors: impl Iterator<Item = OwnedFd>,
    channel: &mut Channel,
) -> anyhow::Result<Option<Severity>> {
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
    let attached = Attached::new(&config, &Reach::default())?;
    rights::become_caller(&launcher, enforces)
        .context("the sensor cannot give up root. It needs CAP_SETUID and CAP_SETGID")?;
    // The launcher has named them.
    request.overrides.forgo_closed_files(&mut config);
    let (config, folder) = (Arc::new(config), Path::new(&request.state_folder));
    let role = role_in(folder);
    let keeper = Keeper::open(folder, role)?;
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
        &Ground { homes: start.homes.clone(), workspace, owner: None },
        began,
    );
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
    let mut engine =
        Engine::new(config.clone(), request.seeds, keeper, Outputs { files, audience });
    engine.brake = Some(capture.probes.take_brake()?);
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
    };
    session.handle(&known_files);
    channel.send(&FromSensor::Watching)?;

    let Some(ended) = session.follow(channel, &stop, &config) else { return Ok(None) };
    session.handle(&[Event { time: ended, what: What::End }]);
    if session.followed.halt.is_some() {
        // Nobody would be left to release the stragglers.
        session.engine.halt(&mut session.followed, Halt::Killed);
    }
    let mut summary = session.followed.summary();
    let undelivered = session.engine.close().undelivered;
    if undelivered > 0 {
        let remedy = if role == Role::Guest {
            "the state folder keeps every alert"
        } else {
            "`agent-sensor flush` tries again"
        };
        summary.push(format!("{} not exported; {remedy}", counted(undelivered, "record")));
    }
    session.recorder.close();
    summary.iter().for_each(console::say);
    Ok(session.followed.worst.filter(|_| config.mode != Mode::Shadow))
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
    let mut sensor_paths = store::paths(Path::new(&request.state_folder));
    sensor_paths.extend(outputs.chain([host::canonical(&env::current_exe()?)]));
    sensor_paths.extend(request.sources.places.iter().chain(&request.seeds.files).cloned());
    sensor_paths.extend(config.login_files().map(|file| host::canonical(file)));
    let homes = host::homes().into_iter();
    Ok(Start {
        session_id: host::random_id()?,
        host: host::name(config),
        agent: request.agent.clone(),
        user: request.user.clone(),
        homes: request.homes.clone(),
        other_homes: homes.filter(|home| !request.homes.contains(home)).collect(),
        cwd: text::from_path(cwd),
        repository: host::repository(cwd),
        naming: host::naming(&view, procfs::namespace("self", "net")),
        sensor_paths,
        sensor_pid: std::process::id(),
        launcher_pid: launcher.pid().cast_unsigned(),
        ..Start::default()
    })
}

struct Watched {
    capture: Capture,
    engine: Engine,
    followed: Followed,
    recorder: Recorder,
    socket: Option<RunSocket>,
    launcher: Option<OwnedFd>,
}

impl Watched {
    fn handle(&mut self, events: &[Event]) {
        for event in events {
            self.recorder.write(event);
            self.engine.handle(&mut self.followed, event);
        }
        self.capture.prioritise(&mut self.engine.marks);
    }

    /// Waits some tens of milliseconds where nothing happens.
    fn advance(&mut self) {
        let capture = &mut self.capture;
        let mut events: Vec<Event> =
            capture.next_records().iter().filter_map(|it| capture.event(it)).collect();
        let (time, is_tick) = (capture.reached(), capture.take_tick());
        events.extend(
            capture
                .take_losses()
                .into_iter()
                .map(|(_, count)| Event { time, what: What::Lost(count) }),
        );
        events.extend(is_tick.then_some(Event { time, what: What::Tick }));
        self.handle(&events);
        if is_tick {
            self.engine.tick();
        }
        if is_tick && self.followed.halt == Some(Halt::Frozen) {
            // The kernel tells it nothing of a command that was frozen in `vfork`.
            self.wake_launcher(process::Signal::CHILD);
        }
        while let Some(asked) = self.socket.as_mut().and_then(|it| it.next_due(&self.capture)) {
            let answer = asked.admit(&self.capture).and_then(|()| {
                asked.answer_for(
                    [&mut self.followed].into_iter(),
                    &mut self.engine,
                    self.capture.reached(),
                )
            });
            let is_order = matches!(asked.request, Order::Resume(_) | Order::Kill(_));
            if is_order && answer.is_ok() {
                // On a terminal it has stopped with its command.
                self.wake_launcher(process::Signal::CONT);
            }
            // The caller may have gone.
            let _ = asked.answer.send(answer);
        }
    }

    fn wake_launcher(&self, signal: process::Signal) {
        if let Some(launcher) = &self.launcher {
            // It may have gone.
            let _ = pidfd_send_signal(launcher, signal);
        }
    }

    /// Returns when the session ended, or none where the command never started.
    fn follow(&mut self, channel: &mut Channel, stop: &SignalFd, config: &Config) -> Option<Time> {
        let (mut is_unattended, mut deadline) = (false, None::<Time>);
        loop {
            self.advance();
            let capture = &self.capture;
            if !is_unattended && channel.is_ready() {
                is_unattended = true;
                match channel.receive() {
                    Some(FromLauncher::NotStarted) => return None,
                    Some(FromLauncher::Exited) => {
                        deadline = Some(capture.now().plus(config.capture.straggler_wait));
                    }
                    // Killing the launcher is no way out of being watched.
                    None => {}
                }
            }
            // Lineage alone would wait for a lost exit for ever.
            let is_deserted = is_unattended && capture.probes.membership.members().next().is_none();
            if is_deserted || stop.read_signal().is_ok_and(|signal| signal.is_some()) {
                deadline = deadline.into_iter().chain([capture.now()]).min();
            }
            if deadline.is_some_and(|time| capture.reached() >= time) {
                return Some(capture.reached());
            }
        }
    }
}
