//! The names of destinations, from the session's own look-ups and the hosts file.

use std::{net::IpAddr, sync::Arc};

use sensor_model::{
    action::Resource,
    capability::{Capability, Class, HOST_NAME},
    event::{Lookup, Naming, Operation, takes_a_name},
    recent::Recent,
};

use super::Classified;
use crate::lineage::Process;

const QUESTION_LIMIT: usize = 256;
const ADDRESS_LIMIT: usize = 1024;

#[derive(Clone)]
struct Heard {
    name: Arc<str>,
    program: Arc<str>,
}

pub struct Names {
    asked: Recent<Arc<str>>,
    /// By process: many names can share an address.
    answers: Recent<(u32, IpAddr), Heard>,
    /// The session's last answer for each address.
    latest: Recent<IpAddr, Heard>,
}

/// Anyone else's answer is the word of whoever the process chose to ask.
fn is_with_resolver(lookup: &Lookup, naming: &Naming) -> bool {
    naming.resolvers.contains(&lookup.server)
        && naming.network_namespace.is_none_or(|namespace| namespace == lookup.network_namespace)
}

impl Names {
    pub fn new() -> Self {
        Self {
            asked: Recent::new(QUESTION_LIMIT),
            answers: Recent::new(ADDRESS_LIMIT),
            latest: Recent::new(ADDRESS_LIMIT),
        }
    }

    /// None for a question to another server, which is a send to that server already.
    pub(super) fn ask(&mut self, lookup: &Lookup, naming: &Naming) -> Option<Classified> {
        let name: Arc<str> =
            is_with_resolver(lookup, naming).then(|| lookup.name.as_str().into())?;
        self.asked.insert(name.clone(), ());
        // The C library tries a name with each search domain in turn.
        let stems = naming
            .search_domains
            .iter()
            .filter_map(|domain| name.strip_suffix(domain)?.strip_suffix('.'));
        let portable = stems.min_by_key(|stem| stem.len()).unwrap_or(&name).into();
        let resource = Resource {
            portable,
            kind: Some(HOST_NAME.into()),
            host: Some(name.clone()),
            ..Resource::named(Class::Public, name)
        };
        Some(Classified::new(Capability::Send, Operation::Lookup, resource))
    }

    pub fn hear(
        &mut self,
        process: &Process,
        lookup: &Lookup,
        addresses: &[IpAddr],
        naming: &Naming,
    ) {
        if is_with_resolver(lookup, naming) && self.asked.contains(lookup.name.as_str()) {
            let program = process.image.program.identity.clone();
            let heard = Heard { name: lookup.name.as_str().into(), program };
            for address in addresses.iter().filter(|address| takes_a_name(**address)) {
                self.answers.insert((process.actor.pid, *address), heard.clone());
                self.latest.insert(*address, heard.clone());
            }
        }
    }

    /// The name, and whether it is another program's word.
    pub fn of(
        &self,
        address: IpAddr,
        process: &Process,
        naming: &Naming,
    ) -> Option<(Arc<str>, bool)> {
        let is_own = |heard: &&Heard| heard.program == process.image.program.identity;
        // A process keeps its id when it runs another program.
        let own = self.answers.get(&(process.actor.pid, address)).filter(is_own);
        let listed = || naming.hosts.get(&address).map(|name| name.as_str().into());
        let (name, is_hearsay) = match own.map(|heard| heard.name.clone()).or_else(listed) {
            Some(name) => (name, false),
            None => self.latest.get(&address).map(|heard| (heard.name.clone(), !is_own(&heard)))?,
        };
        // It would be learned as that other address.
        let poses = name.starts_with('[') || name.parse::<IpAddr>().is_ok();
        (!poses).then_some((name, is_hearsay))
    }
}
