//! Reading agents' permission files as they change. Only what a profile calls a widening is kept.

use std::{collections::BTreeMap, hash::BuildHasher, sync::Arc};

use foldhash::fast::RandomState;
use sensor_common::SessionNumber;
use sensor_host::view::View;
use sensor_model::{
    config::{Config, Expression, Permissions},
    event::{Start, Widening},
    recent::Recent,
    text::shorten,
    time::{Span, Time},
};
use serde_json::Value;

const FILE_LIMIT: usize = 512;
const WAITING_LIMIT: usize = 64;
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
pub struct Version {
    inode: u64,
    size: i64,
    changed: Time,
}

impl Version {
    fn of(path: &str, view: &View) -> Option<Self> {
        let status = view.status(&view.real_path(path))?;
        let seconds = status.st_ctime.saturating_mul(1_000_000_000);
        let changed = Time(seconds.saturating_add(status.st_ctime_nsec));
        Some(Self { inode: status.st_ino, size: status.st_size, changed })
    }
}

/// A file that a session has just changed, or may still be writing.
#[derive(Clone)]
pub struct Waiting {
    pub session: SessionNumber,
    pub user: u32,
    pub path: Arc<str>,
    /// The process in whose view that path is.
    pub pid: u32,
    pub mount_namespace: Option<u32>,
    pub due: Time,
    pub until: Time,
}

/// A look shows the file as it is now, so the write that has widened it may be among the records
/// that have yet to be handled. The judge must hear of that write first.
pub struct UnreportedWidening {
    pub session: SessionNumber,
    pub widening: Widening,
    pub changed_at: Time,
    /// A boot time.
    pub seen_at: u64,
}

/// A file as it was seen.
pub struct FileSnapshot {
    path: Arc<str>,
    version: Option<Version>,
    /// None where it is unchanged or out of reach, or does not parse and so means nothing to its agent either.
    contents: Option<Contents>,
}

impl FileSnapshot {
    pub fn changed_at(&self) -> Option<Time> {
        self.version.map(|version| version.changed)
    }
}

/// Which files hold permissions, and how they are read.
pub struct PermissionRules {
    /// Each file's end, such as `/.claude/settings.json`, with its rules.
    rules: Vec<(String, Permissions)>,
    /// Those ends that have a folder, as the folder and the file's name.
    folders: Vec<(String, String)>,
    hasher: RandomState,
}

impl PermissionRules {
    pub fn new(config: &Config) -> Self {
        Self { rules: Vec::new(), folders: Vec::new(), hasher: RandomState::default() }
            .reconfigured(config)
    }

    /// It keeps the hashes, so that what was read before can still be compared.
    pub fn reconfigured(&self, config: &Config) -> Self {
        let all = config.agents.iter().filter_map(|agent| agent.permissions.as_ref());
        let each = |rules: &Permissions| {
            rules.endings().map(|end| (end.to_owned(), rules.clone())).collect::<Vec<_>>()
        };
        let rules: Vec<_> = all.flat_map(each).collect();
        let folders = rules.iter().filter_map(|(end, _)| {
            let (folder, file) = end.rsplit_once('/').filter(|(folder, _)| !folder.is_empty())?;
            Some((folder.to_owned(), file.to_owned()))
        });
        Self { folders: folders.collect(), rules, hasher: self.hasher.clone() }
    }

    /// The permission files that a session starts with.
    pub fn survey(&self, start: &Start, view: &View) -> Vec<FileSnapshot> {
        let folders = start.homes.iter().chain(&start.repository).chain([&start.cwd]);
        let paths = folders
            .flat_map(|folder| self.rules.iter().map(move |(end, _)| format!("{folder}{end}")));
        paths
            .filter(|path| view.status(path).is_some())
            .map(|path| self.look(&path.into(), view, None))
            .collect()
    }

    /// It is read unless it still has the `known` version.
    pub fn look(&self, path: &Arc<str>, view: &View, known: Option<Version>) -> FileSnapshot {
        // A container's files are out of reach once its process has ended.
        let (version, is_in_reach) = (Version::of(path, view), view.status("/").is_some());
        let has_changed = is_in_reach && (version.is_none() || version != known);
        let contents = has_changed.then(|| self.read(path, view, version)).flatten();
        FileSnapshot { path: path.clone(), version, contents }
    }

    fn rules_for(&self, path: &str) -> Option<&Permissions> {
        self.rules.iter().find(|(end, _)| path.ends_with(end)).map(|(_, rules)| rules)
    }

    /// The permission files that a change to this name can have changed: itself, or those in it.
    pub fn affected_by(&self, name: &str) -> Vec<Arc<str>> {
        let folders = self.folders.iter().filter(|(folder, _)| name.ends_with(folder));
        let mut files: Vec<Arc<str>> =
            folders.map(|(_, file)| format!("{name}/{file}").into()).collect();
        files.extend(self.rules_for(name).map(|_| name.into()));
        files.dedup();
        files
    }

    fn read(&self, path: &str, view: &View, version: Option<Version>) -> Option<Contents> {
        self.rules_for(path)?;
        self.parse(path, &view.read_text(path).unwrap_or_default(), version)
    }

    /// For the fuzzer, which has no file.
    pub(crate) fn snapshot_of(&self, path: &str, text: &str) -> FileSnapshot {
        FileSnapshot { path: path.into(), version: None, contents: self.parse(path, text, None) }
    }

    fn parse(&self, path: &str, text: &str, version: Option<Version>) -> Option<Contents> {
        let (rules, mut text) = (self.rules_for(path)?, text.replace('\u{feff}', ""));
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
}

/// What each file held when it was last read.
pub struct PermissionFiles {
    known: Recent<Arc<str>, Contents>,
    pub waiting: Vec<Waiting>,
    pub widenings: Vec<UnreportedWidening>,
}

impl PermissionFiles {
    pub fn new() -> Self {
        Self { known: Recent::new(FILE_LIMIT), waiting: Vec::new(), widenings: Vec::new() }
    }

    pub fn version_of(&self, path: &str) -> Option<Version> {
        self.known.get(path)?.version
    }

    pub fn is_polling(&self) -> bool {
        !self.waiting.is_empty() || !self.widenings.is_empty()
    }

    pub fn await_change(&mut self, waiting: Waiting) {
        if let Some(known) = self.waiting.iter_mut().find(|known| known.path == waiting.path) {
            *known = Waiting { due: known.due, ..waiting };
        } else if self.waiting.len() < WAITING_LIMIT {
            self.waiting.push(waiting);
        }
    }

    /// Takes in the file as it is now, and returns how that is wider than it was.
    /// Until the last look, an empty or missing file is taken for one that is about to be written.
    pub fn update(&mut self, look: FileSnapshot, is_last: bool) -> Option<Widening> {
        let is_empty = look.version.is_none_or(|version| version.size == 0);
        let (path, now) = (&look.path, look.contents.filter(|_| is_last || !is_empty)?);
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
    pub fn refresh(&mut self, look: FileSnapshot, time: Time) {
        let is_older = look.version.is_none_or(|version| version.changed < time.minus(CLOCK_SLACK));
        let is_waiting = self.waiting.iter().any(|waiting| waiting.path == look.path);
        if let Some(contents) = look.contents.filter(|_| is_older && !is_waiting) {
            self.known.insert(look.path, contents);
        }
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
