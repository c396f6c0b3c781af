//! The service: it finds agents without their help, and watches them all.
//!
//! One thread, the watcher, owns the probes and the sessions. A tokio shell around it takes
//! signals and requests, and answers systemd.

mod adoption;
mod ancestry;
mod census;
pub mod control;
mod describe;
mod heartbeats;
mod homes;
mod log;
mod metrics;
pub mod paths;
mod profiles;
pub mod runs;
mod sessions;
mod systemd;
mod watcher;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::sync_channel,
    },
    thread,
    time::Duration,
};

use anyhow::Context;
use nix::sys::stat::{Mode, umask};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::oneshot,
    time,
};

use self::{
    control::{Listener, RequestSender, SERVED_LIMIT},
    watcher::Watcher,
};
pub use self::{
    log::Log,
    watcher::{Plan, Settings},
};

/// What the shell and the watcher tell each other.
#[derive(Default)]
struct Flags {
    reload: AtomicBool,
    stop: AtomicBool,
    /// Set with each round of the watcher, so that one which hangs is not taken for alive.
    has_moved: AtomicBool,
}

/// Returns once it has been told to stop, and has sent its last records.
pub fn serve(plan: Plan) -> anyhow::Result<()> {
    systemd::check_build()?;
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _context = runtime.enter();
    // Taken over first: by default each of them would end the process.
    let signals = [
        signal(SignalKind::hangup())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    ];

    let _lock = paths::lock(&plan.state_folder)?;
    let settings = (plan.load)()?;
    let group = settings.config.daemon.control_group.clone();
    let socket = plan.socket.clone();
    let state_folder = plan.state_folder.clone();
    let metrics = settings
        .config
        .metrics
        .listen
        .map(|address| metrics::Server::bind(address.0))
        .transpose()?;
    let watcher =
        Watcher::start(plan, settings, metrics.as_ref().map(|server| server.page.clone()))?;
    let mut listener = Listener::bind(&socket, &state_folder, &group)?;

    let (flags, (requests, asked)) = (Arc::new(Flags::default()), sync_channel(SERVED_LIMIT));
    let sender = RequestSender { requests, nudge: watcher.nudge() };
    let ((ending, ended), theirs) = (oneshot::channel(), flags.clone());
    let watch = move || {
        watcher.run(&asked, &theirs);
        ending.send(())
    };
    thread::Builder::new().name("watcher".into()).spawn(watch).context("cannot start a thread")?;
    metrics.into_iter().for_each(|server| drop(tokio::spawn(server.run())));
    systemd::notify("READY");
    runtime.block_on(async {
        tokio::select! {
            () = attend(signals, &mut listener, &sender, &flags) => Ok(()),
            ended = ended => ended.context("the watcher has died"),
        }
    })
}

async fn attend(
    signals: [Signal; 3],
    listener: &mut Listener,
    sender: &RequestSender,
    flags: &Flags,
) {
    let [mut hangup, mut terminate, mut interrupt] = signals;
    let stop = || {
        systemd::notify("STOPPING");
        flags.stop.store(true, Relaxed);
        sender.nudge.send();
    };
    let mut watchdog =
        time::interval(systemd::watchdog().map_or(Duration::from_secs(3600), |limit| limit / 4));
    loop {
        tokio::select! {
            _ = hangup.recv() => {
                flags.reload.store(true, Relaxed);
                sender.nudge.send();
            }
            _ = terminate.recv() => stop(),
            _ = interrupt.recv() => stop(),
            _ = watchdog.tick() => if flags.has_moved.swap(false, Relaxed) {
                systemd::notify("WATCHDOG");
            },
            () = listener.admit(sender) => {}
        }
    }
}
