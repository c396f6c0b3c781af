//! What a session's judge takes across a restart of the daemon.
//!
//! Open turns stay behind. A strong secret that one of them held goes on as an exposure.

use std::collections::VecDeque;

use sensor_model::baseline::{Fact, Matrices};
use serde::{Deserialize, Serialize};

use super::{
    Judge, Status, detectors::Saved, finding::Exposure, incidents::Incident, srm::RiskMemory,
};

/// Each holds its evidence. An older one that recurs is alerted for again.
const INCIDENT_LIMIT: usize = 32;

/// Its JSON form is stored, with that of its parts: a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Carried {
    matrices: Matrices,
    status: Status,
    memory: RiskMemory,
    exposures: Vec<Exposure>,
    incidents: VecDeque<Incident>,
    agent_services: Vec<(Fact, u32)>,
    #[serde(flatten)]
    detectors: Saved,
    /// An operator may accept more in the meantime.
    accepted_facts: usize,
}

impl Judge {
    pub fn carried(&self) -> Carried {
        let older = self.incidents.open.len().saturating_sub(INCIDENT_LIMIT);
        let services = self.agent_services.iter();
        Carried {
            matrices: self.matrices,
            status: self.status.clone(),
            memory: self.memory.clone(),
            exposures: self.exposures.clone(),
            incidents: self.incidents.open.iter().skip(older).cloned().collect(),
            agent_services: services.map(|(fact, uses)| (fact.clone(), *uses)).collect(),
            detectors: self.detectors.save(),
            accepted_facts: self.context.baseline.accepted.len(),
        }
    }

    pub fn resume(&mut self, carried: Carried) {
        (self.matrices, self.status) = (carried.matrices, carried.status);
        (self.memory, self.exposures) = (carried.memory, carried.exposures);
        self.memory.settings = self.context.config.srm.clone();
        self.incidents.open = carried.incidents;
        self.detectors.restore(&carried.detectors);
        for (service, uses) in carried.agent_services {
            self.agent_services.insert(service, uses);
        }
        if self.context.baseline.accepted.len() > carried.accepted_facts {
            self.forgive_accepted();
        }
    }
}
