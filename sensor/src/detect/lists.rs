//! The operator's allow and deny lists.

use std::sync::Arc;

use super::{Floor, facts::Fact};
use crate::{
    action::{Action, Capability, Resource, is_host_name},
    config::{Config, Day, ListRule, Patterns},
    event::Operation,
};

/// The rules that are about one agent and user.
pub struct Lists {
    allow: Vec<ListRule>,
    deny: Vec<ListRule>,
}

fn admits(patterns: &Patterns, text: &str) -> bool {
    patterns.is_empty() || patterns.matches(text)
}

fn has_resource(rule: &ListRule, action: &Action) -> bool {
    let resource = &action.resource;
    let address = resource.address.map(|address| address.ip());
    let in_network = |text: &String| match (text.parse::<ipnet::IpNet>(), address) {
        (Ok(network), Some(address)) => network.contains(&address),
        _ => address.is_some() && text.parse().ok() == address,
    };
    let is_named = |text: &String| **text == *resource.name || in_network(text);
    rule.resource.is_empty()
        || (action.operation != Operation::Lookup
            && (resource.portable.satisfies(|it| rule.resource.matches(it))
                || rule.resource.matches(&resource.name)
                || rule.resource.texts().iter().any(is_named)))
}

fn has_host_name(rule: &ListRule, resource: &Resource) -> bool {
    let mut names = resource.host.iter().cloned().chain(resource.named_address());
    let is_asked =
        || resource.address.is_none() && rule.host_name.matches(&resource.portable.text());
    rule.host_name.is_empty()
        || (resource.host.is_some() && (names.any(|it| rule.host_name.matches(&it)) || is_asked()))
}

fn matches(rule: &ListRule, action: &Action) -> bool {
    let program = &action.image.program;
    rule.expires.is_none_or(|day| !day.has_come(action.time))
        && rule.capability.is_none_or(|capability| capability == action.capability)
        && (admits(&rule.program, &program.identity)
            || rule.program.matches(program.script.as_ref().unwrap_or(&program.exe)))
        && has_resource(rule, action)
        && has_host_name(rule, &action.resource)
}

/// A name that is hearsay can deny, and cannot allow.
fn excuses(rule: &ListRule, action: &Action) -> bool {
    matches(rule, action) && (rule.host_name.is_empty() || !action.resource.is_hearsay)
}

fn is_plain(rule: &ListRule) -> bool {
    rule.secret.is_empty() && rule.floor.is_none()
}

impl Lists {
    pub fn new(config: &Config, agent: &str, user: &str) -> Self {
        let applying = |rules: &[ListRule]| {
            rules
                .iter()
                .filter(|rule| admits(&rule.agent, agent) && admits(&rule.user, user))
                .cloned()
                .collect()
        };
        Self { allow: applying(&config.allow), deny: applying(&config.deny) }
    }

    pub fn allows(&self, action: &Action) -> bool {
        self.allow.iter().any(|rule| is_plain(rule) && excuses(rule, action))
    }

    pub fn denies(&self, action: &Action) -> Option<&ListRule> {
        self.deny.iter().find(|rule| is_plain(rule) && matches(rule, action))
    }

    pub fn denies_any(&self) -> bool {
        self.deny.iter().any(is_plain)
    }

    pub fn allows_flow(&self, secret: &str, send: &Action) -> bool {
        self.allow.iter().any(|rule| rule.secret.matches(secret) && excuses(rule, send))
    }

    pub fn denies_flow(&self, secret: &str, send: &Action) -> Option<&ListRule> {
        self.deny.iter().find(|rule| rule.secret.matches(secret) && matches(rule, send))
    }

    /// Whether some allowed flow starts with this program opening this secret.
    pub fn expects_read(&self, program: &str, secret: &str, now: crate::time::Time) -> bool {
        self.allow.iter().any(|rule| {
            let reader = if rule.reader.is_empty() { &rule.program } else { &rule.reader };
            rule.secret.matches(secret)
                && admits(reader, program)
                && rule.expires.is_none_or(|day| !day.has_come(now))
        })
    }

    pub fn excepts(&self, floor: Floor, action: &Action) -> bool {
        self.allow.iter().any(|rule| rule.floor == Some(floor) && excuses(rule, action))
    }
}

/// The narrowest allow rules that have the effect of accepting these facts.
pub fn rules_for(facts: &[Fact], agent: &str, reason: &str, expires: Day) -> Vec<ListRule> {
    let base = ListRule {
        agent: Patterns::exactly(agent),
        reason: Some(reason.into()),
        expires: Some(expires),
        ..ListRule::default()
    };
    let about = |program: &str, resource: &str| ListRule {
        program: Patterns::exactly(program),
        resource: Patterns::exactly(resource),
        ..base.clone()
    };
    let leaves = |resource: &Arc<str>| {
        facts.iter().any(|fact| matches!(fact, Fact::Flow { secret, .. } if secret == resource))
    };
    let reader_of = |secret: &Arc<str>| {
        facts.iter().find_map(|fact| match fact {
            Fact::Resource { program, capability: Capability::Auth, resource }
                if resource == secret =>
            {
                Some(Patterns::exactly(program))
            }
            _ => None,
        })
    };
    let rules = facts.iter().filter_map(|fact| match fact {
        Fact::Flow { secret, program, destination } => {
            let mut rule = ListRule {
                secret: Patterns::exactly(secret),
                reader: reader_of(secret).unwrap_or_default(),
                ..about(program, destination)
            };
            if is_host_name(destination) {
                std::mem::swap(&mut rule.resource, &mut rule.host_name);
            }
            Some(rule)
        }
        Fact::Floor { floor, program, resource } => {
            Some(ListRule { floor: Some(*floor), ..about(program, resource) })
        }
        // Allowing the read by itself would let the secret go anywhere.
        Fact::Resource { resource, .. } if leaves(resource) => None,
        Fact::Resource { program, capability: Capability::Auth, resource } => {
            Some(ListRule { secret: Patterns::exactly(resource), ..about(program, NOWHERE) })
        }
        Fact::Resource { program, capability, resource } => {
            Some(ListRule { capability: Some(*capability), ..about(program, resource) })
        }
        Fact::Program { .. }
        | Fact::Destination { .. }
        | Fact::Neighbourhood { .. }
        | Fact::OwnService { .. }
        | Fact::Hashed { .. } => None,
    });
    rules.collect()
}

/// As the destination of a secret, this lets a program open it and send it to no place.
const NOWHERE: &str = "nowhere";
