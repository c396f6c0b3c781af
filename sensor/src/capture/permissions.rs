//! Reading agents' permission files as they change. Only what a profile calls a widening is kept.

use std::{collections::BTreeMap, hash::BuildHasher, sync::Arc};

use foldhash::fast::RandomState;
use sensor_common::SessionNumber;
use serde_json::Value;

use super::{Capture, View, procfs};
use crate::{
    config::{Config, Expression, Permissions},
    event::{Deed, Event, Operation, Outcome, Start, What, Widening},
    recent::Recent,
    text::shorten,
    time::{Span, Time},
};

const FILE_LIMIT: usize = 512;
const WAITING_LIMIT: usize = 64;
const SETTING_LIMIT: usize = 512;
const KEY_LENGTH_LIMIT: usize = 1024;
const NAMED_LIMIT: usize = 8;
const NAME_WIDTH: usize = 80;
/// A file that is opened for writing has its new contents within this long.
const WRITE_TAKES: Span = Span::milliseconds(250);
/// Files' times come from a clock that is up to a tick behind.
const CLOCK_SLACK: Span = Span::milliseconds(20);

/// By a hash of each setting, as much of it as its pattern matches. That leaves out any secret.
type Settings = BTreeMap<u64, String>;

#[derive(Default)]
struct Contents {
    /// Those that widen the permissions by being there, and by being gone.
    widening: Settings,
    narrowing: Settings,
}

/// A write whose outcome is still to be read.
struct Waiting {
    session: SessionNumber,
    path: Arc<str>,
    view: View,
    due: Time,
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
            rules.files.iter().map(|file| (file[1..].to_owned(), rules.clone())).collect::<Vec<_>>()
        };
        self.rules = all.flat_map(each).collect();
    }

    fn rules_for(&self, path: &str) -> Option<&Permissions> {
        self.rules.iter().find(|(end, _)| path.ends_with(end)).map(|(_, rules)| rules)
    }

    /// None where it does not parse, and so means nothing to its agent either.
    fn read(&self, path: &str, view: &View) -> Option<Contents> {
        let rules = self.rules_for(path)?;
        let mut text = view.read_text(path).unwrap_or_default().replace('\u{feff}', "");
        let value = match text.trim() {
            "" => Value::Null,
            _ if path.ends_with(".toml") => toml::from_str(&text).ok()?,
            _ => {
                json_strip_comments::strip(&mut text).ok()?;
                serde_json::from_str(&text).ok()?
            }
        };
        let mut contents = Contents::default();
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
    fn update(&mut self, path: &Arc<str>, view: &View) -> Option<Widening> {
        let now = self.read(path, view)?;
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
        let Some(contents) = self.read(path, view) else { return };
        let changed = view
            .status(path)
            .map(|it| it.st_ctime.saturating_mul(1_000_000_000).saturating_add(it.st_ctime_nsec));
        let is_older = changed.is_none_or(|it| Time(it) < time.minus(CLOCK_SLACK));
        if is_older && self.waiting.iter().all(|it| it.path != *path) {
            self.known.insert(path.clone(), contents);
        }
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

    /// The event that follows this one, where it has widened an agent's permissions.
    pub fn follow_permissions(&mut self, session: SessionNumber, event: &Event) -> Option<Event> {
        let What::Process(actor, deed) = &event.what else { return None };
        let (path, writes) = match deed {
            Deed::Open(open) if open.outcome == Outcome::Ok => (&open.name.path, open.writes),
            Deed::Change(change)
                if matches!(change.operation, Operation::Rename | Operation::Link) =>
            {
                (&change.name.path, true)
            }
            _ => return None,
        };
        self.permissions.rules_for(path)?;
        let view = self.view(actor.pid, procfs::namespace(actor.pid, "mnt"));
        let files = &mut self.permissions;
        match deed {
            Deed::Change(_) => {
                return files.update(path, &view).map(|it| self.widened(it, event.time));
            }
            _ if !writes => files.refresh(path, &view, event.time),
            _ if files.waiting.len() < WAITING_LIMIT
                && files.waiting.iter().all(|it| it.path != *path) =>
            {
                let due = event.time.plus(WRITE_TAKES);
                files.waiting.push(Waiting { session, path: path.clone(), view, due });
            }
            _ => {}
        }
        None
    }

    /// The same for the writes that have had their time, and for all of a session that is ending.
    pub fn settle_permissions(
        &mut self,
        ending: Option<SessionNumber>,
    ) -> Vec<(SessionNumber, Event)> {
        let now = self.reached();
        let is_due =
            |it: &mut Waiting| ending.map_or(it.due <= now, |session| it.session == session);
        let due: Vec<Waiting> = self.permissions.waiting.extract_if(.., is_due).collect();
        let read = |it: Waiting| {
            let widening = self.permissions.update(&it.path, &it.view)?;
            Some((it.session, self.widened(widening, it.due.min(now))))
        };
        due.into_iter().filter_map(read).collect()
    }

    fn widened(&self, mut widening: Widening, time: Time) -> Event {
        for name in widening.added.iter_mut().chain(&mut widening.removed) {
            *name = self.decoder.redactor.text(name.as_bytes());
        }
        Event { time, what: What::Widened(widening) }
    }
}
