//! The thread that owns the probes and the sessions: its start, its round and its stop.

use std::{
    collections::VecDeque,
    env,
    os::fd::AsFd,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed, mpsc::Receiver},
    time::{Duration, Instant},
};

use anyhow::Context;
use sensor_capture::{Attached, Nudge, Pins, Reach, procfs};
use sensor_export::{Audience, Files, Outputs};
use sensor_host::{
    clock::boot_time,
    console::{self, Level, one_line},
    hints::Hints,
    host,
};
use sensor_model::{config::Config, heartbeat::HeartbeatEvent, text::counted};
use sensor_store::{Role, StoreWriter};
use serde_json::json;

use super::{
    Flags,
    census::Census,
    control::{Answer, Asked, Request},
    describe::Describer,
    heartbeats::Heartbeats,
    metrics::{self, Page},
    paths::Scope,
    profiles,
    sessions::Sessions,
};
use crate::engine::{Engine, seeds::Seeds};

const SAVE_INTERVAL: Duration = Duration::from_millis(100);
const CENSUS_INTERVAL: Duration = Duration::from_secs(1);
const RESTING_CENSUS_INTERVAL: Duration = Duration::from_secs(60);
/// With heartbeats more often than this, the daemon does not doze.
const DOZING_INTERVAL: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const RETENTION_INTERVAL: Duration = Duration::from_secs(60);
const UNIT_FILES: [&str; 3] = [
    "/etc/systemd/system/agent-sensor.service",
    "/etc/systemd/system/agent-sensor.service.d",
    "/lib/systemd/system/agent-sensor.service",
];

/// All that a reload reads again.
pub struct Settings {
    pub config: Arc<Config>,
    pub seeds: Seeds,
    pub files: Files,
    /// Where all that lies.
    pub paths: Vec<String>,
}

pub struct Plan {
    pub state_folder: PathBuf,
    pub socket: PathBuf,
    pub scope: Option<Scope>,
    pub hints: Hints,
    pub load: Box<dyn Fn() -> anyhow::Result<Settings> + Send>,
}

/// When something was last done.
struct Task(Instant);

impl Task {
    fn is_due(&mut self, interval: Duration) -> bool {
        let is_due = self.0.elapsed() >= interval;
        if is_due {
            self.0 = Instant::now();
        }
        is_due
    }
}

pub struct Watcher {
    plan: Plan,
    pins: Pins,
    sessions: Sessions,
    heartbeats: Heartbeats,
    /// None where no metrics are served.
    metrics: Option<Page>,
}

impl Watcher {
    pub fn start(
        plan: Plan,
        Settings { config, seeds, files, paths }: Settings,
        metrics: Option<Page>,
    ) -> anyhow::Result<Self> {
        let pins = Pins::of(&plan.state_folder);
        let pinning = pins.prepare();
        let reach = Reach {
            scope: plan.scope.as_ref().map(|scope| scope.id),
            pins: pinning.is_ok().then_some(&pins),
            process_limit: *config.daemon.process_limit,
        };
        let store_writer = StoreWriter::open(&plan.state_folder, Role::Daemon)?;
        let probes = Attached::new(&config, &reach)?;
        let (attached, mut capture) = (boot_time(), probes.start(&config)?);
        let mut coverage = capture.try_probes()?;
        coverage.pinned = pinning
            .inspect_err(|error| {
                console::say(format_args!(
                    "{error}. Meanwhile a restart loses the orphans that are forked during it"
                ));
            })
            .is_ok();

        let mut engine = Engine::new(
            config,
            seeds,
            store_writer,
            Outputs { files, audience: Audience::Log, hints: plan.hints.clone() },
        );
        engine.stopper = Some(capture.probes.take_stopper()?);
        engine.start_publishing()?;
        let sessions = Sessions::new(
            capture,
            engine,
            Describer::new(plan.scope.clone()),
            host::boot_id()?,
            attached,
        );
        let mut watcher = Self {
            heartbeats: Heartbeats::new(coverage, &sessions)?,
            plan,
            pins,
            sessions,
            metrics,
        };
        watcher.protect(paths);
        watcher.sessions.take_over(discover)?;
        watcher.sessions.refresh_links();
        watcher.sessions.save_changes();
        watcher.sessions.engine.retain();
        watcher.show_metrics();
        sensor_host::heap::trim();
        Ok(watcher)
    }

    /// Makes a change to these, or to the daemon's other files, a floor.
    fn protect(&mut self, mut paths: Vec<String>) {
        let own = [&self.plan.socket, self.pins.folder()].map(PathBuf::from).into_iter();
        let own = own.chain(env::current_exe().ok()).chain(UNIT_FILES.map(PathBuf::from));
        paths.extend(
            own.map(|path| host::canonical(&path))
                .chain(sensor_store::paths(&self.plan.state_folder)),
        );
        self.sessions.describer.sensor_paths = paths;
    }

    pub fn run(mut self, requests: &Receiver<Asked>, flags: &Flags) {
        self.heartbeats.beat(HeartbeatEvent::Start, &mut self.sessions);
        let [mut saving, mut counting, mut sweeping, mut beating, mut retaining] =
            [(); 5].map(|()| Task(Instant::now()));
        let (mut asked, mut census) = (VecDeque::<Asked>::new(), None::<Census>);
        while !flags.stop.load(Relaxed) {
            flags.has_moved.store(true, Relaxed);
            self.sessions.advance();
            if self.sessions.capture.take_tick() {
                self.sessions.tick();
                self.show_metrics();
            }
            let sessions = &mut self.sessions;
            if saving.is_due(SAVE_INTERVAL) {
                sessions.save_changes();
            }
            let census_interval = if sessions.has_stirred || sessions.needs_sweep {
                CENSUS_INTERVAL
            } else {
                RESTING_CENSUS_INTERVAL
            };
            match census.take_if(|census| sessions.capture.has_reached(census.ended)) {
                Some(census) => sessions.settle(&census),
                None if census.is_none() && counting.is_due(census_interval) => {
                    (census, sessions.has_stirred) = (Some(sessions.take_census()), false);
                }
                None => {}
            }
            if (sessions.needs_sweep || profiles::needs_sweeps(&sessions.engine.config))
                && sweeping.is_due(SWEEP_INTERVAL)
            {
                sessions.sweep();
            }
            if retaining.is_due(RETENTION_INTERVAL) {
                sessions.engine.retain();
                sensor_host::heap::trim();
            }
            let event = sessions.engine.config.daemon.heartbeat_interval.as_duration();
            sessions.capture.let_doze(event >= DOZING_INTERVAL);
            if beating.is_due(event) {
                self.heartbeats.beat(HeartbeatEvent::Beat, sessions);
            }
            if flags.reload.swap(false, Relaxed) {
                self.reload();
            }
            // A caller that is provisional has been decided on once the records of its time are in.
            asked.extend(requests.try_iter());
            if !asked.is_empty() {
                self.sessions.save_changes();
            }
            while let Some(next) =
                asked.pop_front_if(|request| self.sessions.capture.has_reached(request.time))
            {
                let answer = self.answer(&next);
                // The caller may have gone.
                let _ = next.answer.send(answer);
            }
        }
        self.stop(flags);
    }

    pub fn nudge(&self) -> Nudge {
        self.sessions.capture.nudge()
    }

    fn show_metrics(&mut self) {
        self.metrics
            .iter()
            .for_each(|page| page.replace(metrics::render(&self.heartbeats, &mut self.sessions)));
    }

    fn answer(&mut self, asked: &Asked) -> Answer {
        asked.admit(&self.sessions.capture)?;
        if matches!(asked.request, Request::Status) {
            return Ok(json!(self.heartbeats.read(HeartbeatEvent::Beat, &mut self.sessions)));
        }
        if let (Request::Run(run), 0) = (&asked.request, asked.uid) {
            let sensor = asked.caller.try_clone().map_err(|error| error.to_string())?;
            return Ok(json!(self.sessions.register_run(run, sensor)));
        }
        let Sessions { engine, live, capture, .. } = &mut self.sessions;
        asked.answer_for(
            live.values_mut().map(|live| &mut live.followed),
            engine,
            capture.reached(),
        )
    }

    fn reload(&mut self) {
        let problem = match (self.plan.load)().map(|settings| self.apply(settings)) {
            Ok(Ok(())) => None,
            Ok(Err(error)) => Some(format!(
                "the new settings are in force only in part: {}. Restart the daemon",
                one_line(&error)
            )),
            Err(error) => Some(format!("the old settings stay in force: {}", one_line(&error))),
        };
        match &problem {
            None => console::say_at(Level::Notice, "the settings were reloaded"),
            Some(problem) => console::say_at(Level::Error, problem),
        }
        self.heartbeats.refused_reload = problem;
    }

    fn apply(&mut self, Settings { config, seeds, files, paths }: Settings) -> anyhow::Result<()> {
        let fixed = |config: &Config| {
            (
                config.capture.probes,
                config.capture.bulk_ring_kib,
                config.capture.priority_ring_kib,
                config.daemon.control_group.clone(),
                config.metrics.listen,
            )
        };
        if fixed(&config) != fixed(&self.sessions.engine.config) {
            console::say(
                "`probes`, the rings' sizes, `control_group` and [metrics] change with the next start",
            );
        }
        self.protect(paths);
        let Sessions { engine, live, capture, .. } = &mut self.sessions;
        // Each old file's thread writes what it has left, and ends.
        std::mem::replace(&mut engine.outputs.files, files).flush();
        capture.reconfigure(&config);
        if config.enforces_any() {
            capture.probes.attach_refusals();
            capture.describe_set(&mut self.heartbeats.coverage);
        }
        engine.reconfigure(config, seeds, live.values_mut().map(|live| &mut live.followed))?;
        engine.retain();
        let limit = *self.sessions.engine.config.daemon.process_limit;
        self.sessions.capture.probes.membership.limit_processes(limit)?;
        discover(&mut self.sessions)?;
        self.sessions.refresh_links();
        self.sessions.describer.forget_surveys();
        self.sessions.sweep();
        Ok(())
    }

    fn stop(mut self, flags: &Flags) {
        let census = self.sessions.take_census();
        self.nudge().send();
        while !self.sessions.capture.has_reached(census.ended) {
            flags.has_moved.store(true, Relaxed);
            self.sessions.advance();
        }
        self.sessions.settle(&census);
        self.sessions.interrupt();
        self.heartbeats.beat(HeartbeatEvent::Stop, &mut self.sessions);
        if self.sessions.live.is_empty()
            && let Err(error) = self.pins.remove()
        {
            console::say(format_args!(
                "cannot unpin the probes: {error}. Remove {}",
                self.pins.folder().display()
            ));
        }
        drop(self.sessions.capture);
        let undelivered = self.sessions.engine.close().undelivered;
        if undelivered > 0 {
            console::say(format_args!(
                "{} not exported; the outbox keeps them for the next start, or for `{}`",
                counted(undelivered, "record"),
                self.plan.hints.command("flush")
            ));
        }
    }
}

/// Tells the kernel which execs may start an agent.
fn discover(sessions: &mut Sessions) -> anyhow::Result<()> {
    let probes = &mut sessions.capture.probes;
    let own = procfs::open(std::process::id()).and_then(|pidfd| probes.inspect(pidfd.as_fd()));
    let own =
        own.context("the probes cannot find the sensor's own process. Allow it pidfd_open")?;
    Ok(probes.membership.discover(&profiles::candidates(&sessions.engine.config), own.pid_level)?)
}
