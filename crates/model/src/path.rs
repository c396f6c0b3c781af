//! Absolute paths as text, with no look at any filesystem.

/// What follows `folder` in `path`: empty for the folder itself, otherwise starting with a slash.
pub fn beneath<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    (rest.is_empty() || rest.starts_with('/')).then_some(rest)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The path itself, then each folder above it but the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
        .filter(|folder| !folder.is_empty())
}

/// Joins a name to the folder it starts from, dropping `.` and `..`.
pub fn join(folder: &str, name: &str) -> String {
    let start = if name.starts_with('/') { "" } else { folder };
    let mut components = Vec::new();
    for component in start.split('/').chain(name.split('/')) {
        match component {
            "" | "." => {}
            ".." => drop(components.pop()),
            _ => components.push(component),
        }
    }
    format!("/{}", components.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_name_is_not_beneath() {
        assert_eq!(beneath("/a/b/c", "/a/b"), Some("/c"));
        assert_eq!(beneath("/a/b", "/a/b"), Some(""));
        assert_eq!(beneath("/a/bc", "/a/b"), None);
        assert_eq!(beneath("/a", "/"), Some("/a"));
    }

    #[test]
    fn joining_drops_dots() {
        assert_eq!(join("/a/b", "../c/./d"), "/a/c/d");
        assert_eq!(join("/a/b", "/../x"), "/x");
    }
}
