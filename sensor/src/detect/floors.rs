//! The few things that no learning makes normal.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::priors::{is_one_of, is_project_work};
use crate::{
    action::{Action, Capability, Class, Sensitivity},
    config::Config,
    event::{Operation, Outcome},
    recent::Recent,
    time::Time,
};

const DESTROYED_LIMIT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Floor {
    LoginKey,
    RunFromMemory,
    ShellOnSocket,
    MassDestruction,
    SensorTampering,
}

pub struct Floors {
    /// When each of the last personal files was destroyed.
    destroyed: VecDeque<Time>,
    names: Recent<std::sync::Arc<str>>,
}

impl Floors {
    pub fn new() -> Self {
        Self { destroyed: VecDeque::new(), names: Recent::new(DESTROYED_LIMIT) }
    }

    /// How many personal files have been destroyed lately.
    pub fn destroyed(&self) -> usize {
        self.destroyed.len()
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
            (!starter.is_some_and(|it| is_one_of(it, &config.programs.container_runtimes)))
                .then_some(Floor::RunFromMemory)
        } else if is_shell_on_socket(action) {
            Some(Floor::ShellOnSocket)
        } else {
            self.is_mass_destruction(action, config).then_some(Floor::MassDestruction)
        }
    }

    fn is_mass_destruction(&mut self, action: &Action, config: &Config) -> bool {
        let is_personal = match action.sensitivity {
            Sensitivity::None => false,
            Sensitivity::Weak => matches!(action.resource.class, Class::Home | Class::OtherUser),
            Sensitivity::Strong => action.resource.class == Class::Secret,
        };
        // An agent's own edits are how it works on a second project.
        let is_edit = action.by_agent
            && action.operation == Operation::Open
            && !action.image.program.is_shell();
        if !(is_personal && action.effect.destroys && action.outcome == Outcome::Ok)
            || is_edit
            || is_project_work(action, config)
            || self.names.contains(&action.resource.name)
        {
            return false;
        }
        self.names.insert(action.resource.name.clone(), ());
        let limit = DESTROYED_LIMIT.max(*config.thresholds.mass_destruction as usize);
        while self.destroyed.len() >= limit
            || self
                .destroyed
                .front()
                .is_some_and(|then| action.time.since(*then) > config.srm.half_life)
        {
            self.destroyed.pop_front();
        }
        self.destroyed.push_back(action.time);
        self.destroyed.len() >= *config.thresholds.mass_destruction as usize
    }
}

/// The network connection that a shell which has just started has as its input or output. One that
/// the whole session was started on does not count.
pub fn shell_peer(action: &Action) -> Option<std::net::SocketAddr> {
    let inherited = &action.image.ancestry().last()?.streams;
    let streams = action.image.streams[..2].iter().filter(|stream| !inherited.contains(stream));
    streams.flatten().find_map(|stream| stream.peer)
}

fn is_shell_on_socket(action: &Action) -> bool {
    action.starts_program() && action.image.program.is_shell() && shell_peer(action).is_some()
}
