//! Reading the files of settings, and those that they name.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use sensor_model::config::{ConfigError, Sources, expand_home, line_at};

use crate::{
    files::{self, Access},
    host::canonical,
};

const DEFAULT_FILE: &str = "/etc/agent-sensor/config.toml";
const DROP_IN_FOLDER: &str = "conf.d";
const SIZE_LIMIT: u64 = 1 << 20;
/// Room for a bundle of certificates.
const SECRET_LIMIT: u64 = 1 << 20;

/// Reads the file, then the `*.toml` files of the `conf.d` beside it in the order of their names.
pub fn read_sources(chosen: Option<&Path>) -> Result<Sources, ConfigError> {
    let main = chosen.map_or_else(|| DEFAULT_FILE.into(), expand_home);
    let folder = main.with_file_name(DROP_IN_FOLDER);
    let mut paths = match fs::read_dir(&folder) {
        Ok(entries) => {
            entries.flatten().map(|entry| entry.path()).filter(|path| is_drop_in(path)).collect()
        }
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Vec::new()
        }
        Err(cause) => return Err(ConfigError::Unreadable { path: folder, cause }),
    };
    paths.sort();
    if chosen.is_some() || main.try_exists().unwrap_or(true) {
        paths.insert(0, main.clone());
    }
    let texts = paths.into_iter().map(|path| Ok((path.display().to_string(), read_text(path)?)));
    let places = [main, folder].map(|path| canonical(&path));
    Ok(Sources { files: texts.collect::<Result<_, _>>()?, places: places.into() })
}

/// Adds a file, as if it were the last in `conf.d`.
pub fn with_file(mut sources: Sources, path: &Path) -> Result<Sources, ConfigError> {
    sources.files.push((path.display().to_string(), read_text(expand_home(path))?));
    Ok(sources)
}

fn is_drop_in(path: &Path) -> bool {
    let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !hidden && path.extension().is_some_and(|extension| extension == "toml")
}

fn read_text(path: PathBuf) -> Result<String, ConfigError> {
    let mut bytes = Vec::new();
    let read = File::open(&path).and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes));
    match read {
        Ok(size) if size as u64 <= SIZE_LIMIT => {}
        Ok(_) => {
            return Err(ConfigError::Unreadable {
                path,
                cause: io::Error::other("it is larger than 1 MiB"),
            });
        }
        Err(cause) => return Err(ConfigError::Unreadable { path, cause }),
    }
    match String::from_utf8(bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) => {
            let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
            Err(ConfigError::Invalid {
                path,
                line,
                problem: "this is not UTF-8; save the file as UTF-8".into(),
            })
        }
    }
}

/// `section` is the one whose settings name the file.
fn open_named(file: &Path, section: &str) -> anyhow::Result<File> {
    files::open(file, Access::Read).map_err(|error| {
        anyhow!(
            "{} cannot be read: {error}. Correct its name under {section}, or its rights",
            file.display()
        )
    })
}

/// Editors add a line end, and some a byte-order mark.
pub fn read_secret(file: &Path, section: &str) -> anyhow::Result<String> {
    let mut text = String::new();
    open_named(file, section)?
        .take(SECRET_LIMIT)
        .read_to_string(&mut text)
        .with_context(|| format!("{} cannot be read as UTF-8 text", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
