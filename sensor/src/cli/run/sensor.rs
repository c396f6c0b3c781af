//! The half of `run` that has root, and watches.

use std::{
    env,
    fs::File,
    io,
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

use super::{
    channel::{Channel, FromLauncher, FromSensor, Request},
    rights,
};
use crate::{
    capture::{Attached, Capture, clock, host},
    cli::{
        one_line,
        options::{attach_output, empty},
    },
    config::Config,
    console,
    engine::Engine,
    event::{Event, Start, What},
    export::{Outputs, Pace, Publisher, Server, report_write_failure},
    store::{DATABASE, Store},
    text::{self, counted},
    time::Time,
    trace::TraceWriter,
};

pub fn sense() -> anyhow::Result<()> {
    let mut channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    let mut descriptors = channel.receive_descriptors()?.into_iter();
    unistd::dup2_stderr(descriptors.next().context("the launcher sent no standard error")?)?;
    let request = channel.receive().context("the launcher sent no request")?;
    let answer = match watch(&request, descriptors, &mut channel) {
        Ok(()) => FromSensor::Finished,
        Err(error) => FromSensor::Failed(one_line(&error)),
    };
    // The launcher may have been killed, and the session has been seen to its end without it.
    let _ = channel.send(&answer);
    Ok(())
}

fn watch(
    request: &Request,
    files: impl Iterator<Item = OwnedFd>,
    channel: &mut Channel,
) -> anyhow::Result<()> {
    // Blocked before any thread starts, so that each inherits it.
    let stopping: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP].into_iter().collect();
    stopping.thread_block()?;
    let stop = SignalFd::with_flags(&stopping, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;

    let launcher = channel.peer()?;
    let config = Arc::new(request.sources.config()?);
    let attached = Attached::new(&config)?;
    rights::become_caller(&launcher)
        .context("the sensor cannot give up root. It needs CAP_SETUID and CAP_SETGID")?;
    let mut store = Store::open(Path::new(&request.state_folder))?;
    let (start, began) = (describe(request, &config, &launcher)?, clock::now());
    let (mut capture, known_files) = attached.watch(&start, &config)?;

    let mut outputs = Outputs::default();
    (outputs.console, outputs.names_on_nats) =
        (Some(request.colour), config.export.names_in_snapshots);
    let mut recorder = Recorder(None);
    for ((kind, name), file) in request.outputs.iter().zip(files) {
        if let Some((name, file)) =
            attach_output(&mut outputs, *kind, name.clone(), file.into(), Pace::Live)?
        {
            recorder = Recorder::start(name, file)?;
        }
    }
    outputs.nats =
        request.nats.as_deref().map(|url| Publisher::start(Server::parse(url)?)).transpose()?;
    recorder.write(&Event { time: began, what: What::Start(Box::new(start.clone())) });
    let engine =
        Engine::begin(start, began, config.clone(), request.learn, &mut store, &mut outputs)?;
    let mut session = Watched { engine, recorder };
    session.handle(&known_files, &mut capture);
    channel.send(&FromSensor::Watching)?;

    let Some(ended) = session.follow(&mut capture, channel, &stop, &config) else { return Ok(()) };
    session.handle(&[Event { time: ended, what: What::End }], &mut capture);
    let mut summary = session.engine.summary();
    let nats = outputs.nats.take();
    outputs.close();
    if let Some(undelivered) = nats.map(Publisher::finish).filter(|count| *count > 0) {
        summary.push(format!(
            "{} not exported; the state folder keeps every alert",
            counted(undelivered, "record")
        ));
    }
    summary.iter().for_each(console::say);
    Ok(())
}

fn describe(
    request: &Request,
    config: &Config,
    launcher: &UnixCredentials,
) -> anyhow::Result<Start> {
    let (cwd, state) = (Path::new(&request.cwd), host::canonical(Path::new(&request.state_folder)));
    let database =
        ["", "-wal", "-shm", "-journal"].map(|ending| format!("{state}/{DATABASE}{ending}"));
    let outputs = request
        .outputs
        .iter()
        .map(|(_, path)| path.clone())
        .filter(|path| Path::new(path).is_file());
    let sensor_paths = [state.clone(), host::canonical(&env::current_exe()?)]
        .into_iter()
        .chain(database)
        .chain(outputs);
    Ok(Start {
        session_id: format!("{:032x}", u128::from_ne_bytes(host::random()?)),
        host: config.host.clone().unwrap_or_else(host::name),
        agent: request.agent.clone(),
        user: request.user.clone(),
        homes: request.homes.clone(),
        other_homes: host::homes()
            .into_iter()
            .filter(|home| !request.homes.contains(home))
            .collect(),
        cwd: text::from_path(cwd),
        repository: host::repository(cwd),
        resolvers: host::resolvers(),
        sensor_paths: sensor_paths.chain(request.sources.places.iter().cloned()).collect(),
        sensor_pid: std::process::id(),
        launcher_pid: launcher.pid().cast_unsigned(),
    })
}

/// The trace, for as long as it can be written.
struct Recorder(Option<(String, TraceWriter)>);

impl Recorder {
    fn start(name: String, file: File) -> anyhow::Result<Self> {
        let writer = empty(&file)
            .and_then(|()| TraceWriter::new(file))
            .with_context(|| format!("cannot write to {name}"))?;
        Ok(Self(Some((name, writer))))
    }

    fn write(&mut self, event: &Event) {
        if let Some((name, writer)) = &mut self.0
            && let Err(error) = writer.write(event)
        {
            report_write_failure(name, &error);
            self.0 = None;
        }
    }
}

struct Watched<'a> {
    engine: Engine<'a>,
    recorder: Recorder,
}

impl Watched<'_> {
    fn handle(&mut self, events: &[Event], capture: &mut Capture) {
        for event in events {
            self.recorder.write(event);
            self.engine.handle(event);
        }
        self.engine
            .take_sensitive_files()
            .into_iter()
            .for_each(|(file, sensitive)| capture.prioritise(file, sensitive));
    }

    /// Returns when the session ended, or none where the command never started.
    fn follow(
        &mut self,
        capture: &mut Capture,
        channel: &mut Channel,
        stop: &SignalFd,
        config: &Config,
    ) -> Option<Time> {
        let (mut is_unattended, mut deadline) = (false, None);
        loop {
            self.handle(&capture.next_events(), capture);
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
            if stop.read_signal().is_ok_and(|signal| signal.is_some()) {
                deadline = Some(capture.now());
            }
            if deadline.is_some_and(|time| capture.reached() >= time)
                || (is_unattended && capture.is_deserted())
            {
                return Some(capture.reached());
            }
        }
    }
}
