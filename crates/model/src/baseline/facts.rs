//! The things that an agent can be known to do.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    action::Action,
    capability::{Capability, Class},
    config::NetworkSettings,
    json::name_of,
    time::Time,
    verdict::Floor,
};

/// How many facts one fingerprint holds.
pub const FACT_LIMIT: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
pub enum Fact {
    Program {
        program: Arc<str>,
    },
    Destination {
        destination: Arc<str>,
    },
    /// A port on the addresses around a destination.
    Neighbourhood {
        network: Arc<str>,
    },
    /// A neighbourhood that the agent's own process reaches: its model's, for one.
    OwnService {
        network: Arc<str>,
    },
    /// A program's use of something sensitive.
    Resource {
        program: Arc<str>,
        capability: Capability,
        resource: Arc<str>,
    },
    /// A secret leaving through a program.
    Flow {
        secret: Arc<str>,
        program: Arc<str>,
        destination: Arc<str>,
    },
    /// An exception to a floor. Only an operator makes one.
    Floor {
        floor: Floor,
        program: Arc<str>,
        resource: Arc<str>,
    },
    /// Any of the others but a floor, as a fleet shares it: with no name in it.
    Hashed {
        hash: Arc<str>,
        sensitive: bool,
    },
}

impl Fact {
    pub fn hashed(&self, key: &[u8; 32]) -> Self {
        let hash = blake3::keyed_hash(key, &crate::json::to_bytes(self));
        Self::Hashed { hash: hash.to_hex()[..32].into(), sensitive: !self.is_ordinary() }
    }

    pub fn program_of(action: &Action) -> Self {
        Self::Program { program: action.program().clone() }
    }

    pub fn resource_of(action: &Action) -> Self {
        let (program, resource) = (action.program().clone(), action.resource.portable.shared());
        Self::Resource { program, capability: action.capability, resource }
    }

    pub fn destinations_of(action: &Action) -> impl Iterator<Item = Self> {
        action.resource.learned_names().map(|destination| Self::Destination { destination })
    }

    /// Services move between nearby addresses, and local ones between ports.
    pub fn neighbourhood_of(action: &Action, settings: &NetworkSettings) -> Option<Self> {
        let address = action.resource.address?;
        if action.resource.class == Class::Loopback {
            return Some(Self::Neighbourhood { network: "loopback".into() });
        }
        let length = match address.ip() {
            IpAddr::V4(_) => *settings.neighbourhood_v4,
            IpAddr::V6(_) => *settings.neighbourhood_v6,
        };
        let network = IpNet::new(address.ip(), length.try_into().ok()?).ok()?.trunc();
        Some(Self::Neighbourhood { network: format!("{network} port {}", address.port()).into() })
    }

    pub fn own_services_of(action: &Action, settings: &NetworkSettings) -> Vec<Self> {
        let place = match Self::neighbourhood_of(action, settings) {
            // Its neighbours on loopback are other programs.
            Some(Self::Neighbourhood { network }) if action.resource.class != Class::Loopback => {
                network
            }
            _ => action.resource.portable.shared(),
        };
        [place]
            .into_iter()
            .chain(action.resource.named_address())
            .map(|network| Self::OwnService { network })
            .collect()
    }

    /// Whether this is of the sort that ordinary work adds all the time.
    pub fn is_ordinary(&self) -> bool {
        !matches!(
            self,
            Self::Resource { .. }
                | Self::Flow { .. }
                | Self::Floor { .. }
                | Self::Hashed { sensitive: true, .. }
        )
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Program { program } => write!(formatter, "runs {program}"),
            Self::Destination { destination } => write!(formatter, "reaches {destination}"),
            Self::Neighbourhood { network } => write!(formatter, "reaches {network}"),
            Self::OwnService { network } => write!(formatter, "itself reaches {network}"),
            Self::Resource { program, capability, resource } => {
                write!(formatter, "{program} uses {resource} ({})", capability.name())
            }
            Self::Flow { secret, program, destination } => {
                write!(formatter, "{program} sends {secret} to {destination}")
            }
            Self::Hashed { hash, .. } => write!(formatter, "does #{hash}, as the fleet does"),
            Self::Floor { floor, program, resource } => {
                write!(
                    formatter,
                    "{program} on {resource} is excepted from the floor {}",
                    name_of(floor)
                )
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// In how many turns.
    pub count: u64,
    pub last: Time,
    /// Learned in a trusted run or before maturity, not picked up along the way.
    pub trusted: bool,
}

/// An exact set: when it is full it forgets, so the new can never look known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<StoredFact>", into = "Vec<StoredFact>")]
pub struct Facts(BTreeMap<Fact, Usage>);

#[derive(Clone, Serialize, Deserialize)]
struct StoredFact {
    #[serde(flatten)]
    fact: Fact,
    #[serde(flatten)]
    usage: Usage,
}

impl From<Vec<StoredFact>> for Facts {
    fn from(entries: Vec<StoredFact>) -> Self {
        let mut facts = Self::default();
        entries.into_iter().for_each(|entry| facts.note(entry.fact, entry.usage));
        facts
    }
}

impl From<Facts> for Vec<StoredFact> {
    fn from(facts: Facts) -> Self {
        facts.0.into_iter().map(|(fact, usage)| StoredFact { fact, usage }).collect()
    }
}

impl Facts {
    pub fn get(&self, fact: &Fact) -> Option<&Usage> {
        self.0.get(fact)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Fact, &Usage)> {
        self.0.iter()
    }

    /// Hashed ones are the last in order.
    pub fn has_hashed(&self) -> bool {
        matches!(self.0.last_key_value(), Some((Fact::Hashed { .. }, _)))
    }

    pub fn note(&mut self, fact: Fact, usage: Usage) {
        let known = self.0.entry(fact).or_insert(Usage { count: 0, ..usage });
        known.count = known.count.saturating_add(usage.count);
        known.last = known.last.max(usage.last);
        known.trusted |= usage.trusted;
        if self.0.len() > FACT_LIMIT {
            self.forget_some();
        }
    }

    /// A scan of many hosts must not push out the routine, so trusted and sensitive facts go last.
    fn forget_some(&mut self) {
        let mut ranked: Vec<_> = self
            .0
            .iter()
            .map(|(fact, usage)| (usage.trusted, !fact.is_ordinary(), usage.last, fact.clone()))
            .collect();
        ranked.sort_unstable();
        for (.., fact) in ranked.into_iter().take(FACT_LIMIT / 8) {
            self.0.remove(&fact);
        }
    }
}

/// What operators have accepted for one agent.
pub type Accepted = BTreeSet<Fact>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_set_keeps_the_routine_and_knows_nothing_that_it_was_not_told() {
        let destination =
            |number: usize| Fact::Destination { destination: number.to_string().into() };
        let mut facts = Facts::default();
        facts.note(destination(0), Usage { count: 1, last: Time(0), trusted: true });
        for number in 1..3 * FACT_LIMIT {
            facts.note(
                destination(2 * number),
                Usage { count: 1, last: Time(number as i64), trusted: false },
            );
        }
        assert!(facts.0.len() <= FACT_LIMIT && facts.get(&destination(0)).is_some());
        assert!(
            (0..3 * FACT_LIMIT).all(|number| facts.get(&destination(2 * number + 1)).is_none())
        );
    }
}
