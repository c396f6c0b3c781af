//! Opening the database, and bringing it up to date.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rusqlite::{Connection, OpenFlags, config::DbConfig};

use crate::{
    DATABASE, LOCK_WAIT, Problem, Store, StoreError,
    files::create_private,
    memory,
    owner::{create_for, other_owner},
    schema,
};

const LOG_BYTES: i64 = 16 << 20;
const STATEMENTS: usize = 64;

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

    /// For commands that only look: a mistyped folder must not pass for an empty state.
    pub fn open_existing(folder: &Path) -> Result<Self, StoreError> {
        let holds_none = || folder.join(DATABASE).try_exists().is_ok_and(|exists| !exists);
        if !folder.is_dir() && holds_none() {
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
}

fn connect(folder: &Path) -> Result<Connection, Problem> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // Absolute, so that SQLite cannot take it for a URI.
    let (file, mut flags) = (folder.canonicalize()?.join(DATABASE), OpenFlags::default());
    match other_owner(folder)? {
        Some(owner) => {
            create_for(owner, &file)?;
            flags |= OpenFlags::SQLITE_OPEN_NOFOLLOW;
        }
        None => drop(create_private(&file)?),
    }
    let mut connection = Connection::open_with_flags(&file, flags)?;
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
