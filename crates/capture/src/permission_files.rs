//! Reading agents' permission files as they change. Only what a profile calls a widening is kept.

use std::{collections::BTreeMap, hash::BuildHasher, sync::Arc};

use foldhash::fast::RandomState;
use sensor_common::SessionNumber;
use sensor_host::view::View;
use sensor_model::{
    config::{Config, Expression, Permissions},
    event::Widening,
    recent::Recent,
    text::{self, shorten},
    time::{Span, Time},
};
use serde_json::Value;

const FILE_LIMIT: usize = 512;
const SETTING_LIMIT: usize = 512;
const KEY_LENGTH_LIMIT: usize = 1024;
const NAMED_LIMIT: usize = 8;
const NAME_WIDTH: usize = 80;
/// Files' times come from a clock that is up to a tick behind.
pub const CLOCK_SLACK: Span = Span::milliseconds(20);

/// By a hash of each setting, as much of it as its pattern matches. That leaves out any secret.
type Settings = BTreeMap<u64, String>;

#[derive(Default)]
struct Contents {
    /// Adding one of these widens the permissions.
    widening: Settings,
    /// Removing one of these does.
    narrowing: Settings,
    /// None where there is no such file.
    version: Option<Version>,
}

/// Tells that a file has changed, without reading it.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Version {
    inode: u64,
    size: i64,
    changed: Time,
}

impl Version {
    fn of(path: &str, view: &View) -> Option<Self> {
        let status = view.status(&text::from_bytes(&view.resolve(b"", path.as_bytes(), true)))?;
        let seconds = status.st_ctime.saturating_mul(1_000_000_000);
        let changed = Time(seconds.saturating_add(status.st_ctime_nsec));
        Some(Self { inode: status.st_ino, size: status.st_size, changed })
    }
}

/// A file that a session has just changed, or may still be writing.
pub struct Waiting {
    pub session: SessionNumber,
    pub path: Arc<str>,
    pub view: View,
    pub due: Time,
    pub until: Time,
}

pub struct PermissionFiles {
    /// Each file's end, such as `/.claude/settings.json`, with its rules.
    pub rules: Vec<(String, Permissions)>,
    known: Recent<Arc<str>, Contents>,
    pub waiting: Vec<Waiting>,
    hasher: RandomState,
}

impl PermissionFiles {
    pub fn new() -> Self {
        let (known, hasher) = (Recent::new(FILE_LIMIT), RandomState::default());
        Self { rules: Vec::new(), known, waiting: Vec::new(), hasher }
    }

    pub fn reconfigure(&mut self, config: &Config) {
        let all = config.agents.iter().filter_map(|agent| agent.permissions.as_ref());
        let each = |rules: &Permissions| {
            rules.endings().map(|end| (end.to_owned(), rules.clone())).collect::<Vec<_>>()
        };
        self.rules = all.flat_map(each).collect();
    }

    fn rules_for(&self, path: &str) -> Option<&Permissions> {
        self.rules.iter().find(|(end, _)| path.ends_with(end)).map(|(_, rules)| rules)
    }

    /// The permission files that a change to this name can have changed: itself, or those in it.
    pub fn affected_by(&self, name: &str) -> Vec<Arc<str>> {
        let file = |(end, _): &(String, Permissions)| match end.rsplit_once('/')? {
            _ if name.ends_with(end) => Some(name.into()),
            ("", _) => None,
            (folder, file) => name.ends_with(folder).then(|| format!("{name}/{file}").into()),
        };
        let mut files: Vec<Arc<str>> = self.rules.iter().filter_map(file).collect();
        files.dedup();
        files
    }

    /// None where it is unchanged, or does not parse and so means nothing to its agent either.
    fn read(&self, path: &str, view: &View, version: Option<Version>) -> Option<Contents> {
        let rules = self.rules_for(path)?;
        if self.known.get(path).is_some_and(|known| known.version == version) {
            return None;
        }
        let mut text = view.read_text(path).unwrap_or_default().replace('\u{feff}', "");
        let value = match text.trim() {
            "" => Value::Null,
            _ if path.ends_with(".toml") => toml::from_str(&text).ok()?,
            _ => {
                json_strip_comments::strip(&mut text).ok()?;
                serde_json::from_str(&text).ok()?
            }
        };
        let mut contents = Contents { version, ..Contents::default() };
        each_setting("", &value, &mut |setting| {
            let note = |forms: &[Expression], settings: &mut Settings| {
                let name = forms.iter().find_map(|form| form.extract(setting));
                let name = name.filter(|_| settings.len() < SETTING_LIMIT);
                settings.extend(
                    name.map(|name| (self.hasher.hash_one(setting), shorten(name, NAME_WIDTH))),
                );
            };
            note(&rules.added, &mut contents.widening);
            note(&rules.removed, &mut contents.narrowing);
        });
        Some(contents)
    }

    /// Takes in the file as it is now, and returns how that is wider than it was.
    /// Until the `last` look, an empty or missing file is taken for one that is about to be written.
    pub fn update(&mut self, path: &Arc<str>, view: &View, last: bool) -> Option<Widening> {
        let version = Version::of(path, view);
        // A container's files are out of reach once its process has ended.
        let is_final = last && view.status("/").is_some();
        if !is_final && version.is_none_or(|version| version.size == 0) {
            return None;
        }
        let now = self.read(path, view, version)?;
        let before = self.known.remove(path).unwrap_or_default();
        let only_in = |these: &Settings, others: &Settings| {
            let new = these.iter().filter(|(hash, _)| !others.contains_key(hash));
            let mut names: Vec<String> = new.map(|(_, name)| name.clone()).collect();
            names.sort();
            names.dedup();
            names.truncate(NAMED_LIMIT);
            names
        };
        let added = only_in(&now.widening, &before.widening);
        let removed = only_in(&before.narrowing, &now.narrowing);
        self.known.insert(path.clone(), now);
        (!added.is_empty() || !removed.is_empty()).then(|| Widening {
            path: path.clone(),
            added,
            removed,
        })
    }

    /// Takes in what others have changed. A file that has changed since `time` is left to the
    /// event of that write.
    pub fn refresh(&mut self, path: &Arc<str>, view: &View, time: Time) {
        let version = Version::of(path, view);
        let is_older = version.is_none_or(|version| version.changed < time.minus(CLOCK_SLACK));
        if is_older
            && !self.is_waiting(path)
            && let Some(contents) = self.read(path, view, version)
        {
            self.known.insert(path.clone(), contents);
        }
    }

    fn is_waiting(&self, path: &str) -> bool {
        self.waiting.iter().any(|waiting| *waiting.path == *path)
    }
}

/// Calls `visit` with each `key.key=value`. A list adds nothing to the key.
fn each_setting(key: &str, value: &Value, visit: &mut impl FnMut(&str)) {
    match value {
        _ if key.len() > KEY_LENGTH_LIMIT => {}
        Value::Object(table) => {
            let dot = if key.is_empty() { "" } else { "." };
            table.iter().for_each(|(name, nested)| {
                each_setting(&format!("{key}{dot}{name}"), nested, visit);
            });
        }
        Value::Array(list) => list.iter().for_each(|item| each_setting(key, item, visit)),
        Value::String(text) => visit(&format!("{key}={}", text.trim())),
        other => visit(&format!("{key}={other}")),
    }
}
