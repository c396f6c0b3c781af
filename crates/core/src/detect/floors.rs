//! The few things that no learning makes normal.

use std::{collections::VecDeque, sync::Arc};

use sensor_model::{
    action::Action,
    capability::{Capability, Class, Sensitivity},
    config::Config,
    event::{Operation, Outcome, Stream},
    image::Image,
    interpreter::is_interpreter,
    path,
    program::Part,
    recent::Recent,
    time::Time,
    verdict::Floor,
};
use serde::{Deserialize, Serialize};

use super::priors::{is_one_of, is_project_work};

const DESTROYED_LIMIT: usize = 4096;
const CONNECTED_LIMIT: usize = 256;

/// The personal files that a session has destroyed lately.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Destruction {
    pub files: usize,
    /// The folder that holds them all.
    pub folder: String,
}

pub struct Floors {
    /// When each of the last personal files was destroyed.
    pub destroyed: VecDeque<Time>,
    /// Their count and common folder, including those that were evicted.
    pub destruction: Destruction,
    names: Recent<Arc<str>>,
    /// Personal files that were read, and so existed: a rename onto one replaces it.
    existing: Recent<Arc<str>>,
    /// The commands that have connected to another host.
    connected: Recent<u32, Arc<Image>>,
}

impl Floors {
    pub fn new() -> Self {
        Self {
            destroyed: VecDeque::new(),
            destruction: Destruction::default(),
            names: Recent::new(DESTROYED_LIMIT),
            existing: Recent::new(DESTROYED_LIMIT),
            connected: Recent::new(CONNECTED_LIMIT),
        }
    }

    pub fn check(&mut self, action: &Action, config: &Config) -> Option<Floor> {
        let resource = &action.resource;
        let changes_contents = !matches!(
            action.operation,
            Operation::Chmod | Operation::Chown | Operation::SetAttribute
        );
        if resource.class == Class::Sensor {
            Some(Floor::SensorTampering)
        } else if action.capability == Capability::Persist && resource.is_kind("login_keys") {
            (changes_contents && action.sensitivity == Sensitivity::Strong)
                .then_some(Floor::LoginKey)
        } else if action.capability == Capability::Exec && resource.class == Class::Memory {
            let starter = action.image.parent.as_deref();
            (!starter
                .is_some_and(|starter| is_one_of(starter, &config.programs.container_runtimes)))
            .then_some(Floor::RunFromMemory)
        } else if self.is_shell_on_socket(action) {
            Some(Floor::ShellOnSocket)
        } else {
            self.is_mass_destruction(action, config).then_some(Floor::MassDestruction)
        }
    }

    fn is_shell_on_socket(&mut self, action: &Action) -> bool {
        let (image, resource) = (&action.image, &action.resource);
        let is_remote =
            matches!(resource.class, Class::Private | Class::Public) && resource.kind.is_none();
        if action.operation == Operation::Connect
            && is_remote
            && !action.by_agent
            && action.handed.is_none()
        {
            self.connected.insert(image.pid, image.clone());
        }
        if !action.starts_program() {
            return false;
        }
        // Its starter may relay the connection through a pipe or a terminal.
        let is_relayed = image.program.part == Part::Shell { reads_commands: true }
            && image.parent.as_ref().is_some_and(|starter| {
                self.connected.get(&starter.pid).is_some_and(|image| Arc::ptr_eq(image, starter))
            });
        let takes_code = is_interpreter(&image.program.name) && image.program.args.len() == 1;
        is_relayed || ((image.program.is_shell() || takes_code) && shell_peer(action).is_some())
    }

    fn is_mass_destruction(&mut self, action: &Action, config: &Config) -> bool {
        let is_personal = match action.sensitivity {
            Sensitivity::None => false,
            Sensitivity::Weak => matches!(action.resource.class, Class::Home | Class::OtherUser),
            Sensitivity::Strong => action.resource.class == Class::Secret,
        };
        let (name, program) = (&action.resource.name, &action.image.program);
        if is_personal && action.effect.reads {
            self.existing.insert(name.clone(), ());
        }
        let destroys =
            action.effect.destroys || (action.effect.replaces && self.existing.contains(name));
        // Edits by the agent itself, or from within a repository, are work on a second project.
        let is_in_repository = program
            .repository
            .as_ref()
            .is_some_and(|repository| path::beneath(name, repository).is_some());
        let is_edit = action.capability != Capability::Delete
            && (is_in_repository || (action.by_agent && !program.is_shell()));
        if !(is_personal && destroys && action.outcome == Outcome::Ok)
            || is_edit
            || is_project_work(action, config)
            || self.names.contains(&action.resource.name)
        {
            return false;
        }
        self.names.insert(action.resource.name.clone(), ());
        self.note_destroyed(action, config);
        self.destruction.files >= *config.thresholds.mass_destruction as usize
    }

    fn note_destroyed(&mut self, action: &Action, config: &Config) {
        let Destruction { files, folder } = &mut self.destruction;
        let is_old = |then: &mut Time| action.time.since(*then) > config.srm.half_life;
        while self.destroyed.pop_front_if(is_old).is_some() {
            // Those that did not fit are older still.
            *files = self.destroyed.len();
        }
        let name = action.resource.portable.whole().shared();
        let holds_all =
            |candidate: &&str| *files == 0 || path::beneath(folder, candidate).is_some();
        *folder = path::ancestors(&name).skip(1).find(holds_all).unwrap_or("/").to_owned();
        if self.destroyed.len() >= DESTROYED_LIMIT {
            self.destroyed.pop_front();
        }
        self.destroyed.push_back(action.time);
        *files = self.destroyed.len().max(*files + 1);
    }
}

/// The network connection that a shell which has just started has as its input or output. One that
/// the whole session was started on does not count.
pub fn shell_peer(action: &Action) -> Option<std::net::SocketAddr> {
    let inherited = &action.image.ancestry().last()?.streams;
    let is_new = |stream: &&Stream| {
        inherited.iter().flatten().all(|inherited| inherited.file != stream.file)
    };
    action.image.streams[..2].iter().flatten().filter(is_new).find_map(|stream| stream.peer)
}
