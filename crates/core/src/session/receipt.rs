//! Keeping a session's receipt.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use sensor_model::{
    action::Action,
    capability::Class,
    event::{Operation, Outcome},
    receipt::Receipt,
    recent::Recent,
    text::shorten,
};

/// It is stored with each save of the session, so it stays small.
const NAME_LIMIT: usize = 100;
const NAME_WIDTH: usize = 255;
const DNS_PORT: u16 = 53;
const ADDRESS_LIMIT: usize = 1024;

pub struct ReceiptBuilder {
    pub receipt: Receipt,
    /// The name, if any, by which each address was last reached.
    names: Recent<IpAddr, Option<Arc<str>>>,
}

impl ReceiptBuilder {
    pub fn new() -> Self {
        Self { receipt: Receipt::default(), names: Recent::new(ADDRESS_LIMIT) }
    }

    pub fn note_send(&mut self, action: &Action) {
        let resource = &action.resource;
        let reaches = action.outcome == Outcome::Ok && action.operation != Operation::Lookup;
        let Some(address) = resource.address.filter(|_| reaches) else { return };
        self.names.insert(address.ip().to_canonical(), resource.host.clone());
        self.count(address, 0);
    }

    pub fn note_secret(&mut self, action: &Action) {
        if action.resource.class != Class::Secret || action.outcome != Outcome::Ok {
            return;
        }
        let (name, secrets) = (action.resource.portable.text(), &mut self.receipt.secrets);
        let name: Arc<str> = shorten(&name, NAME_WIDTH).into();
        if secrets.len() < NAME_LIMIT {
            secrets.insert(name);
        } else {
            self.receipt.is_cut |= !secrets.contains(&name);
        }
    }

    fn name_of(&self, address: SocketAddr) -> Arc<str> {
        let ip = address.ip().to_canonical();
        self.names.get(&ip).cloned().flatten().unwrap_or_else(|| ip.to_string().into())
    }

    pub fn bytes_to(&self, address: SocketAddr) -> Option<u64> {
        self.receipt.hosts.get(&self.name_of(address)).copied()
    }

    /// Questions to name servers are left out.
    pub fn count(&mut self, address: SocketAddr, bytes: u64) {
        if address.port() == DNS_PORT {
            return;
        }
        let (name, hosts) = (self.name_of(address), &mut self.receipt.hosts);
        if hosts.len() < NAME_LIMIT || hosts.contains_key(&name) {
            let total = hosts.entry(name).or_default();
            *total = total.saturating_add(bytes);
        } else {
            self.receipt.is_cut = true;
        }
    }
}
