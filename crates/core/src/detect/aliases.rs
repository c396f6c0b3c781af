//! The ways in which a rule may spell a path that the kernel has resolved.

use sensor_model::{
    event::{Link, Start},
    path,
};

#[derive(Clone, Default)]
pub struct PathAliases {
    pub homes: Vec<String>,
    workspace: String,
    links: Vec<Link>,
}

impl PathAliases {
    pub fn new(start: &Start) -> Self {
        Self {
            homes: start.homes.clone(),
            workspace: start.repository.as_ref().unwrap_or(&start.cwd).clone(),
            links: start.links.clone(),
        }
    }

    /// Whether any spelling of an absolute path fits. A user's own symlinks count only with
    /// `any_link`, since the agent can point them elsewhere.
    pub fn any(&self, resolved: &str, any_link: bool, fits: impl Fn(&str) -> bool) -> bool {
        let fits_from_any_root = |absolute: &str| {
            let fits_from = |sign: &str, root: &String| {
                path::beneath(absolute, root).is_some_and(|rest| fits(&[sign, rest].concat()))
            };
            fits(absolute)
                || self.homes.iter().any(|home| fits_from("~", home))
                || fits_from(".", &self.workspace)
        };
        let through = |link: &Link| {
            let rest = path::beneath(resolved, &link.target);
            rest.is_some_and(|rest| fits_from_any_root(&[&link.path, rest].concat()))
        };
        fits_from_any_root(resolved)
            || self.links.iter().filter(|link| any_link || link.is_roots).any(through)
    }

    /// The same for a name such as `~/.netrc` or `./.env`.
    pub fn any_of_portable(&self, name: &str, any_link: bool, fits: impl Fn(&str) -> bool) -> bool {
        let roots = match name.as_bytes().first() {
            Some(b'~') => &self.homes[..],
            Some(b'.') => std::slice::from_ref(&self.workspace),
            _ => return self.any(name, any_link, fits),
        };
        fits(name)
            || roots.iter().any(|root| self.any(&[root, &name[1..]].concat(), any_link, &fits))
    }
}
