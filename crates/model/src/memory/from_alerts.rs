//! The entries that an alert, or a decision on one, gives. Their ids follow from the alert's, so
//! that a revision or a second delivery adds none.

use super::{Entry, Kind, LIST_LIMIT};
use crate::{
    capability::{Capability, Class, PROXY, RESOLVER},
    json::{self, name_of},
    mentions,
    records::AlertRecord,
    techniques,
    text::shorten,
    time::Time,
    verdict::Severity,
};

const SOURCE_PREFIX: &str = "alert:";
const WIDTH: usize = 1000;
const DESTINATION_LIMIT: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ruling {
    Accepted,
    Dismissed,
}

pub fn source_of(alert: &str) -> String {
    format!("{SOURCE_PREFIX}{alert}")
}

fn id_of(kind: Kind, parts: &[&str]) -> String {
    blake3::hash(&json::to_bytes(&(kind, parts))).to_hex()[..16].into()
}

/// The id that a decision on this entry's source has or would have.
pub fn decision_id(source: &str) -> String {
    id_of(Kind::Decision, &[source])
}

/// Each as its address and any name. A proxy or a resolver is only on the way to one.
fn destinations(alert: &AlertRecord, with_routine: bool) -> Vec<Vec<String>> {
    let sends = alert.evidence.iter().filter(|action| {
        action.capability == Capability::Send
            && (with_routine || !action.routine)
            && action.resource_class != Class::CloudMetadata
            && !matches!(action.resource_kind.as_deref(), Some(PROXY | RESOLVER))
    });
    let named = sends
        .filter_map(|action| action.names.as_ref())
        .map(|names| (&names.resource, &names.host_name));
    // An alert that was abridged has names in its crossings alone.
    let is_abridged = alert.evidence.iter().all(|action| action.names.is_none());
    let has_routine = alert.evidence.iter().any(|action| action.routine);
    let crossed = alert.crossings.iter().filter(|crossing| {
        is_abridged
            && (with_routine || !has_routine)
            && mentions::host(&crossing.destination).is_some()
    });
    let spell = |(place, name): (&std::sync::Arc<str>, &Option<_>)| {
        [place]
            .into_iter()
            .chain(name.iter().filter(|name| *name != place))
            .map(|name| shorten(name, WIDTH))
            .collect()
    };
    let mut all: Vec<Vec<String>> = named
        .chain(crossed.map(|crossing| (&crossing.destination, &crossing.host_name)))
        .map(spell)
        .collect();
    all.sort();
    all.dedup();
    all.truncate(DESTINATION_LIMIT);
    all
}

/// What it is about: the secrets, the destinations and whatever else was touched.
pub fn targets(alert: &AlertRecord) -> Vec<String> {
    let touched = alert.evidence.iter().filter_map(|action| Some(&action.names.as_ref()?.resource));
    let files = alert
        .crossings
        .iter()
        .map(|crossing| &crossing.secret)
        .chain(touched)
        .map(|file| shorten(file, WIDTH));
    let mut all = Vec::new();
    for target in destinations(alert, true).into_iter().flatten().chain(files) {
        if all.len() < LIST_LIMIT && !all.contains(&target) {
            all.push(target);
        }
    }
    all
}

fn about(alert: &AlertRecord, kind: Kind, id: String, content: &str) -> Entry {
    let envelope = &alert.envelope;
    let hosts = [&*envelope.host].into_iter().chain(alert.hosts.iter().map(String::as_str));
    Entry {
        id,
        source: source_of(&alert.id),
        severity: Some(alert.severity),
        techniques: alert
            .techniques
            .iter()
            .filter_map(|id| mentions::technique(id))
            .take(LIST_LIMIT)
            .collect(),
        tags: hosts.map(|host| format!("host:{}", shorten(host, WIDTH))).take(LIST_LIMIT).collect(),
        created: envelope.time.clone(),
        updated: envelope.time.clone(),
        automatic: true,
        ..Entry::new(kind, &*envelope.agent, shorten(content, 4 * WIDTH))
    }
}

pub fn finding(alert: &AlertRecord) -> Entry {
    let signals = alert.signals.iter().take(LIST_LIMIT).map(|signal| shorten(&signal.name, WIDTH));
    Entry {
        targets: targets(alert),
        keywords: signals.collect(),
        ..about(alert, Kind::Finding, id_of(Kind::Finding, &[&alert.id]), &alert.summary)
    }
}

/// That many hosts have reached a place is no proof against it. Nor is an alert proof against the
/// agent's model or usual hosts, or where it is not known that the secret left.
pub fn indicators(alert: &AlertRecord) -> impl Iterator<Item = Entry> {
    let ioc = |targets: Vec<String>| {
        let content =
            format!("{} was a destination in an alert: {}", targets.join(" or "), alert.summary);
        let id = id_of(Kind::Ioc, &[&alert.id, &targets.join(" ")]);
        Entry { targets, ..about(alert, Kind::Ioc, id, &content) }
    };
    let is_certain =
        alert.crossings.is_empty() || alert.crossings.iter().any(|crossing| !crossing.inferred);
    destinations(alert, false)
        .into_iter()
        .filter(move |_| alert.severity > Severity::Low && alert.hosts.len() < 2 && is_certain)
        .map(ioc)
}

/// One for each agent and technique.
pub fn habit(alert: &AlertRecord, technique: &str) -> Entry {
    let agent = &alert.envelope.agent;
    let content = format!("{agent} has used {}", techniques::describe(technique));
    Entry {
        techniques: vec![technique.into()],
        ..about(alert, Kind::Ttp, id_of(Kind::Ttp, &[agent, technique]), &content)
    }
}

pub fn decision(alert: &AlertRecord, ruling: Ruling, reason: Option<&str>, now: Time) -> Entry {
    let word = if ruling == Ruling::Accepted { "accepted" } else { "dismissed" };
    let reason = reason.map(|reason| format!(" ({})", shorten(reason, WIDTH))).unwrap_or_default();
    let content = format!("{word}{reason}: {}", alert.summary);
    let mut entry = about(alert, Kind::Decision, decision_id(&source_of(&alert.id)), &content);
    (entry.targets, entry.keywords) = (targets(alert), vec![word.into(), name_of(alert.severity)]);
    Entry { created: now.to_string(), updated: now.to_string(), automatic: false, ..entry }
}
