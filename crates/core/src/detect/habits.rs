//! What an agent usually does in the place of something that has raised an alert.

use std::{cmp::Reverse, collections::BTreeSet};

use sensor_model::{
    baseline::{Baseline, Fact},
    text::{counted, shorten},
};

const SHOWN: usize = 3;
const NAME_WIDTH: usize = 80;

/// How close a known fact is to a new one. None where they have nothing in common.
fn closeness(known: &Fact, new: &Fact) -> Option<u8> {
    use Fact::{Floor, Flow, Resource};
    let (program, subject, capability) = match new {
        Flow { program, secret, .. } => (program, secret, None),
        Resource { program, resource, capability } => (program, resource, Some(capability)),
        Floor { program, resource, .. } => (program, resource, None),
        _ => return None,
    };
    match known {
        Flow { secret, .. } if secret == subject => Some(4),
        Resource { resource, .. } if resource == subject => Some(3),
        Flow { program: known, .. } if known == program => Some(2),
        Flow { .. } => matches!(new, Flow { .. }).then_some(1),
        Resource { program: known, capability: used, .. } if known == program => {
            (capability == Some(used)).then_some(1)
        }
        Resource { capability: used, .. } => (capability == Some(used)).then_some(0),
        _ => None,
    }
}

/// A few lines, the closest habit first. There are none for a baseline that has learned nothing.
pub fn habits<'a>(baseline: &Baseline, new: impl Iterator<Item = &'a Fact> + Clone) -> Vec<String> {
    let facts = &baseline.fingerprint.facts;
    let mut close: Vec<_> = facts
        .iter()
        .filter(|(known, _)| {
            new.clone().all(|fact| fact != *known || !matches!(fact, Fact::Flow { .. }))
        })
        .filter_map(|(known, usage)| {
            let closeness = new.clone().filter_map(|fact| closeness(known, fact)).max()?;
            Some((Reverse((closeness, usage.count)), known))
        })
        .collect();
    // That it opens other secrets says little of where this one goes.
    let is_flow = new.clone().any(|fact| matches!(fact, Fact::Flow { .. }));
    close.retain(|(Reverse((closeness, _)), _)| *closeness > 0 || !is_flow);
    close.sort_unstable();
    // A flow is learned by address and by name, and is told once.
    let mut told = BTreeSet::new();
    close.retain(|(rank, known)| match known {
        Fact::Flow { secret, program, .. } => told.insert((secret, program, *rank)),
        _ => true,
    });
    let line = |(Reverse((_, count)), known): &(Reverse<(u8, u64)>, &Fact)| {
        format!("{}, in {}", shorten(&known.to_string(), 3 * NAME_WIDTH), counted(*count, "turn"))
    };
    let mut lines: Vec<String> = close.iter().take(SHOWN).map(line).collect();
    if is_flow {
        lines.extend(destinations(baseline));
    }
    let turns = baseline.fingerprint.turns;
    if lines.is_empty() && turns > 0 && new.count() > 0 && !facts.has_hashed() {
        lines.push(format!("nothing like it in {}", counted(turns, "learned turn")));
    }
    lines
}

/// Where it sends, by name where it knows any.
fn destinations(baseline: &Baseline) -> Option<String> {
    let known = baseline.fingerprint.facts.iter().filter_map(|(fact, usage)| match fact {
        Fact::Destination { destination } if destination.contains(':') => {
            Some((usage.count, destination))
        }
        _ => None,
    });
    let (mut named, mut bare): (Vec<_>, Vec<_>) =
        known.partition(|habit| sensor_model::capability::is_host_name(habit.1));
    let known = if named.is_empty() { &mut bare } else { &mut named };
    known.sort_by_key(|habit| Reverse(habit.0));
    let names: Vec<String> =
        known.iter().take(SHOWN).map(|habit| shorten(habit.1, NAME_WIDTH)).collect();
    let more = known.len() - names.len();
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    (!names.is_empty()).then(|| format!("it reaches {}{more}", names.join(", ")))
}
