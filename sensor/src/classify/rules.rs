//! Matching a path against all the path rules at once.

use std::{collections::HashMap, sync::Arc};

use crate::{
    config::{Config, PathClass, PathRule, Patterns},
    path,
};

/// The rules that hold for a path.
#[derive(Default)]
pub struct Meaning<'a> {
    pub secret: Option<&'a PathRule>,
    /// Whether the secret is one by its name alone, wherever it lies.
    pub secret_by_name: bool,
    pub startup: Option<&'a PathRule>,
    pub startup_by_name: bool,
    pub socket: Option<&'a PathRule>,
    pub place: Option<&'a PathRule>,
}

pub struct PathRules {
    config: Arc<Config>,
    /// For each of the configuration's path globs, its rule and whether it matches anywhere.
    origins: Vec<(usize, bool)>,
    /// The folders in a home that hold start-up files, with the rule for those.
    startup_folders: HashMap<String, usize>,
}

impl PathRules {
    pub fn new(config: Arc<Config>) -> Self {
        let (mut origins, mut startup_folders) = (Vec::new(), HashMap::new());
        for (index, rule) in config.paths.iter().enumerate() {
            for text in rule.patterns.texts() {
                origins.push((index, text.starts_with("**/") || text.starts_with("./")));
                if rule.class == PathClass::Startup && !text.starts_with(['/', '.']) {
                    let in_home = text.replacen("**/", "~/", usize::from(text.starts_with("**/")));
                    let folders = path::ancestors(&in_home).skip(1);
                    for folder in folders.filter(|it| *it != "~" && !Patterns::has_wildcard(it)) {
                        startup_folders.entry(folder.to_owned()).or_insert(index);
                    }
                }
            }
        }
        Self { config, origins, startup_folders }
    }

    /// `forms` are one path's spellings, from the most local (`./x`, `~/x`) to the absolute.
    ///
    /// Shipped rules about places see only the first, so that a home or a workspace in `/tmp` is
    /// still a home or a workspace.
    pub fn meaning<'a>(&self, forms: impl Iterator<Item = &'a str>) -> Meaning<'_> {
        let (mut matched, mut globs) = (Vec::new(), Vec::new());
        for (position, form) in forms.enumerate() {
            self.config.path_globs.matches_into(form, &mut globs);
            for &glob in &globs {
                let (index, anywhere) = self.origins[glob];
                let rule = &self.config.paths[index];
                let is_place = !matches!(
                    rule.class,
                    PathClass::Secret | PathClass::Startup | PathClass::Socket
                );
                if (position == 0 || !(rule.shipped && is_place)) && !rule.except.matches(form) {
                    matched.push((index, anywhere));
                }
            }
        }
        matched.sort_unstable();

        let mut meaning = Meaning::default();
        for (index, anywhere) in matched {
            let rule = &self.config.paths[index];
            match rule.class {
                PathClass::Socket => meaning.socket = meaning.socket.or(Some(rule)),
                _ if meaning.place.is_some() => {}
                PathClass::Startup if meaning.startup.is_some() => {}
                PathClass::Startup => {
                    (meaning.startup, meaning.startup_by_name) = (Some(rule), anywhere);
                }
                PathClass::Secret if meaning.secret.is_some() => {}
                PathClass::Secret => {
                    (meaning.secret, meaning.secret_by_name) = (Some(rule), anywhere);
                }
                _ => meaning.place = Some(rule),
            }
        }
        meaning
    }

    /// A rule for secrets that lie somewhere beneath this folder, at a place that the rule spells out.
    pub fn secret_within(&self, folder: &str) -> Option<&PathRule> {
        let holds =
            |text: &String| path::beneath(text, folder).is_some_and(|rest| !rest.is_empty());
        let mut secrets = self.config.paths.iter().filter(|rule| rule.class == PathClass::Secret);
        secrets
            .find(|rule| rule.patterns.texts().iter().filter(|it| !it.starts_with('.')).any(holds))
    }

    /// The rule for the start-up files that a folder such as `~/.ssh` would bring with it.
    pub fn startup_within(&self, folder: &str) -> Option<&PathRule> {
        let in_home = match folder.rsplit_once("/.git/") {
            Some((_, rest)) => &format!("~/.git/{rest}"),
            None if folder.ends_with("/.git") => return None,
            None => folder,
        };
        self.config.paths.get(*self.startup_folders.get(in_home)?)
    }
}
