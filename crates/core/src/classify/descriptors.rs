//! Which of the descriptors that a process inherits or receives are actions.

use std::net::SocketAddr;

use sensor_model::{
    capability::{Capability, Class, Sensitivity},
    event::{FileId, Outcome},
    recent::Recent,
    turn::TurnId,
};

use super::Classified;
use crate::lineage::Process;

const OPENED_LIMIT: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Object {
    File(FileId, Capability),
    Peer(SocketAddr),
}

pub struct Descriptors {
    /// The secrets, start-up files and connections that each turn has opened or been handed.
    opened: Recent<(TurnId, Object)>,
}

impl Descriptors {
    pub fn new() -> Self {
        Self { opened: Recent::new(OPENED_LIMIT) }
    }

    /// Whether an action stays. A handed descriptor does where it brings the turn something that it
    /// did not have. Any ordinary file becomes a plain read, which counts only if it is labelled.
    pub(super) fn is_news(&mut self, found: &mut Classified, process: &Process) -> bool {
        let object = match found.capability {
            Capability::Auth | Capability::Persist => {
                found.effect.file.map(|file| Object::File(file, found.capability))
            }
            Capability::Send => found.resource.address.map(Object::Peer),
            _ => None,
        };
        let Some(object) = object.filter(|_| found.outcome == Outcome::Ok) else {
            if found.handed.is_some() {
                (found.capability, found.sensitivity) = (Capability::Read, Sensitivity::None);
                found.effect.writes = false;
                // The sensor's own output may be the session's standard error.
                if found.resource.class == Class::Sensor {
                    return false;
                }
            }
            return found.handed.is_none() || found.effect.reads;
        };
        let is_known = self.opened.contains(&(process.turn, object));
        self.opened.insert((process.turn, object), ());
        // A session that was started on a connection has it as others have a terminal.
        let first =
            process.image.ancestry().last().into_iter().flat_map(|image| image.streams).flatten();
        let is_terminal =
            || first.filter_map(|stream| stream.peer).any(|peer| Object::Peer(peer) == object);
        found.handed.is_none() || !(is_known || is_terminal())
    }
}
