//! The same new destination, or the same new sequence, on many hosts at once.

use std::collections::BTreeSet;

use super::{
    findings::{Finding, Pattern},
    steps::{Deed, Report, Step, id_of},
};
use crate::{
    action::Capability,
    config::FleetSettings,
    export::Maturity,
    store::{Graph, Problem, Sighting},
};

/// A scan must not fill the table with one snapshot.
const SUBJECT_LIMIT: usize = 256;
const STEPS_SHOWN: usize = 4;

pub fn is_sensitive(step: &Step) -> bool {
    use Capability::{Auth, Control, Persist, Privilege, System};
    matches!(step.capability, Auth | Persist | Privilege | Control | System)
}

/// A command's sorts of sensitive step, and whether it sends. Paths differ between hosts, and the
/// order of a pipeline's steps between runs, so neither is part of it.
fn sequence<'a>(steps: &[&'a Step]) -> Option<(String, Vec<&'a Step>)> {
    let mut sorts = BTreeSet::new();
    let is_new_sort = |it: &&Step| {
        sorts.insert((it.capability.name(), it.resource_kind.clone().filter(|_| !it.sends())))
    };
    let notable = steps
        .iter()
        .copied()
        .filter(|it| (it.novel && is_sensitive(it)) || (it.sends() && it.depth > 0));
    let telling: Vec<&Step> = notable.filter(is_new_sort).collect();
    let words: Vec<String> = sorts
        .into_iter()
        .map(|(capability, kind)| format!("{capability} {}", kind.unwrap_or_default()))
        .collect();
    telling.iter().any(|it| is_sensitive(it)).then(|| (words.join(","), telling))
}

pub fn examine(
    graph: &Graph,
    report: &Report,
    settings: &FleetSettings,
) -> Result<Vec<Finding>, Problem> {
    let (party, is_mature) = (report.party(), report.baseline == Some(Maturity::Mature));
    let connects = report.actions.iter().filter(|it| it.is_shared() && it.operation != "lookup");
    // The agent's own sends go to its model, at addresses that change for all hosts together.
    let destinations = connects.map(|it| {
        (Pattern::NewDestination, it.resource_hash.clone(), it.novel && it.depth > 0, vec![it])
    });
    let sequences = report.turns().into_values().filter_map(|it| sequence(&it));
    let sequences = sequences.map(|(matter, steps)| (Pattern::NewSequence, matter, true, steps));
    let mut findings = Vec::new();
    for (pattern, matter, is_news, steps) in sequences.chain(destinations).take(SUBJECT_LIMIT) {
        let (subject, time) = (id_of(&matter), steps.first().map_or(report.time, |it| it.time));
        let deeds = steps
            .into_iter()
            .take(STEPS_SHOWN)
            .map(|it| Deed { party: party.clone(), step: it.clone() });
        let news = is_news.then(|| Sighting { is_mature, deeds: deeds.collect() });
        if !graph.sight(subject, &report.host, time, news.as_ref())? || !is_news {
            continue;
        }
        if time.since(graph.first_sighted(subject)?) > settings.new_for {
            continue;
        }
        let times = graph
            .sighting_times(subject, (time.minus(settings.window), time.plus(settings.window)))?;
        let within = |start: &_| {
            times.iter().filter(|it| **it >= *start && it.since(*start) <= settings.window).count()
        };
        let starts = times.iter().filter(|it| **it <= time).map(|start| (within(start), *start));
        let Some((hosts, start)) = starts.max_by_key(|it| it.0) else { continue };
        // Each doubling is a revision.
        let Some(revision) =
            (hosts / *settings.many_hosts as usize).checked_ilog2().map(|it| it + 1)
        else {
            continue;
        };
        let mut finding = Finding { pattern, matter, revision, is_firm: false, deeds: Vec::new() };
        if graph.revision_of(&finding.id())? < revision {
            let sightings = graph.sightings(subject, (start, start.plus(settings.window)))?;
            let mature = sightings.iter().filter(|it| it.is_mature).count();
            finding.deeds = sightings.into_iter().flat_map(|it| it.deeds).collect();
            findings.push(Finding { is_firm: mature >= *settings.many_hosts as usize, ..finding });
        }
    }
    Ok(findings)
}
