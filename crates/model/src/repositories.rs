//! The kinds of version control that the sensor knows. `rules/repositories.toml` explains each field.

use std::sync::LazyLock;

use serde::Deserialize;

/// A test shows that the file parses.
pub static REPOSITORIES: LazyLock<Repositories> = LazyLock::new(|| {
    toml::from_str(include_str!("../rules/repositories.toml")).unwrap_or_default()
});

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Repositories {
    kinds: Vec<RepositoryKind>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RepositoryKind {
    pub program: String,
    /// With a slash at each end.
    folder: String,
    pub contents: String,
    pub mark: String,
    pub adds: Vec<String>,
    pub commits: Vec<String>,
    pub unstages: Vec<String>,
    pub uncommits: Vec<String>,
    pub pushes: Vec<String>,
    pub packs: Vec<String>,
    pub patches: Vec<String>,
    pub cleans: Vec<String>,
    pub worktrees: Vec<String>,
}

impl Repositories {
    pub fn of_program(&self, name: &str) -> Option<&RepositoryKind> {
        self.kinds.iter().find(|kind| kind.program == name)
    }

    /// For a file within a repository's own folder: the kind, and its path from there.
    pub fn holding<'a>(&self, file: &'a str) -> Option<(&RepositoryKind, &'a str)> {
        // Nearly every action asks, and `contains` is far quicker than a search from the end.
        let kind = self.kinds.iter().find(|kind| file.contains(&kind.folder))?;
        Some((kind, file.rsplit_once(&kind.folder)?.1))
    }

    /// The names of those folders, such as `.git`.
    pub fn folder_names(&self) -> impl Iterator<Item = &str> {
        self.kinds.iter().map(RepositoryKind::folder_name)
    }

    /// Whether version control keeps this file or folder for itself.
    pub fn is_internal(&self, file: &str) -> bool {
        self.holding(file).is_some() || self.is_folder(file)
    }

    pub fn is_folder(&self, file: &str) -> bool {
        self.folder_names().any(|name| name == crate::path::file_name(file))
    }
}

impl RepositoryKind {
    pub fn folder_name(&self) -> &str {
        self.folder.trim_matches('/')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_file_describes_git() {
        let (kind, inner) = REPOSITORIES.holding("/a/.git/modules/b/.git/config").unwrap();
        assert_eq!((&*kind.program, inner), ("git", &*kind.mark));
        let internal = ["/a/.git", "/a/.git/HEAD", "/a/.gitignore", "/a/b.git/HEAD"];
        assert_eq!(internal.map(|file| REPOSITORIES.is_internal(file)), [true, true, false, false]);
    }
}
