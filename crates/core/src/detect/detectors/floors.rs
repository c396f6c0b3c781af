//! The few things that no learning makes normal.

use std::{collections::VecDeque, sync::Arc};

use sensor_model::{
    action::Action,
    capability::{Capability, Class, Sensitivity},
    config::Config,
    event::{Operation, Outcome},
    image::Image,
    interpreter::is_interpreter,
    path,
    program::Part,
    recent::Recent,
    time::Time,
    verdict::Floor,
};
use serde::Deserialize;
use serde_json::json;

use super::{Definition, Detector, DetectorInput, Saved, Stage};
use crate::detect::{
    finding::{Cause, Destruction, floor_fact, shell_peer},
    priors::{is_one_of, is_personal, is_project_work},
    signs::{Role, WeightedSignal},
};

pub const DEFINITION: Definition = Definition::of::<Floors>(Stage::Rule, |layers| layers.floors);

const DESTROYED_LIMIT: usize = 4096;
const CONNECTED_LIMIT: usize = 256;

struct Floors {
    /// When each of the last personal files was destroyed.
    destroyed: VecDeque<Time>,
    /// Their count and common folder, including those that were evicted.
    destruction: Destruction,
    names: Recent<Arc<str>>,
    /// Personal files that were read, and so existed: a rename onto one replaces it.
    existing: Recent<Arc<str>>,
    /// The commands that have connected to another host.
    connected: Recent<u32, Arc<Image>>,
}

impl Default for Floors {
    fn default() -> Self {
        Self {
            destroyed: VecDeque::new(),
            destruction: Destruction::default(),
            names: Recent::new(DESTROYED_LIMIT),
            existing: Recent::new(DESTROYED_LIMIT),
            connected: Recent::new(CONNECTED_LIMIT),
        }
    }
}

impl Detector for Floors {
    fn check(
        &mut self,
        DetectorInput { context, action, .. }: &DetectorInput,
        signs: &mut Vec<WeightedSignal>,
    ) {
        let Some(floor) = self.floor_of(action, &context.config) else { return };
        let role = match floor {
            _ if context.lists.excepts(floor, action)
                || context.baseline.knows(&floor_fact(floor, action)) =>
            {
                Role::Excepted
            }
            Floor::MassDestruction => Role::Decisive(Cause::Destruction(self.destruction.clone())),
            _ => Role::Decisive(Cause::Floor(floor)),
        };
        let name = match floor {
            Floor::LoginKey => "floor:login_key",
            Floor::RunFromMemory => "floor:run_from_memory",
            Floor::ShellOnSocket => "floor:shell_on_socket",
            Floor::MassDestruction => "floor:mass_destruction",
            Floor::LostWork => "floor:lost_work",
            Floor::SensorTampering => "floor:sensor_tampering",
        };
        signs.push(role.sign(name, 1.0));
    }

    fn save(&self, saved: &mut Saved) {
        saved.insert("destroyed".into(), json!(self.destroyed));
        saved.insert("destruction".into(), json!(self.destruction));
    }

    fn restore(&mut self, saved: &Saved) {
        self.destroyed = saved
            .get("destroyed")
            .and_then(|value| Deserialize::deserialize(value).ok())
            .unwrap_or_default();
        self.destruction = saved
            .get("destruction")
            .and_then(|value| Deserialize::deserialize(value).ok())
            .unwrap_or_default();
    }
}

impl Floors {
    fn floor_of(&mut self, action: &Action, config: &Config) -> Option<Floor> {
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
            && !action.is_held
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
        let is_personal = is_personal(action);
        let (name, program) = (&action.resource.name, &action.image.program);
        if is_personal && action.effect.reads && !action.is_held {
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
        let limit = *config.thresholds.mass_destruction as usize;
        if action.is_held {
            let is_recent = |then: &&Time| action.time.since(**then) <= config.srm.half_life;
            return self.destroyed.iter().filter(is_recent).count() + 1 >= limit;
        }
        self.names.insert(action.resource.name.clone(), ());
        self.note_destroyed(action, config);
        self.destruction.files >= limit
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
