//! The SQLite file in the state folder. Several sensors may use it at once.

mod alerts;
mod baselines;
mod marks;
mod schema;

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior, config::DbConfig};

pub use self::{alerts::StoredAlert, marks::MarkCursor};
use crate::capture::host;

pub const DATABASE: &str = "agent-sensor.db";
const LOCK_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("the state folder {} {problem}", folder.display())]
pub struct StoreError {
    folder: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("cannot be written: {0}. Make it writable, or choose another with --state-dir")]
    Unwritable(#[from] io::Error),
    #[error("holds no {DATABASE}. Name the folder that the sensor uses with --state-dir")]
    Missing,
    #[error("holds a {DATABASE} of another program. Choose another folder with --state-dir")]
    Foreign,
    #[error("holds a database of version {0}, from a later release. Upgrade agent-sensor")]
    TooNew(usize),
    #[error(
        "holds a damaged database ({0}). Restore {DATABASE} from a backup, or move it aside to start afresh"
    )]
    Damaged(String),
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
            _ => Self::Unusable(error),
        }
    }
}

impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

pub struct Store {
    connection: Connection,
    folder: PathBuf,
}

impl Store {
    /// Makes the folder and the database where they are missing, for their owner alone.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let connection =
            connect(folder).map_err(|problem| StoreError { folder: folder.to_owned(), problem })?;
        Ok(Self { connection, folder: folder.to_owned() })
    }

    /// For commands that only look: a mistyped folder must not pass for an empty state.
    pub fn open_existing(folder: &Path) -> Result<Self, StoreError> {
        let holds_none = || folder.join(DATABASE).try_exists().is_ok_and(|exists| !exists);
        if !folder.is_dir() && holds_none() {
            return Err(StoreError { folder: folder.to_owned(), problem: Problem::Missing });
        }
        Self::open(folder)
    }

    /// The key of resource hashes, made at the first start.
    pub fn key(&mut self) -> Result<[u8; 32], StoreError> {
        self.write(|transaction| {
            transaction.execute(
                "INSERT OR IGNORE INTO secrets (name, value) VALUES ('hash_key', ?1)",
                [host::random::<32>()?],
            )?;
            Ok(transaction.query_row(
                "SELECT value FROM secrets WHERE name = 'hash_key'",
                [],
                |row| row.get(0),
            )?)
        })
    }

    fn read<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Problem>,
    ) -> Result<T, StoreError> {
        work(&self.connection)
            .map_err(|problem| StoreError { folder: self.folder.clone(), problem })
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
        attempt(&mut self.connection)
            .map_err(|problem| StoreError { folder: self.folder.clone(), problem })
    }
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
    // The agent's user may own the file.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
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
    Ok(connection)
}

/// Deletes all but the `limit` latest rows of a table, by a column of times.
fn keep_latest(
    transaction: &Transaction,
    table: &str,
    column: &str,
    limit: u32,
) -> rusqlite::Result<usize> {
    let older = format!("SELECT rowid FROM {table} ORDER BY {column} DESC LIMIT -1 OFFSET {limit}");
    transaction.execute(&format!("DELETE FROM {table} WHERE rowid IN ({older})"), [])
}
