//! The destinations and programs that memory holds as IOCs.

use std::{collections::HashMap, net::IpAddr};

use ipnet::IpNet;

use crate::{action::Action, capability::Capability, mentions, time::Time};

const NETWORK_LIMIT: usize = 1024;

/// In the order of their weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Indicator {
    /// By a person.
    Given,
    /// The destination of an alert at that time.
    Alerted(Time),
}

#[derive(Default)]
pub struct Indicators {
    pub version: i64,
    names: HashMap<String, Indicator>,
    networks: Vec<IpNet>,
}

impl Indicators {
    pub fn of_version(version: i64) -> Self {
        Self { version, ..Self::default() }
    }

    /// A host counts on any port, but on loopback each port is another program's.
    pub fn add(&mut self, target: &str, indicator: Indicator) {
        let target = &target.trim_start_matches("*.").replace("[.]", ".");
        if self.networks.len() < NETWORK_LIMIT {
            self.networks.extend(target.parse::<IpNet>());
        }
        let host = mentions::host(target).filter(|host| {
            !host
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback() || address.is_unspecified())
        });
        for name in host.into_iter().chain([target.clone()]) {
            let known = self.names.entry(name).or_insert(indicator);
            *known = indicator.min(*known);
        }
    }

    pub fn of(&self, action: &Action) -> Option<Indicator> {
        if self.names.is_empty() {
            return None;
        }
        let (resource, program) = (&action.resource, &action.image.program);
        let find = |name: &str| self.names.get(&name.to_lowercase()).copied();
        if action.starts_program() {
            return [
                &*program.name,
                &program.exe,
                &resource.name,
                &resource.portable.text(),
                crate::path::file_name(&resource.name),
            ]
            .into_iter()
            .filter_map(find)
            .min();
        }
        if action.capability != Capability::Send {
            return None;
        }
        let address = resource.address.map(|address| address.ip());
        let domains = std::iter::successors(resource.host.as_deref(), |domain| {
            Some(domain.split_once('.')?.1)
        })
        .filter(|domain| domain.contains('.'));
        let in_network = address
            .is_some_and(|address| self.networks.iter().any(|network| network.contains(&address)));
        let text = address.map(|address| address.to_string());
        domains
            .chain([&*resource.name])
            .chain(text.as_deref())
            .filter_map(find)
            .chain(in_network.then_some(Indicator::Given))
            .min()
    }
}
