//! Merging hosts' fingerprints by kind of agent, so that no one host decides anything.

use std::collections::BTreeMap;

use sensor_model::{
    baseline::{Fact, Fingerprint, Shape, Usage, statistics::median},
    config::Config,
    outbox::{FingerprintRecord, OutboxItem},
    time::Time,
};
use sensor_store::{Graph, Problem};

/// Posts the fleet's fingerprint of each kind of agent that has changed.
pub fn publish(graph: &Graph, config: &Config, own_name: &str, now: Time) -> Result<(), Problem> {
    for (agent, key_id) in graph.unmerged()? {
        let all: Vec<Fingerprint> = graph
            .take_fingerprints(&agent, &key_id)?
            .into_iter()
            .map(|record| record.fingerprint)
            .collect();
        if let Some(fingerprint) = merge(&all, *config.fleet.quorum as usize) {
            let record =
                FingerprintRecord::of_fleet(own_name, agent, key_id, all.len(), fingerprint, now);
            graph.post(
                &[OutboxItem::of_fingerprint(&record)],
                config.retention.outbox_mib.in_bytes(),
            )?;
        }
    }
    Ok(())
}

/// None with fewer hosts than the quorum. A fact needs the quorum. To be sensitive, or to excuse
/// anything as part of the routine, it also needs most of the hosts.
fn merge(all: &[Fingerprint], quorum: usize) -> Option<Fingerprint> {
    if all.len() < quorum {
        return None;
    }
    let mut votes: BTreeMap<&Fact, Vec<&Usage>> = BTreeMap::new();
    for (fact, usage) in all
        .iter()
        .flat_map(|fingerprint| fingerprint.facts.iter())
        .filter(|learned| matches!(learned.0, Fact::Hashed { .. }))
    {
        votes.entry(fact).or_default().push(usage);
    }
    let is_most = |count: usize| count >= quorum && 2 * count > all.len();
    let mut merged = Fingerprint {
        turns: median(all.iter().map(|fingerprint| fingerprint.turns)),
        evidence: median(all.iter().map(|fingerprint| fingerprint.evidence)),
        novelty: median(all.iter().map(|fingerprint| fingerprint.novelty)),
        mature: true,
        usual_risk: median(all.iter().map(|fingerprint| fingerprint.usual_risk)),
        updated: median(all.iter().map(|fingerprint| fingerprint.updated)),
        shape: Shape::median_of(all.iter().map(|fingerprint| &fingerprint.shape)),
        ..Fingerprint::default()
    };
    for (fact, usages) in votes {
        if if fact.is_ordinary() { usages.len() >= quorum } else { is_most(usages.len()) } {
            let (count, last) = (
                median(usages.iter().map(|usage| usage.count)),
                median(usages.iter().map(|usage| usage.last)),
            );
            merged.facts.note(
                fact.clone(),
                Usage {
                    count,
                    last,
                    trusted: is_most(usages.iter().filter(|usage| usage.trusted).count()),
                },
            );
        }
    }
    Some(merged)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fact(name: &str, sensitive: bool) -> Fact {
        Fact::Hashed { hash: name.into(), sensitive }
    }

    fn host(usual_risk: f64, facts: &[Fact]) -> Fingerprint {
        let mut fingerprint = Fingerprint { usual_risk, ..Fingerprint::default() };
        fingerprint.shape.mix[..2].copy_from_slice(&[1.0 - usual_risk, usual_risk]);
        facts.iter().for_each(|fact| {
            fingerprint
                .facts
                .note(fact.clone(), Usage { count: u64::MAX, last: Time(0), trusted: true });
        });
        fingerprint
    }

    #[test]
    fn a_minority_adds_no_sensitive_fact_and_moves_no_number() {
        let (push, theft, tool) = (fact("push", true), fact("theft", true), fact("tool", false));
        let (good, bad) =
            (host(0.0, std::slice::from_ref(&push)), host(1.0, &[theft, tool.clone()]));
        assert_eq!(merge(std::slice::from_ref(&bad), 2), None);
        assert_eq!(merge(&[good.clone(), bad.clone()], 2).unwrap().facts.iter().count(), 0);

        let merged = merge(&[bad.clone(), good.clone(), good.clone(), bad, good], 2).unwrap();
        let facts: Vec<_> =
            merged.facts.iter().map(|(fact, usage)| (fact, usage.trusted)).collect();
        assert_eq!(facts, [(&push, true), (&tool, false)]);
        assert_eq!((merged.usual_risk, &merged.shape.mix[..2]), (0.0, &[1.0, 0.0][..]));
    }
}
