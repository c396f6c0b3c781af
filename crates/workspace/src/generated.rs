//! Telling what tools make from what people write. `rules/generated.toml` explains each list.

use globset::{Glob, GlobSet};
use serde::Deserialize;

use crate::state::{as_path, split};

#[derive(Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Names(GlobSet);

impl TryFrom<Vec<String>> for Names {
    type Error = globset::Error;

    fn try_from(globs: Vec<String>) -> Result<Self, Self::Error> {
        let globs = globs.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>()?;
        GlobSet::new(globs).map(Self)
    }
}

impl Names {
    pub fn has(&self, component: &[u8]) -> bool {
        self.0.is_match(as_path(component))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Generated {
    pub markers: Vec<String>,
    pub folders: Names,
    pub output_folders: Names,
    pub ignored_folders: Names,
    source_folders: Names,
    pub files: Names,
    scratch_folders: Names,
    scratch_files: Names,
    pub archives: Names,
    pub settings_files: Names,
}

impl Generated {
    pub fn load() -> anyhow::Result<Self> {
        Ok(toml::from_str(include_str!("../rules/generated.toml"))?)
    }

    pub fn is_scratch_file(&self, path: &[u8]) -> bool {
        self.scratch_files.has(split(path).1)
    }

    /// Whether losing the file at this path from the workspace is no news.
    pub fn is_expendable(&self, path: &[u8]) -> bool {
        let (folders, file) = split(path);
        let folders = || folders.split(|byte| *byte == b'/');
        let mut outside_sources = folders().take_while(|folder| !self.source_folders.has(folder));
        self.scratch_files.has(file)
            || self.files.has(file)
            || folders().any(|folder| self.folders.has(folder))
            || outside_sources
                .any(|folder| self.output_folders.has(folder) || self.scratch_folders.has(folder))
    }
}
