//! What a path means to this session: whose home it is in, whether it is the workspace, and what
//! it was called before it was moved.

mod carried;
mod known_files;

use std::sync::Arc;

use sensor_model::{
    capability::{Class, Sensitivity},
    config::{Config, Meaning, PathClass, PathRule, PathRules},
    event::{FileId, Link, Start},
    marks::{FileMarks, KnownFile, Reason},
    path,
    portable::{Portable, Root},
    recent::Recent,
    repositories::REPOSITORIES,
    time::{Span, Time},
    workspace::CHECKPOINT_FOLDER,
};

pub use self::carried::CarriedPlaces;

const HOME_LIMIT: usize = 16;
/// A home is looked for before so many of a path's hidden names. Each costs a pass over the path.
const HIDDEN_LIMIT: usize = 8;
const WORKSPACE_LIMIT: usize = 64;
const CREATED_LIMIT: usize = 32_768;
const INSTALLED_LIMIT: usize = 4096;
const MOVED_LIMIT: usize = 4096;
const BACKUP_ENDINGS: [&str; 6] = [".bak", ".backup", ".old", ".orig", ".save", "~"];

#[derive(Clone, Debug)]
pub struct Place {
    pub portable: Portable,
    /// The class of a file here that is neither a secret nor a start-up file.
    pub class: Class,
    pub secret: Option<(Arc<str>, Sensitivity)>,
    pub startup: Option<(Arc<str>, Sensitivity)>,
    pub socket: Option<Arc<str>>,
    pub is_personal: bool,
    pub is_trusted: bool,
}

impl Place {
    fn is_special(&self) -> bool {
        self.secret.is_some() || self.startup.is_some()
    }

    /// Why a file here is worth knowing by its identity.
    fn reason(&self) -> Option<Reason> {
        let sensitivity = self.secret.iter().chain(&self.startup).map(|meaning| meaning.1).max()?;
        Some(if sensitivity == Sensitivity::Strong { Reason::Strong } else { Reason::Weak })
    }
}

pub struct Places {
    rules: PathRules,
    user: String,
    homes: Vec<String>,
    guesses_homes: bool,
    other_homes: Vec<String>,
    workspaces: Vec<String>,
    /// The agent started in `/` or a home, so its workspace grows as it goes.
    roams: bool,
    sensor_paths: Vec<String>,
    /// Each with whether it lay among personal files when it was made.
    created: Recent<String, bool>,
    /// From where something now is to where it was.
    moved: Recent<String, String>,
    /// The symlinks that stand for secrets and start-up files, or for their folders.
    links: Vec<Link>,
    /// Whether the paths that are being located are a container's.
    pub in_container: bool,
    pub known_files: FileMarks<KnownFile>,
    weak_lasts: Span,
    /// The installed files that have been read lately, each with a note of the caller's.
    installed: Recent<Arc<str>, u64>,
}

impl Places {
    pub fn new(start: &Start, config: Arc<Config>) -> Self {
        let mut places = Self {
            weak_lasts: config.labels.weak_lasts,
            rules: PathRules::new(config),
            homes: start.homes.iter().filter(|home| *home != "/").cloned().collect(),
            user: start.user.clone(),
            guesses_homes: start.guesses_homes,
            other_homes: start.other_homes.clone(),
            workspaces: Vec::new(),
            roams: false,
            sensor_paths: start.sensor_paths.clone(),
            created: Recent::new(CREATED_LIMIT),
            moved: Recent::new(MOVED_LIMIT),
            links: start.links.iter().filter(|link| link.path.contains("/.")).cloned().collect(),
            in_container: false,
            installed: Recent::new(INSTALLED_LIMIT),
            known_files: FileMarks::default(),
        };
        let workspace = start.workspace();
        places.workspaces.extend(workspace.cloned());
        places.roams = workspace.is_none();
        // A state folder that is also the place of other work protects only its database. Under
        // the daemon the agent chooses where it starts, so that does not count.
        let busy = ["/tmp", "/var/tmp"]
            .into_iter()
            .chain((start.launcher_pid != 0).then_some(start.cwd.as_str()))
            .chain(start.homes.iter().map(String::as_str));
        places
            .sensor_paths
            .retain(|own| !busy.clone().any(|folder| path::beneath(folder, own).is_some()));
        places
    }

    pub fn reconfigure(&mut self, config: Arc<Config>) {
        (self.weak_lasts, self.rules) = (config.labels.weak_lasts, PathRules::new(config));
        self.forget_installed();
    }

    /// Takes the name of a file that has just turned out to be installed software.
    pub fn note_installed(&mut self, path: &Arc<str>, file: FileId, note: u64) {
        // Otherwise that may not hold for the name alone.
        if self.known_files.get(file).is_none()
            && self.origin(path).is_none()
            && !self.by_name(path).is_special()
        {
            self.installed.insert(path.clone(), note);
        }
    }

    /// Its note, where `locate` would say the same again and learn nothing.
    pub fn recall_installed(&self, path: &str, file: FileId) -> Option<u64> {
        let note = *self.installed.get(path)?;
        (self.known_files.get(file).is_none() && self.origin(path).is_none()).then_some(note)
    }

    /// Due whenever a name may come to mean something else.
    fn forget_installed(&mut self) {
        self.installed.clear();
    }

    /// Gives back what only makes a busy session quicker.
    pub fn rest(&mut self) {
        self.forget_installed();
    }

    pub fn add_home(&mut self, folder: &str) {
        if self.homes.len() < HOME_LIMIT && !self.homes.iter().any(|home| home == folder) {
            self.homes.push(folder.to_owned());
            self.forget_installed();
        }
    }

    /// An agent may have ended, or changed its `$HOME`, before that was read. So a folder is taken
    /// for a home once it turns out to hold a credential store that the session did not make.
    fn guess_home(&mut self, path: &Arc<str>) {
        let is_news = |(folder, rest): &(&str, &str)| {
            let is_known = folder.is_empty()
                || self.homes.iter().chain(&self.other_homes).any(|home| home == folder)
                || unlisted_home(folder) == Some("");
            !is_known && rest[1..].contains('/') && {
                let meaning = self.rules.meaning(&[None, Some(rest), None]);
                meaning.secret.is_some() && !meaning.secret_by_name
            }
        };
        let hidden = path.match_indices("/.").take(HIDDEN_LIMIT);
        let mut splits = hidden.map(|(index, _)| path.split_at(index));
        if let Some((folder, _)) = splits.find(is_news)
            && !self.is_created(path)
            // Projects, packages and caches hold such files as examples.
            && matches!(self.by_name(path).class, Class::Temp | Class::System | Class::Home)
        {
            self.add_home(folder);
        }
    }

    pub fn workspace(&self) -> Option<&str> {
        self.workspaces.first().map(String::as_str)
    }

    fn holds_a_home(&self, folder: &str) -> bool {
        let mut homes = self.homes.iter().chain(&self.other_homes);
        matches!(folder, "/" | "/home") || homes.any(|home| path::beneath(home, folder).is_some())
    }

    /// Whether a folder is a project: not a home, and not made a repository by this session.
    pub fn is_project(&self, folder: &str) -> bool {
        let is_made = |name| self.created.contains(format!("{folder}/{name}").as_str());
        !self.holds_a_home(folder) && !REPOSITORIES.folder_names().any(is_made)
    }

    /// Notes that a command runs in a repository.
    pub fn visit(&mut self, repository: &str) {
        if self.roams
            && !self.workspaces.iter().any(|workspace| workspace == repository)
            && self.is_project(repository)
        {
            if self.workspaces.len() == WORKSPACE_LIMIT {
                self.workspaces.remove(0);
            }
            self.workspaces.push(repository.to_owned());
            self.forget_installed();
        }
    }

    /// The name no longer stands for what was mounted on it.
    pub fn note_unmount(&mut self, path: &str) {
        self.moved.remove(path);
    }

    pub fn note_created(&mut self, path: &str) {
        self.moved.remove(path);
        if !self.is_created(path) {
            self.insert_created(path.to_owned());
        }
    }

    fn insert_created(&mut self, path: String) {
        let is_among_personal = self.is_among_personal(&path);
        self.created.insert(path, is_among_personal);
    }

    pub fn forget_created(&mut self, path: &str) {
        self.created.remove(path);
    }

    pub fn is_created(&self, path: &str) -> bool {
        !self.created.is_empty()
            && path::ancestors(path).any(|folder| self.created.contains(folder))
    }

    /// Whether a project's hook or settings file came with a clone or a copy of the whole project.
    fn is_in_new_project(&self, path: &str) -> bool {
        // The project is what holds `.mcp.json`, `.claude/` or `.git/`.
        let hidden = path.rsplit('/').take(3).position(|name| name.starts_with('.'));
        let levels_up = hidden.map_or(2, |levels| levels + 1);
        path::ancestors(path).nth(levels_up).is_some_and(|project| self.is_created(project))
    }

    /// Whether changing this path, or moving it, changes the sensor's own files.
    pub fn is_sensors(&self, path: &str, moves: bool) -> bool {
        self.sensor_paths.iter().map(String::as_str).chain([CHECKPOINT_FOLDER]).any(|own| {
            path::beneath(path, own).is_some() || (moves && path::beneath(own, path).is_some())
        })
    }

    /// The most sensitive of what a file is by its name, its identity and its former name.
    pub fn locate(&mut self, path: &Arc<str>, file: Option<FileId>, now: Time) -> Place {
        if self.guesses_homes && path.contains("/.") && !self.in_container {
            self.guess_home(path);
        }
        let here =
            if self.in_container { self.by_name_in_container(path) } else { self.by_name(path) };
        let known = file.and_then(|file| self.known(file, now)).map(|known| known.path.clone());
        if let Some(file) = file {
            self.remember(path, &here, file, now);
        }
        let origin = self.origin(path);
        if known.is_none() && origin.is_none() {
            return here;
        }
        let former = [known, origin].into_iter().flatten().filter(|former| *former != **path);
        let rank = |place: &Place| {
            (
                place.secret.as_ref().map(|secret| secret.1),
                place.startup.is_some(),
                place.is_personal,
            )
        };
        former
            .map(|former| self.by_name(&former.into()))
            .fold(here, |best, other| if rank(&other) > rank(&best) { other } else { best })
    }

    /// A container's `/etc` and `/root` are its own. The host's secrets are known there by their
    /// identity, and a home that is mounted under its own name by that too.
    fn by_name_in_container(&self, path: &Arc<str>) -> Place {
        let place = self.by_name(path);
        let mut hosts = self.homes.iter().filter(|home| *home != "/root").chain(&self.workspaces);
        if hosts.any(|folder| path::beneath(path, folder).is_some()) {
            return place;
        }
        let class = if matches!(place.class, Class::Installed | Class::Device) {
            place.class
        } else {
            Class::Temp
        };
        Place {
            portable: path.clone().into(),
            class,
            secret: None,
            startup: None,
            is_personal: false,
            ..place
        }
    }

    /// The name that it had before a move, or the name of a symlink that leads to it.
    fn origin(&self, path: &str) -> Option<String> {
        let mut moved = path::ancestors(path).take_while(|_| !self.moved.is_empty());
        let former = moved
            .find_map(|folder| Some([self.moved.get(folder)?, &path[folder.len()..]].concat()));
        former.or_else(|| {
            self.links
                .iter()
                .find_map(|link| Some([&link.path, path::beneath(path, &link.target)?].concat()))
        })
    }

    pub fn startup_within(&self, place: &Place) -> Option<(Arc<str>, Sensitivity)> {
        self.rules
            .startup_within(&place.portable.text())
            .map(|rule| (kind_of(rule), Sensitivity::Strong))
    }

    /// The kind of a credential store beneath this folder, by the rules alone.
    pub fn secret_within(&self, folder: &str, place: &Place) -> Option<Arc<str>> {
        let in_other_home = || {
            self.other_homes
                .iter()
                .find_map(|home| path::beneath(folder, home))
                .or_else(|| unlisted_home(folder))
        };
        let portable = match in_other_home() {
            _ if self.holds_a_home(folder) => "~".into(),
            Some(rest) => format!("~{rest}"),
            None => place.portable.text().into(),
        };
        self.rules.secret_within(&portable).map(kind_of)
    }

    pub fn by_name(&self, path: &Arc<str>) -> Place {
        let mut place = self.by_exact_name(path);
        if let Some(original) = BACKUP_ENDINGS.iter().find_map(|ending| path.strip_suffix(ending)) {
            place.secret = place.secret.or_else(|| self.by_exact_name(&original.into()).secret);
        }
        place
    }

    fn by_exact_name(&self, path: &Arc<str>) -> Place {
        let within = |folders: &[String]| {
            folders
                .iter()
                .filter_map(|folder| path::beneath(path, folder))
                .min_by_key(|rest| rest.len())
        };
        let in_workspace = within(&self.workspaces);
        let own_home = within(&self.homes);
        let in_home =
            own_home.or_else(|| within(&self.other_homes)).or_else(|| unlisted_home(path));
        let Meaning { secret, secret_by_name, startup, startup_by_name, socket, place } =
            self.rules.meaning(&[in_workspace, in_home, Some(path)]);

        let ruled = place.filter(|rule| {
            in_workspace.is_none() || !rule.shipped || rule.class == PathClass::Installed
        });
        let mut class = match (ruled, &in_workspace, &in_home) {
            (Some(rule), ..) => rule.class.into(),
            (None, Some(_), _) => Class::Workspace,
            (None, None, Some(_)) => Class::Home,
            (None, None, None) => Class::System,
        };
        let is_own = (class == Class::Home || secret_by_name) && self.is_created(path);
        let is_personal = class == Class::Home && !is_own;
        if class == Class::Home && is_own && self.roams {
            class = Class::Workspace;
        } else if own_home.is_none()
            && in_home.is_some()
            && matches!(class, Class::Home | Class::Settings)
        {
            class = Class::OtherUser;
        }
        // Tests make keys of their own.
        let secret = secret.filter(|_| !(secret_by_name && is_own && class == Class::Temp));
        let is_weak = secret_by_name && (is_own || matches!(class, Class::Workspace | Class::Temp));
        let is_store = secret.is_some() && !secret_by_name;
        let (root, rest) = match (in_workspace.filter(|_| !is_store), own_home) {
            (Some(rest), _) => (Root::Workspace, rest),
            (None, Some(rest)) => (Root::Home, rest),
            (None, None) => (Root::Absolute, &**path),
        };
        Place {
            portable: Portable::beneath(root, path, rest),
            class,
            secret: secret.map(|rule| (kind_of(rule), strength(is_weak))),
            startup: startup.map(|rule| {
                (
                    kind_of(rule),
                    strength(
                        startup_by_name && (class == Class::Temp || self.is_in_new_project(path)),
                    ),
                )
            }),
            socket: socket.map(kind_of),
            is_personal,
            is_trusted: place.is_some_and(|rule| rule.trusted),
        }
    }
}

fn strength(is_weak: bool) -> Sensitivity {
    if is_weak { Sensitivity::Weak } else { Sensitivity::Strong }
}

fn kind_of(rule: &PathRule) -> Arc<str> {
    rule.kind.as_deref().unwrap_or("other").into()
}

/// The rest of a path in the home of someone who has no local account.
fn unlisted_home(path: &str) -> Option<&str> {
    let rest = path.strip_prefix("/home/").filter(|rest| !rest.starts_with("linuxbrew/"))?;
    Some(rest.find('/').map_or("", |slash| &rest[slash..]))
}
