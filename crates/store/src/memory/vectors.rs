//! Entries' vectors, in sqlite-vec. Their table is made with the first one, so that until then any
//! SQLite can read the whole database.

use rusqlite::{Connection, ffi, params};
use sensor_model::memory::{Entry, Vector, WIDTH};
use zerocopy::IntoBytes;

use super::{find, select};
use crate::{Problem, Store, StoreError};

pub(super) const WAITING: &str = "embedded = 0 AND archived = 0";

/// Gives a connection sqlite-vec.
#[expect(unsafe_code, reason = "an extension is registered through C")]
pub fn register(connection: &Connection) -> rusqlite::Result<()> {
    type Init = unsafe extern "C" fn(
        *mut ffi::sqlite3,
        *mut *mut std::ffi::c_char,
        *const ffi::sqlite3_api_routines,
    ) -> i32;
    let mut message = std::ptr::null_mut();
    // SAFETY: the crate declares its entry point without the arguments that it has in C, which are
    // these. It is linked with SQLite, and so uses no table of routines. Any message is SQLite's to free.
    let code = unsafe {
        let init =
            std::mem::transmute::<unsafe extern "C" fn(), Init>(sqlite_vec::sqlite3_vec_init);
        let code = init(connection.handle(), &raw mut message, std::ptr::null());
        ffi::sqlite3_free(message.cast());
        code
    };
    if code == ffi::SQLITE_OK {
        Ok(())
    } else {
        Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None))
    }
}

pub(super) fn exist(connection: &Connection) -> rusqlite::Result<bool> {
    connection
        .prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = 'memory_vectors'")?
        .exists([])
}

/// An entry that has one keeps it.
pub(super) fn add(connection: &Connection, number: i64, vector: &Vector) -> Result<(), Problem> {
    if !exist(connection)? {
        connection.execute(
            &format!("CREATE VIRTUAL TABLE memory_vectors USING vec0(vector int8[{WIDTH}])"),
            [],
        )?;
    }
    let mut claim = connection.prepare_cached(&format!(
        "UPDATE memories SET embedded = 1 WHERE number = ?1 AND {WAITING}"
    ))?;
    if claim.execute([number])? > 0 {
        let mut insert = connection.prepare_cached(
            "INSERT INTO memory_vectors (rowid, vector) VALUES (?1, vec_int8(?2))",
        )?;
        insert.execute(params![number, vector.0.as_bytes()])?;
    }
    Ok(())
}

pub(super) fn remove(connection: &Connection, number: i64) -> Result<(), Problem> {
    let mut release = connection
        .prepare_cached("UPDATE memories SET embedded = 0 WHERE number = ?1 AND embedded")?;
    if release.execute([number])? > 0 {
        connection
            .prepare_cached("DELETE FROM memory_vectors WHERE rowid = ?1")?
            .execute([number])?;
    }
    Ok(())
}

impl Store {
    pub fn count_unembedded(&self) -> Result<u32, StoreError> {
        self.read(|connection| {
            Ok(connection.query_row(
                &format!("SELECT count(*) FROM memories WHERE {WAITING}"),
                [],
                |row| row.get(0),
            )?)
        })
    }

    pub fn unembedded(&self, limit: usize) -> Result<Vec<Entry>, StoreError> {
        let condition = format!("{WAITING} ORDER BY number DESC LIMIT {limit}");
        self.read(|connection| {
            Ok(select(connection, &condition, [])?.into_iter().map(|found| found.1).collect())
        })
    }

    /// One that has changed since it was embedded waits on.
    pub fn add_vectors(&mut self, embedded: &[(Vector, Entry)]) -> Result<(), StoreError> {
        self.write(|transaction| {
            for (vector, entry) in embedded {
                if let Some((number, _)) = find(transaction, &entry.id)?
                    .filter(|found| found.1.meaning() == entry.meaning())
                {
                    add(transaction, number, vector)?;
                }
            }
            Ok(())
        })
    }
}
