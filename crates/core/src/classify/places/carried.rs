//! What a session knows of paths, as it takes it across a restart of the daemon.

use serde::{Deserialize, Serialize};

use super::Places;

const PATH_LIMIT: usize = 2048;
const PATH_LENGTH_LIMIT: usize = 512;

/// Its JSON form is stored: a new field needs a default, and no name may change.
#[derive(Serialize, Deserialize)]
pub struct CarriedPlaces {
    homes: Vec<String>,
    workspaces: Vec<String>,
    created: Vec<String>,
    moved: Vec<(String, String)>,
}

impl Places {
    pub fn carried(&self) -> CarriedPlaces {
        let created = |among_personal: bool| {
            let all = self.created.iter().filter(move |(_, flag)| **flag == among_personal);
            all.map(|(path, _)| path).filter(|path| path.len() <= PATH_LENGTH_LIMIT)
        };
        // These would otherwise be taken for personal files, so they go first.
        let created = created(true).chain(created(false));
        let moved =
            self.moved.iter().filter(|(to, from)| to.len().max(from.len()) <= PATH_LENGTH_LIMIT);
        CarriedPlaces {
            homes: self.homes.clone(),
            workspaces: self.workspaces.clone(),
            created: created.take(PATH_LIMIT).cloned().collect(),
            moved: moved.take(PATH_LIMIT).map(|(to, from)| (to.clone(), from.clone())).collect(),
        }
    }

    pub fn resume(&mut self, carried: CarriedPlaces) {
        (self.homes, self.workspaces) = (carried.homes, carried.workspaces);
        carried.created.into_iter().for_each(|path| self.insert_created(path));
        carried.moved.into_iter().for_each(|(to, from)| self.moved.insert(to, from));
    }
}
