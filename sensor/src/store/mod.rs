//! The SQLite file in the state folder. Several sensors may use it at once.

mod alerts;
mod baselines;
mod chain;
mod checkpoints;
mod copies;
mod graph;
mod keeper;
mod marks;
mod memory;
mod outbox;
mod packing;
mod retention;
mod schema;
mod trail;
mod verify;

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use nix::sys::statvfs::statvfs;
use rusqlite::{
    Connection, ErrorCode, OptionalExtension, Transaction, TransactionBehavior, config::DbConfig,
};

pub use self::{
    alerts::{Raised, StoredAlert},
    baselines::Edition,
    copies::damage_in,
    graph::{Graph, Side, Sighting, TurnKey},
    keeper::{Keeper, Receipt, Role},
    memory::Ranking,
    trail::TrailWriter,
};
use crate::export::{Kind, Route};

pub const DATABASE: &str = "agent-sensor.db";
pub const SYSTEM_FOLDER: &str = "/var/lib/agent-sensor";
const LOG_BYTES: i64 = 16 << 20;
const STATEMENTS: usize = 64;
const LOCK_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("the state folder {} {problem}", folder.display())]
pub struct StoreError {
    folder: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot be written: {0}. Make it writable, or choose another with --state-dir")]
    Unwritable(#[from] io::Error),
    #[error(
        "holds no {DATABASE}. Name the folder that the sensor uses with --state-dir, or use sudo for the service's"
    )]
    Missing,
    #[error("holds a {DATABASE} of another program. Choose another folder with --state-dir")]
    Foreign,
    #[error("holds a database of version {0}, from a later release. Upgrade agent-sensor")]
    TooNew(usize),
    #[error(
        "holds a damaged database ({0}). Restore {DATABASE} from a backup, or move it aside to start afresh"
    )]
    Damaged(String),
    #[error(
        "holds a damaged entry ({0}). Reset the agent's baseline, or restore {DATABASE} from a backup"
    )]
    FaultyRow(serde_json::Error),
    #[error("is on a full disk. Free some space there, or lower the sizes under [retention]")]
    Full,
    #[error(
        "holds a million entries in memory, which is its limit. Lower `memory` under [retention], so that archived ones go"
    )]
    MemoryFull,
    #[error(
        "holds 50,000 acceptances, which is its limit. Undo some, or reset the baseline of an agent that has many"
    )]
    AcceptancesFull,
    #[error("is locked by another program. End whatever holds {DATABASE} open in a transaction")]
    Locked,
    #[error(
        "cannot be used: {0}. Check that it is writable and its disk not full, or choose another with --state-dir"
    )]
    Unusable(rusqlite::Error),
}

impl From<rusqlite::Error> for Problem {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Locked,
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::Unusable(error),
        }
    }
}

impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        Self::FaultyRow(error)
    }
}

impl StoreError {
    /// Some writes fail on a full disk with no word of it.
    fn new(folder: &Path, problem: Problem) -> Self {
        let is_full =
            || statvfs(folder).is_ok_and(|disk| disk.blocks() > 0 && disk.blocks_free() == 0);
        let problem = match problem {
            Problem::Unwritable(_) | Problem::Unusable(_) if is_full() => Problem::Full,
            problem => problem,
        };
        Self { folder: folder.to_owned(), problem }
    }
}

pub struct Store {
    connection: Connection,
    folder: PathBuf,
    /// Up to where the stored marks have been loaded.
    marks_read: i64,
    /// For each route and each kind of parcel, the last that has been acknowledged.
    delivered: [[i64; Kind::ALL.len()]; Route::ALL.len()],
    packer: Option<packing::Packer>,
}

impl Store {
    /// Makes the folder and the database where they are missing, for their owner alone.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        Self::on(connect(folder), folder)
    }

    /// For commands that vouch for what is stored: no database must not pass for an empty one.
    pub fn open_used(folder: &Path) -> Result<Self, StoreError> {
        if folder.join(DATABASE).try_exists().is_ok_and(|exists| !exists) {
            return Err(StoreError { folder: folder.to_owned(), problem: Problem::Missing });
        }
        Self::open(folder)
    }

    /// A store that keeps nothing beyond this process.
    pub fn in_memory(folder: &Path) -> Result<Self, StoreError> {
        let connect = || {
            let mut connection = Connection::open_in_memory()?;
            schema::migrate(&mut connection, folder, schema::MIGRATIONS)?;
            Ok(connection)
        };
        Self::on(connect(), folder)
    }

    fn on(connection: Result<Connection, Problem>, folder: &Path) -> Result<Self, StoreError> {
        let connection = connection.map_err(|problem| StoreError::new(folder, problem))?;
        Ok(Self {
            connection,
            folder: folder.to_owned(),
            marks_read: 0,
            delivered: Default::default(),
            packer: None,
        })
    }

    /// Reads the whole file, and fails where it is damaged.
    pub fn check(&self) -> Result<(), StoreError> {
        self.read(|connection| {
            let verdict: String =
                connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
            if verdict == "ok" { Ok(()) } else { Err(Problem::Damaged(verdict.replace('\n', " "))) }
        })
    }

    fn wait_for_locks(&self, limit: Duration) {
        // It fails only for a limit of weeks.
        let _ = self.connection.busy_timeout(limit);
    }

    /// Makes what has been committed outlast a loss of power.
    fn sync(&self) -> Result<(), StoreError> {
        self.read(|connection| {
            Ok(connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?)
        })
    }

    /// For commands that only look: a mistyped folder must not pass for an empty state.
    pub fn open_existing(folder: &Path) -> Result<Self, StoreError> {
        let holds_none = || folder.join(DATABASE).try_exists().is_ok_and(|exists| !exists);
        if !folder.is_dir() && holds_none() {
            return Err(StoreError { folder: folder.to_owned(), problem: Problem::Missing });
        }
        Self::open(folder)
    }

    /// The key of resource hashes. A database that has none takes this one.
    pub fn key(&mut self, proposed: [u8; 32]) -> Result<[u8; 32], StoreError> {
        self.write(|transaction| {
            transaction.execute(
                "INSERT OR IGNORE INTO secrets (name, value) VALUES ('hash_key', ?1)",
                [proposed],
            )?;
            Ok(transaction.query_row(
                "SELECT value FROM secrets WHERE name = 'hash_key'",
                [],
                |row| row.get(0),
            )?)
        })
    }

    pub fn stored_key(&self) -> Result<Option<[u8; 32]>, StoreError> {
        let query = "SELECT value FROM secrets WHERE name = 'hash_key'";
        self.read(|connection| Ok(connection.query_row(query, [], |row| row.get(0)).optional()?))
    }

    /// From now on a commit outlasts a loss of power.
    pub fn make_commits_durable(&self) -> Result<(), StoreError> {
        self.read(|connection| Ok(connection.pragma_update(None, "synchronous", "FULL")?))
    }

    fn read<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Problem>,
    ) -> Result<T, StoreError> {
        work(&self.connection).map_err(|problem| StoreError::new(&self.folder, problem))
    }

    /// Takes the write lock first, so that nothing changes between a read and the write that follows.
    fn write<T>(
        &mut self,
        work: impl FnOnce(&Transaction) -> Result<T, Problem>,
    ) -> Result<T, StoreError> {
        let attempt = |connection: &mut Connection| {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        attempt(&mut self.connection).map_err(|problem| StoreError::new(&self.folder, problem))
    }
}

/// The state folder and the database's files, as the probes would report them.
pub fn paths(folder: &Path) -> Vec<String> {
    let folder = crate::capture::host::canonical(folder);
    let files =
        ["", "-wal", "-shm", "-journal"].map(|ending| format!("{folder}/{DATABASE}{ending}"));
    files.into_iter().chain([folder]).collect()
}

fn create_private(file: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(file)
}

fn connect(folder: &Path) -> Result<Connection, Problem> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // Absolute, so that SQLite cannot take it for a URI.
    let file = std::path::absolute(folder.join(DATABASE))?;
    create_private(&file)?;
    let mut connection = Connection::open(&file)?;
    connection.busy_timeout(LOCK_WAIT)?;
    connection.set_prepared_statement_cache_capacity(STATEMENTS);
    memory::vectors::register(&connection)?;
    // The agent's user may own the file.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    // The service may write nowhere but in its state folder.
    connection.pragma_update(None, "temp_store", "MEMORY")?;
    schema::migrate(&mut connection, &file, schema::MIGRATIONS)?;
    // Changing the journal mode does not wait for a lock by itself.
    let deadline = Instant::now() + LOCK_WAIT;
    while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
        match Problem::from(error) {
            Problem::Locked if Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(10));
            }
            problem => return Err(problem),
        }
    }
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    connection.pragma_update(None, "journal_size_limit", LOG_BYTES)?;
    Ok(connection)
}
