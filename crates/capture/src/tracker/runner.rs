//! The threads that run the tracker.
//!
//! One thread at a time has it, and does each look-up itself, since handing each to another would
//! cost more than most of them take. Meanwhile the tracker lies parked. Where a look-up is slow,
//! the watchdog gives the tracker to a new thread, and the old one reports late. A look-up that is
//! expected to be slow gets a thread of its own from the start.

use std::{
    mem,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use anyhow::Context;

use super::{Command, CommandSender, Tracker, lookups::Lookup};

/// A look-up holds up other lanes for at least this long, and at most twice that.
const WATCH_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Slot {
    parked: Option<(Box<Tracker>, Lookup)>,
    /// The id of the latest look-up.
    latest: u64,
    /// The watchdog sleeps until the next look-up.
    is_asleep: bool,
    has_ended: bool,
}

struct Shared {
    slot: Mutex<Slot>,
    changed: Condvar,
    commands: CommandSender,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Slot> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The calling thread is the watchdog. It returns once the tracker has ended and its probes are
/// detached, whichever look-ups still hang.
pub fn run(tracker: Tracker, commands: CommandSender) -> anyhow::Result<()> {
    let shared = Arc::new(Shared { slot: Mutex::default(), changed: Condvar::new(), commands });
    start_thread(&shared, Box::new(tracker))?;
    let mut slot = shared.lock();
    while !slot.has_ended {
        let seen = slot.latest;
        slot = shared
            .changed
            .wait_timeout(slot, WATCH_INTERVAL)
            .unwrap_or_else(PoisonError::into_inner)
            .0;
        if slot.latest != seen || slot.has_ended {
            continue;
        }
        if slot.parked.is_none() {
            slot.is_asleep = true;
            slot = shared.changed.wait(slot).unwrap_or_else(PoisonError::into_inner);
        } else if let Some((mut tracker, lookup)) =
            slot.parked.take_if(|(tracker, lookup)| tracker.lookups.may_set_aside(lookup))
        {
            tracker.lookups.set_aside(lookup);
            start_thread(&shared, tracker)?;
        }
    }
    Ok(())
}

fn start_thread(shared: &Arc<Shared>, tracker: Box<Tracker>) -> anyhow::Result<()> {
    let shared = shared.clone();
    let thread = thread::Builder::new().name("tracker".into());
    thread.spawn(move || work(&shared, tracker)).map(drop).context("cannot start a thread")
}

/// Returns false if no thread could be started.
fn spawn_lookup(shared: &Shared, tracker: &Tracker, lookup: &Lookup) -> bool {
    let (id, job) = (lookup.id, lookup.job.clone());
    let (inspector, commands) = (tracker.capture.inspector.clone(), shared.commands.clone());
    let thread = thread::Builder::new().name("look-up".into());
    thread.spawn(move || commands.send(Command::Late(id, job(&inspector)))).is_ok()
}

fn work(shared: &Shared, mut tracker: Box<Tracker>) {
    while let Some(lookup) = tracker.advance() {
        let lookups = &tracker.lookups;
        if lookups.expects_slow(&lookup)
            && lookups.may_set_aside(&lookup)
            && spawn_lookup(shared, &tracker, &lookup)
        {
            tracker.lookups.set_aside(lookup);
            continue;
        }
        let (id, job, inspector) =
            (lookup.id, lookup.job.clone(), tracker.capture.inspector.clone());
        let mut slot = shared.lock();
        (slot.parked, slot.latest) = (Some((tracker, lookup)), id);
        if mem::take(&mut slot.is_asleep) {
            shared.changed.notify_one();
        }
        drop(slot);
        let finish = job(&inspector);
        let parked = shared.lock().parked.take_if(|(_, lookup)| lookup.id == id);
        let Some((own, _)) = parked else { return shared.commands.send(Command::Late(id, finish)) };
        tracker = own;
        finish(&mut tracker);
    }
    drop(tracker);
    shared.lock().has_ended = true;
    shared.changed.notify_one();
}
