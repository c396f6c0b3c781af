//! Reading agents' permission files as they change. Only what a profile calls a widening is kept.

use std::{collections::BTreeMap, hash::BuildHasher, sync::Arc};

use foldhash::fast::RandomState;
use sensor_common::SessionNumber;
use serde_json::Value;

use super::{Capture, View, procfs};
use crate::{
    config::{Config, Expression, Permissions},
    event::{Deed, Event, FileKind, Operation, Outcome, Start, What, Widening},
    recent::Recent,
    text::{self, shorten},
    time::{Span, Time},
};

const FILE_LIMIT: usize = 512;
const WAITING_LIMIT: usize = 64;
const SETTING_LIMIT: usize = 512;
const KEY_LENGTH_LIMIT: usize = 1024;
const NAMED_LIMIT: usize = 8;
const NAME_WIDTH: usize = 80;
/// The probes show a file's opening, and not the writes. So it is looked at this often afterwards,
/// for this long.
const POLL_INTERVAL: Span = Span::milliseconds(250);
const POLLING_LASTS: Span = Span::seconds(8);
/// Files' times come from a clock that is up to a tick behind.
const CLOCK_SLACK: Span = Span::milliseconds(20);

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
struct Waiting {
    session: SessionNumber,
    path: Arc<str>,
    view: View,
    due: Time,
    until: Time,
}

pub struct PermissionFiles {
    /// Each file's end, such as `/.claude/settings.json`, with its rules.
    rules: Vec<(String, Permissions)>,
    known: Recent<Arc<str>, Contents>,
    waiting: Vec<Waiting>,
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
    fn affected_by(&self, name: &str) -> Vec<Arc<str>> {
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
                    name.map(|it| (self.hasher.hash_one(setting), shorten(it, NAME_WIDTH))),
                );
            };
            note(&rules.added, &mut contents.widening);
            note(&rules.removed, &mut contents.narrowing);
        });
        Some(contents)
    }

    /// Takes in the file as it is now, and returns how that is wider than it was.
    /// Until the `last` look, an empty or missing file is taken for one that is about to be written.
    fn update(&mut self, path: &Arc<str>, view: &View, last: bool) -> Option<Widening> {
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
    fn refresh(&mut self, path: &Arc<str>, view: &View, time: Time) {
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
            table
                .iter()
                .for_each(|(name, it)| each_setting(&format!("{key}{dot}{name}"), it, visit));
        }
        Value::Array(list) => list.iter().for_each(|item| each_setting(key, item, visit)),
        Value::String(text) => visit(&format!("{key}={}", text.trim())),
        other => visit(&format!("{key}={other}")),
    }
}

impl Capture {
    /// Reads the permission files that a session starts with.
    pub fn survey_permissions(&mut self, start: &Start, view: &View) {
        let folders = start.homes.iter().chain(&start.repository).chain([&start.cwd]);
        let ends = || self.permissions.rules.iter().map(|(end, _)| end);
        let paths: Vec<String> =
            folders.flat_map(|it| ends().map(move |end| format!("{it}{end}"))).collect();
        let now = self.now().plus(CLOCK_SLACK);
        for path in paths.into_iter().filter(|path| view.status(path).is_some()) {
            self.permissions.refresh(&path.into(), view, now);
        }
    }

    /// Notes an event that reads or changes an agent's permissions. A change is looked at by
    /// `settle_permissions`.
    pub fn follow_permissions(&mut self, session: SessionNumber, event: &Event) {
        let What::Process(actor, deed) = &event.what else { return };
        let (names, writes) = match deed {
            Deed::Open(open) if open.outcome == Outcome::Ok && open.kind != FileKind::Folder => {
                ([Some(&open.name), None], open.writes)
            }
            Deed::Change(change) if change.outcome == Outcome::Ok => {
                let moved = change.from.as_ref().filter(|_| change.operation == Operation::Rename);
                ([Some(&change.name), moved], true)
            }
            _ => return,
        };
        let until = event.time.plus(POLLING_LASTS);
        for name in names.into_iter().flatten() {
            for path in self.permissions.affected_by(&name.path) {
                let view = self.view(actor.pid, procfs::namespace(actor.pid, "mnt"));
                let files = &mut self.permissions;
                if !writes {
                    files.refresh(&path, &view, event.time);
                } else if let Some(waiting) = files.waiting.iter_mut().find(|it| it.path == path) {
                    (waiting.session, waiting.until) = (session, until);
                } else if files.waiting.len() < WAITING_LIMIT {
                    files.waiting.push(Waiting { session, path, view, due: event.time, until });
                }
            }
        }
    }

    /// Looks at the files that are due, and at all those of a session that is ending. Returns an
    /// event for each that is wider than it was.
    pub fn settle_permissions(
        &mut self,
        ending: Option<SessionNumber>,
    ) -> Vec<(SessionNumber, Event)> {
        let now = self.reached();
        let is_due =
            |it: &mut Waiting| ending.map_or(it.due <= now, |session| it.session == session);
        let due: Vec<Waiting> = self.permissions.waiting.extract_if(.., is_due).collect();
        let mut events = Vec::new();
        for waiting in due {
            let is_last = ending.is_some() || waiting.until <= now;
            let widening = self.permissions.update(&waiting.path, &waiting.view, is_last);
            events.extend(widening.map(|it| (waiting.session, self.widened(it, now))));
            if !is_last {
                self.permissions.waiting.push(Waiting { due: now.plus(POLL_INTERVAL), ..waiting });
            }
        }
        events
    }

    fn widened(&self, mut widening: Widening, time: Time) -> Event {
        for name in widening.added.iter_mut().chain(&mut widening.removed) {
            *name = self.decoder.redactor.text(name.as_bytes());
        }
        Event { time, what: What::Widened(widening) }
    }
}
