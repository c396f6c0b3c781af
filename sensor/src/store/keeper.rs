//! The store as a running sensor uses it: shared between threads, and never a reason to stop.
//!
//! What the disk does not take waits in memory, within limits, until it does.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use rusqlite::config::DbConfig;
use tokio::sync::Notify;

use super::{Problem, Raised, Store, StoreError, copies, outbox::Ticket};
use crate::{
    capture::{clock, host},
    config::Retention,
    console::{self, Level, Trouble},
    export::{Kind, Parcel, heartbeat::Backlog, json},
};

const SPARE_OUTBOX_BYTES: i64 = 32 << 20;
const UNSTORED_BYTES: usize = 16 << 20;

pub struct Keeper {
    state: Mutex<State>,
    trouble: Trouble,
    /// Wakes the publisher.
    pub posted: Notify,
}

struct State {
    folder: PathBuf,
    /// None while the database cannot be opened.
    disk: Option<Store>,
    /// Counts the databases that have been opened, so that a ticket fits no other than its own.
    generation: u64,
    /// The outbox for parcels that the disk has refused.
    spare: Store,
    /// Alerts that the disk has refused, each with its size.
    unstored: VecDeque<(Raised, usize)>,
    key: [u8; 32],
    /// Only the daemon replaces a damaged database. Anyone else leaves that to the operator.
    replaces_damaged: bool,
    has_failed: bool,
    has_recovered: bool,
}

/// A parcel's place: in the spare outbox, or in that generation of the database.
pub struct Receipt(Ticket, Option<u64>);

impl Keeper {
    /// Fails where the store cannot be used from the start.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let mut store = Store::open(folder)?;
        let keeper = Self::without_disk(folder, false)?;
        {
            let mut state = keeper.lock();
            state.key = store.key(state.key)?;
            state.disk = Some(store);
        }
        Ok(keeper)
    }

    /// Goes on without a database that is damaged or on a full disk. Fails on an operator's mistake.
    pub fn open_for_daemon(folder: &Path) -> anyhow::Result<Self> {
        let keeper = Self::without_disk(folder, true)?;
        let mut state = keeper.lock();
        match state.reopen() {
            Ok(()) => {}
            Err(error)
                if matches!(
                    error.problem,
                    Problem::Unwritable(_) | Problem::Foreign | Problem::TooNew(_)
                ) =>
            {
                return Err(error.into());
            }
            Err(error) => keeper.suffer(&mut state, &error),
        }
        drop(state);
        Ok(keeper)
    }

    fn without_disk(folder: &Path, replaces_damaged: bool) -> anyhow::Result<Self> {
        let state = State {
            folder: folder.to_owned(),
            disk: None,
            generation: 0,
            spare: Store::in_memory(folder)?,
            unstored: VecDeque::new(),
            key: host::random()?,
            replaces_damaged,
            has_failed: false,
            has_recovered: false,
        };
        Ok(Self { state: state.into(), trouble: Trouble::default(), posted: Notify::new() })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn key(&self) -> [u8; 32] {
        self.lock().key
    }

    pub fn has_failed(&self) -> bool {
        self.lock().has_failed
    }

    /// Whether the store has come back since this was last asked, and may lack what it had.
    pub fn take_recovery(&self) -> bool {
        std::mem::take(&mut self.lock().has_recovered)
    }

    pub fn problem(&self) -> Option<String> {
        self.trouble.current()
    }

    /// None where the work has failed, which has then been reported.
    pub fn attempt<T>(&self, work: impl FnOnce(&mut Store) -> Result<T, StoreError>) -> Option<T> {
        let mut state = self.lock();
        work(state.disk.as_mut()?).inspect_err(|error| self.suffer(&mut state, error)).ok()
    }

    fn suffer(&self, state: &mut State, error: &StoreError) {
        state.has_failed = true;
        let problem = match &error.problem {
            Problem::Damaged(cause) if state.replaces_damaged => {
                match state.replace_database(cause) {
                    Ok(()) => return,
                    Err(failure) => format!("{error}. Replacing it has failed: {failure:#}"),
                }
            }
            _ => error.to_string(),
        };
        self.trouble.report(format!("{problem}. Watching goes on"));
    }

    pub fn add_alert(&self, alert: Raised, parcel: Option<Parcel>, retention: &Retention) {
        let limit = retention.outbox_mib.in_bytes();
        if self.attempt(|store| store.add_alert(&alert, parcel.as_ref(), limit)).is_none() {
            parcel.iter().for_each(|parcel| self.post_spare(parcel));
            let (size, mut state) = (json::to_bytes(&alert.record).len(), self.lock());
            if state.unstored.iter().map(|(_, size)| size).sum::<usize>() < UNSTORED_BYTES {
                state.unstored.push_back((alert, size));
            }
        }
        self.posted.notify_one();
    }

    pub fn post(&self, parcel: &Parcel, retention: &Retention) {
        if self.attempt(|store| store.post(parcel, retention.outbox_mib.in_bytes())).is_none() {
            self.post_spare(parcel);
        }
        self.posted.notify_one();
    }

    pub fn post_spare(&self, parcel: &Parcel) {
        // Only a lack of memory fails here, and that ends the process first.
        let _ = self.lock().spare.post(parcel, SPARE_OUTBOX_BYTES);
    }

    /// Alerts first, and the oldest first.
    pub fn next_parcel(&self) -> Option<(Receipt, Parcel)> {
        Kind::ALL.into_iter().find_map(|kind| {
            let generation = self.lock().generation;
            let stored = self.attempt(|store| store.next_parcel(kind)).flatten();
            stored.map(|(ticket, parcel)| (Receipt(ticket, Some(generation)), parcel)).or_else(
                || {
                    let (ticket, parcel) = self.lock().spare.next_parcel(kind).ok()??;
                    Some((Receipt(ticket, None), parcel))
                },
            )
        })
    }

    /// A parcel that was not whole, being too large for the server, counts as shed.
    pub fn acknowledge(&self, Receipt(ticket, generation): Receipt, is_whole: bool) {
        let mut state = self.lock();
        let store = match generation {
            None => Some(&mut state.spare),
            Some(generation) if generation == state.generation => state.disk.as_mut(),
            Some(_) => None,
        };
        if let Some(Err(error)) = store.map(|store| store.acknowledge(ticket, is_whole)) {
            self.suffer(&mut state, &error);
        }
    }

    pub fn backlog(&self) -> Backlog {
        let disk = self.attempt(|store| store.backlog()).unwrap_or_default();
        let spare = self.lock().spare.backlog().unwrap_or_default();
        Backlog {
            waiting: disk.waiting + spare.waiting,
            bytes: disk.bytes + spare.bytes,
            shed_alerts: disk.shed_alerts + spare.shed_alerts,
            shed_others: disk.shed_others + spare.shed_others,
        }
    }

    /// Tries the disk again after a failure, and hands it what has been waiting.
    pub fn mend(&self, retention: &Retention) {
        let mut state = self.lock();
        let is_waiting =
            !state.unstored.is_empty() || state.spare.backlog().is_ok_and(|it| it.waiting > 0);
        if !is_waiting && self.problem().is_none() {
            return;
        }
        match state.catch_up(retention.outbox_mib.in_bytes()) {
            Ok(()) => self
                .trouble
                .resolve(format_args!("the state folder {} works again", state.folder.display())),
            Err(error) => self.suffer(&mut state, &error),
        }
    }

    pub fn retain(&self, retention: &Retention) {
        self.attempt(|store| {
            store.retain(retention, clock::now())?;
            let removed = copies::remove_old(&store.folder, retention.alerts);
            removed.map_err(|error| StoreError::new(&store.folder, error.into()))
        });
    }
}

impl State {
    fn reopen(&mut self) -> Result<(), StoreError> {
        let mut store = Store::open(&self.folder)?;
        let key = store.check().and_then(|()| store.key(self.key));
        (self.disk, self.generation) = (Some(store), self.generation + 1);
        self.key = key?;
        Ok(())
    }

    fn replace_database(&mut self, cause: &str) -> anyhow::Result<()> {
        if let Some(store) = self.disk.take() {
            // Closing would otherwise write the log into the damaged file.
            store.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        }
        let aside = copies::set_aside(&self.folder, clock::now())?;
        console::say_at(
            Level::Error,
            format_args!(
                "the database is damaged ({cause}), and was set aside as {}. Watching goes on with an empty one; to have baselines and alerts back, stop the daemon and restore a backup",
                aside.display()
            ),
        );
        self.reopen()?;
        self.has_recovered = true;
        let detail = serde_json::json!({ "cause": cause, "set_aside": aside.to_string_lossy() });
        let noted = self.disk.iter_mut().try_for_each(|it| {
            it.write(|transaction| super::chain::note(transaction, "replaced", &detail))
        });
        Ok(noted?)
    }

    fn catch_up(&mut self, outbox_bytes: i64) -> Result<(), StoreError> {
        if self.disk.is_none() {
            self.reopen()?;
        }
        let Some(disk) = &mut self.disk else { return Ok(()) };
        disk.prove_writable()?;
        self.key = disk.key(self.key)?;
        disk.remove_delivered()?;
        // Parcels go first, so that no alert is stored whose parcel could still be lost.
        for kind in Kind::ALL {
            while let Some((ticket, parcel)) = self.spare.next_parcel(kind)? {
                disk.post(&parcel, outbox_bytes)?;
                self.spare.acknowledge(ticket, true)?;
            }
        }
        while let Some((alert, _)) = self.unstored.front() {
            disk.add_alert(alert, None, outbox_bytes)?;
            self.unstored.pop_front();
        }
        self.has_recovered = true;
        Ok(())
    }
}

impl Store {
    /// A small write can still fit into the log of a database whose disk is full.
    fn prove_writable(&mut self) -> Result<(), StoreError> {
        self.write(|transaction| {
            Ok(transaction.execute_batch(
                "INSERT INTO secrets (name, value) VALUES ('trial', randomblob(262144)); DELETE FROM secrets WHERE name = 'trial'",
            )?)
        })?;
        self.sync()
    }
}
