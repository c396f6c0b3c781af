//! The daemon's start: what it does with the rights that it was given, and what once it has none.

use std::{
    fs::File,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::mpsc::{Receiver, SyncSender, channel, sync_channel},
    thread,
    time::Instant,
};

use sensor_capture::{
    Pins, Scope,
    client::{CaptureProcess, FileRequests},
    protocol::{PreviousSession, Request, Setup, Task},
};
use sensor_export::{Audience, Outputs};
use sensor_host::{
    clock, config_files::read_sources, console, files::Access, hints::Hints, host, waker::Waker,
};
use sensor_model::{
    config::{Config, Sources},
    text,
};
use sensor_store::{Role, StoreWriter};

use super::{
    Log,
    heartbeats::Heartbeats,
    metrics,
    watcher::{Reload, Settings, Watcher},
};
use crate::{
    control::{Listener, RequestSender, SERVED_LIMIT},
    engine::{Engine, SavedSession},
    event_loop::{self, EventLoop},
    rights, state_folder,
};

const UNIT_FILES: [&str; 3] = [
    "/etc/systemd/system/agent-sensor.service",
    "/etc/systemd/system/agent-sensor.service.d",
    "/lib/systemd/system/agent-sensor.service",
];

type Configure = Box<dyn Fn(&Sources) -> anyhow::Result<Config> + Send>;
type Load = Box<dyn Fn(Config) -> anyhow::Result<Settings> + Send>;

/// What the command line asks for.
pub struct Plan {
    pub state_folder: PathBuf,
    pub socket: PathBuf,
    pub scope: Option<Scope>,
    pub config_file: Option<PathBuf>,
    /// The other files that options name.
    pub option_files: Vec<(PathBuf, Access)>,
    pub hints: Hints,
    /// Applies the options to the settings.
    pub configure: Configure,
    /// Opens the files that those name.
    pub load: Load,
}

pub struct Started {
    pub watcher: Watcher,
    pub listener: Listener,
    pub metrics: Option<metrics::Server>,
    pub sender: RequestSender,
    /// Starts a reload.
    pub reloader: SyncSender<()>,
    pub lock: File,
}

pub fn start(plan: Plan, log: &mut Log) -> anyhow::Result<Started> {
    let lock = state_folder::lock(&plan.state_folder)?;
    let sources = read_sources(plan.config_file.as_deref())?;
    let capture = CaptureProcess::start(&plan.setup(sources.clone()), Some(lock.as_fd()))?;
    let config = (plan.configure)(&sources)?;
    // A low port, and the socket's group, can take capabilities.
    let metrics =
        config.metrics.listen.map(|address| metrics::Server::bind(address.0)).transpose()?;
    let listener = Listener::bind(&plan.socket, &plan.state_folder, &config.daemon.control_group)?;
    let folder = rights::give_up(&plan.state_folder, None)?;

    log.start_writing()?;
    let Settings { config, seeds, files } = (plan.load)(config)?;
    let (writer, started) = (StoreWriter::open(&folder, Role::Daemon)?, clock::now());
    let gap = writer.attempt(|store| store.gap_until(started)).flatten();
    let (saved_sessions, boot_id) = (read_saved_sessions(&writer), host::boot_id()?);
    let previous = saved_sessions.iter().filter(|saved| saved.kernel_session.boot_id == boot_id);
    capture.requests.send(&Request::Start(previous.map(previous_session).collect()));

    let (waker, (requests, asked)) = (Waker::new()?, sync_channel(SERVED_LIMIT));
    let outputs = Outputs { files, audience: Audience::Log, hints: plan.hints.clone() };
    let mut engine = Engine::live(config, seeds, writer, outputs, waker.clone())?;
    engine.preload_baselines(None);
    engine.wait_for_store();
    let scope = plan.scope.as_ref().map(|scope| text::from_path(&scope.folder));
    let (reloader, reloads) = start_reloader(plan, capture.files.clone(), waker.clone())?;
    let mut event_loop = EventLoop::new(
        engine,
        capture,
        event_loop::Driver::Daemon { boot_id },
        waker.clone(),
        asked,
    );
    event_loop.saved_sessions = saved_sessions;
    let watcher = Watcher {
        event_loop,
        heartbeats: Heartbeats::new(started, gap, scope)?,
        metrics: metrics.as_ref().map(|server| server.page.clone()),
        reloads,
        reloading: None,
        retained: Instant::now(),
    };
    Ok(Started {
        watcher,
        listener,
        metrics,
        sender: RequestSender { requests, waker },
        reloader,
        lock,
    })
}

impl Plan {
    fn setup(&self, sources: Sources) -> Setup {
        let pins = Pins::of(&self.state_folder);
        let own = [&self.socket, pins.folder()].into_iter().chain(UNIT_FILES.map(Path::new));
        Setup {
            sources,
            own_files: own
                .map(host::canonical)
                .chain(sensor_store::paths(&self.state_folder))
                .collect(),
            option_files: self
                .option_files
                .iter()
                .map(|(path, access)| (path.into(), *access))
                .collect(),
            task: Task::Daemon {
                config_file: self.config_file.as_ref().map(Into::into),
                state_folder: (&self.state_folder).into(),
                scope: self.scope.as_ref().map(|scope| (&scope.folder).into()),
            },
        }
    }
}

fn read_saved_sessions(writer: &StoreWriter) -> Vec<SavedSession> {
    let read = |(id, body): (String, Vec<u8>)| {
        let saved = SavedSession::read(&body);
        if saved.is_none() {
            console::say(format_args!(
                "the saved state of session {id} cannot be read, so the session starts anew, without its risk"
            ));
            writer.attempt(|store| store.remove_saved_session(&id));
        }
        saved
    };
    writer
        .attempt(|store| store.saved_sessions())
        .unwrap_or_default()
        .into_iter()
        .filter_map(read)
        .collect()
}

fn previous_session(saved: &SavedSession) -> PreviousSession {
    PreviousSession {
        number: saved.kernel_session.number,
        start: saved.start.clone(),
        processes: saved
            .progress
            .roster
            .processes
            .iter()
            .map(|saved_process| saved_process.actor)
            .collect(),
    }
}

/// Settings are read on a thread of their own, since their files may be slow.
fn start_reloader(
    plan: Plan,
    files: FileRequests,
    waker: Waker,
) -> std::io::Result<(SyncSender<()>, Receiver<Reload>)> {
    let ((reloader, wishes), (sender, reloads)) = (sync_channel(1), sync_channel(1));
    thread::Builder::new().name("reload".into()).spawn(move || {
        for () in wishes {
            let config = files.read_settings().and_then(|sources| (plan.configure)(&sources));
            let (pending, done) = channel();
            // The watcher may have ended.
            let _ = sender.send(Reload { settings: config.and_then(&plan.load), pending });
            waker.wake();
            let _ = done.recv();
        }
    })?;
    Ok((reloader, reloads))
}
