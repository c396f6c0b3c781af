//! A fingerprint as it goes to the fleet, and as the fleet's comes back.

use serde::{Deserialize, Serialize};

use super::{SUBJECT_PREFIX, token};
use crate::{
    baseline::{Fact, Fingerprint},
    records::key_id,
    time::{Time, as_text},
};

/// So that it fits a server's usual limit.
const FACT_LIMIT: usize = 4096;
const HASH_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct FingerprintRecord {
    pub schema: String,
    #[serde(with = "as_text")]
    pub time: Time,
    pub host: String,
    pub agent: String,
    pub key_id: String,
    /// How many hosts' it was merged from. Absent in a host's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosts: Option<usize>,
    /// Its facts are hashed.
    pub fingerprint: Fingerprint,
}

/// Where the fleet's fingerprint of an agent lies.
pub fn fleet_subject(key_id: &str, agent: &str) -> String {
    format!("{SUBJECT_PREFIX}.baseline.{}.{}", token(key_id), token(agent))
}

impl FingerprintRecord {
    pub fn of_host(host: &str, agent: &str, key: &[u8; 32], own: &Fingerprint, time: Time) -> Self {
        // What came from the fleet is no vote of this host's.
        let learned = own.facts.iter().filter(|learned| !matches!(learned.0, Fact::Hashed { .. }));
        let fingerprint =
            own.with_facts(learned.map(|(fact, usage)| (fact.hashed(key), *usage)), FACT_LIMIT);
        let (host, agent) = (host.into(), agent.into());
        Self {
            schema: "agent-sensor.fingerprint.v1".into(),
            time,
            host,
            agent,
            key_id: key_id(key),
            hosts: None,
            fingerprint,
        }
    }

    pub fn of_fleet(
        host: &str,
        agent: String,
        key_id: String,
        hosts: usize,
        merged: Fingerprint,
        time: Time,
    ) -> Self {
        let fingerprint = merged.with_facts(
            merged.facts.iter().map(|(fact, usage)| (fact.clone(), *usage)),
            FACT_LIMIT,
        );
        Self {
            schema: "agent-sensor.baseline.v1".into(),
            time,
            host: host.into(),
            agent,
            key_id,
            hosts: Some(hosts),
            fingerprint,
        }
    }

    pub fn subject(&self) -> String {
        match self.hosts {
            Some(_) => fleet_subject(&self.key_id, &self.agent),
            None => {
                format!("{SUBJECT_PREFIX}.fingerprint.{}.{}", token(&self.host), token(&self.agent))
            }
        }
    }

    pub fn is_sound(&self) -> bool {
        let is_hashed =
            |fact: &Fact| matches!(fact, Fact::Hashed { hash, .. } if hash.len() <= HASH_BYTES);
        let facts = &self.fingerprint.facts;
        self.fingerprint.is_sound()
            && facts.iter().count() <= FACT_LIMIT
            && facts.iter().all(|learned| is_hashed(learned.0))
    }
}
