//! Other files than the database: its backups, and what is set aside when it is damaged.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, ensure};
use sensor_model::time::{Span, Time};

use crate::{DATABASE, Store, files::create_private};

const DAMAGED: &str = "agent-sensor.damaged-";
/// A disk that damages one database after another must not fill up with them.
const DAMAGED_LIMIT: usize = 16;

impl Store {
    /// Makes a state folder that holds the database as it is at one moment.
    pub fn back_up(&self, folder: &Path) -> anyhow::Result<()> {
        let (file, draft) =
            (folder.join(DATABASE), std::path::absolute(folder.join("backup.partial"))?);
        ensure!(!file.exists(), "{} exists already. Name a new folder", file.display());
        let copy = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            create_private(&draft)?.set_len(0)?;
            self.connection
                .execute("VACUUM INTO CAST(?1 AS TEXT)", [draft.as_os_str().as_encoded_bytes()])?;
            File::open(&draft)?.sync_all()?;
            fs::rename(&draft, &file)?;
            anyhow::Ok(File::open(folder)?.sync_all()?)
        };
        // There may be no draft to remove.
        copy().inspect_err(|_| drop(fs::remove_file(&draft))).map_err(|error| {
            anyhow::anyhow!(
                "cannot back up to {}: {error}. Name a writable folder on a disk with room",
                folder.display()
            )
        })
    }
}

fn damaged_in(folder: &Path) -> impl Iterator<Item = String> {
    let names = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.filter(|name| name.starts_with(DAMAGED) && name.ends_with(".db"))
}

/// A problem for as long as a damaged database lies there, so that the loss does not go unnoticed.
pub fn damage_in(folder: &Path) -> Option<String> {
    Some(format!(
        "a damaged database was set aside as {}, with its alerts, its baselines and any records that it had yet to deliver. Restore a backup if you have one, and move that file away",
        folder.join(damaged_in(folder).max()?).display()
    ))
}

/// Gives the database, with its log, a name that nothing else will take. Returns that name.
pub fn set_aside(folder: &Path, now: Time) -> anyhow::Result<PathBuf> {
    let earlier = damaged_in(folder).count();
    ensure!(earlier < DAMAGED_LIMIT, "{earlier} damaged ones are there already");
    let name = format!("{DAMAGED}{}.db", now.to_string().replace([':', '-'], ""));
    // The log goes first: a new database must never meet it.
    for ending in ["-wal", "-shm", "-journal", ""] {
        match fs::rename(
            folder.join(format!("{DATABASE}{ending}")),
            folder.join(format!("{name}{ending}")),
        ) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            renamed => renamed.context("it cannot be renamed")?,
        }
    }
    Ok(folder.join(name))
}

/// Removes damaged databases, and those from before a migration, that have lain there so long.
pub fn remove_old(folder: &Path, age: Span) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let (entry, now) = (entry?, SystemTime::now());
        let name = entry.file_name().to_string_lossy().into_owned();
        let version = name.strip_prefix("agent-sensor.v").and_then(|rest| rest.strip_suffix(".db"));
        let is_copy = name.starts_with(DAMAGED)
            || version.is_some_and(|version| version.parse::<u32>().is_ok());
        if is_copy
            && now
                .duration_since(changed(&entry.metadata()?))
                .is_ok_and(|elapsed| elapsed > age.as_duration())
        {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// A rename counts as a change, which the time of modification would not show.
fn changed(metadata: &fs::Metadata) -> SystemTime {
    use std::os::unix::fs::MetadataExt;
    SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(metadata.ctime().unsigned_abs())
}
