//! What an agent normally does, and how a session adds to that.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    Accepted, DEPTHS, Fact, Facts, Matrices, Matrix, Usage,
    statistics::{Moments, blend, median},
};
use crate::{capability::Capability, config::Learning, time::Time};

const CAPABILITIES: usize = Capability::COUNT;
/// The learning rate is the share that this many turns get.
const TURNS_PER_RATE: f64 = 100.0;
/// The share of novel turns is taken over about this many.
const NOVELTY_TURNS: f64 = 50.0;

/// The shape of an agent's work. In a fingerprint the matrices and the mix each sum to 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub flow: [[f64; CAPABILITIES]; CAPABILITIES],
    pub resource_flows: [[f64; CAPABILITIES]; CAPABILITIES],
    pub depth_profile: [[f64; DEPTHS]; CAPABILITIES],
    pub mix: [f64; CAPABILITIES],
    /// For each transition, the logarithm of its pause in microseconds.
    pub timing: [[Moments; CAPABILITIES]; CAPABILITIES],
    /// For each capability, the logarithm of its actions in the turns that use it.
    pub rates: [Moments; CAPABILITIES],
}

impl Shape {
    pub fn matrices(&self) -> Matrices {
        Matrices {
            flow: Matrix::of_shares(&self.flow),
            resource_flows: Matrix::of_shares(&self.resource_flows),
            depth_profile: Matrix::of_shares(&self.depth_profile),
        }
    }

    /// Cell by cell, so that no minority moves it beyond the others' values.
    pub fn median_of<'a>(shapes: impl Iterator<Item = &'a Self>) -> Self {
        let (mut all, mut middle): (Vec<Self>, _) = (shapes.cloned().collect(), Self::default());
        let moments: Vec<Vec<Moments>> =
            all.iter_mut().map(|shape| shape.moments().map(|cell| *cell).collect()).collect();
        for (cell, merged) in middle.moments().enumerate() {
            let each = || moments.iter().map(|cells| cells[cell]);
            *merged = Moments {
                count: median(each().map(|moments| moments.count)),
                mean: median(each().map(|moments| moments.mean)),
                variance: median(each().map(|moments| moments.variance)),
            };
        }
        let shares: Vec<_> = all.iter_mut().map(Self::distributions).collect();
        for (index, merged) in middle.distributions().into_iter().enumerate() {
            merged.iter_mut().enumerate().for_each(|(cell, share)| {
                *share = median(shares.iter().map(|distributions| distributions[index][cell]));
            });
            let total: f64 = merged.iter().sum();
            merged.iter_mut().filter(|_| total > 0.0).for_each(|share| *share /= total);
        }
        middle
    }

    fn distributions(&mut self) -> [&mut [f64]; 4] {
        [
            self.flow.as_flattened_mut(),
            self.resource_flows.as_flattened_mut(),
            self.depth_profile.as_flattened_mut(),
            &mut self.mix,
        ]
    }

    fn moments(&mut self) -> impl Iterator<Item = &mut Moments> {
        self.timing.as_flattened_mut().iter_mut().chain(&mut self.rates)
    }
}

/// Its JSON form is stored and exported: a new field needs a default, and no name may change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub turns: u64,
    /// Turns, where trusted ones count for more.
    pub evidence: u64,
    /// The share of recent turns that brought a new program or destination.
    pub novelty: f64,
    pub mature: bool,
    /// The average risk of a turn since maturity.
    pub usual_risk: f64,
    pub updated: Time,
    pub shape: Shape,
    pub facts: Facts,
}

/// What a turn has to teach.
pub struct ClosedTurn {
    pub matrices: Matrices,
    pub mix: [u32; CAPABILITIES],
    /// For each transition that occurred, by its cell in the flow matrix, the logarithm of its pause.
    pub timing: Vec<(usize, Moments)>,
    pub facts: BTreeSet<Fact>,
    pub risk: f64,
}

/// The turns that a session has to teach. It is a difference, so that sessions which run at the
/// same time all add theirs.
#[derive(Clone, Debug, Default)]
pub struct BaselineUpdate {
    turns: u64,
    trusted_turns: u64,
    novel_turns: u64,
    risk: f64,
    time: Time,
    shape: Shape,
    facts: Facts,
}

impl BaselineUpdate {
    pub fn is_empty(&self) -> bool {
        self.turns == 0 && self.facts.iter().next().is_none()
    }

    pub fn usage(&self, fact: &Fact) -> Option<&Usage> {
        self.facts.get(fact)
    }

    /// Housekeeping teaches what the agent does, and is no evidence towards maturity.
    pub fn add(
        &mut self,
        turn: ClosedTurn,
        is_call: bool,
        fingerprint: &Fingerprint,
        trusted_run: bool,
        time: Time,
    ) {
        let is_new =
            |fact: &Fact| fingerprint.facts.get(fact).is_none() && self.facts.get(fact).is_none();
        if is_call {
            self.novel_turns += u64::from(!trusted_run && turn.facts.iter().any(is_new));
            self.turns += 1;
            self.trusted_turns += u64::from(trusted_run);
            self.risk += if fingerprint.mature { turn.risk } else { 0.0 };
        }
        self.time = time;

        let [flow, resource_flows, depth_profile, mix] = self.shape.distributions();
        add(flow, turn.matrices.flow.cells());
        add(resource_flows, turn.matrices.resource_flows.cells());
        add(depth_profile, turn.matrices.depth_profile.cells());
        add(mix, turn.mix.into_iter().map(f64::from));
        for (cell, pauses) in turn.timing {
            self.shape.timing.as_flattened_mut()[cell].merge(pauses, 0.0);
        }
        for (rate, count) in
            self.shape.rates.iter_mut().zip(turn.mix).filter(|(_, count)| *count > 0)
        {
            rate.add(f64::from(count).ln());
        }
        let usage = Usage { count: 1, last: time, trusted: trusted_run || !fingerprint.mature };
        turn.facts.into_iter().for_each(|fact| self.facts.note(fact, usage));
    }
}

fn add(sums: &mut [f64], counts: impl Iterator<Item = f64>) {
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}

impl Fingerprint {
    pub fn absorb(&mut self, lesson: &BaselineUpdate, settings: &Learning) {
        lesson.facts.iter().for_each(|(fact, usage)| self.facts.note(fact.clone(), *usage));
        self.updated = self.updated.max(lesson.time);
        if lesson.turns == 0 {
            return;
        }
        let turns = lesson.turns as f64;
        self.turns = self.turns.saturating_add(lesson.turns);
        // A plain average at first, and a moving one once there is enough to average.
        let plain = turns / self.turns as f64;
        let moving = 1.0 - (1.0 - *settings.rate).powf(turns / TURNS_PER_RATE);
        let mut taught = lesson.shape.clone();
        for (averages, counts) in self.shape.distributions().into_iter().zip(taught.distributions())
        {
            let (total, is_first): (f64, bool) =
                (counts.iter().sum(), averages.iter().all(|average| *average == 0.0));
            let rate = if is_first { 1.0 } else { plain.max(moving) };
            for (average, count) in averages.iter_mut().zip(counts).filter(|_| total > 0.0) {
                blend(average, *count / total, rate);
            }
        }
        self.shape
            .moments()
            .zip(taught.moments())
            .for_each(|(known, new)| known.merge(*new, moving));
        blend(&mut self.usual_risk, lesson.risk / turns, plain.max(moving));
        let recent = 1.0 - (1.0 - 1.0 / NOVELTY_TURNS).powf(turns);
        blend(&mut self.novelty, lesson.novel_turns as f64 / turns, plain.max(recent));

        let extra = lesson.trusted_turns * u64::from(*settings.trusted_turn_weight - 1);
        self.evidence = self.evidence.saturating_add(lesson.turns + extra);
        let has_settled = self.evidence >= (*settings.mature_turns).into()
            && self.novelty <= *settings.mature_novelty;
        // An agent that never stops being novel must not stay unjudged for that.
        self.mature |= has_settled || self.evidence >= (*settings.surely_mature_turns).into();
    }

    /// The same with other facts: the trusted and the most used of them.
    pub fn with_facts(&self, facts: impl Iterator<Item = (Fact, Usage)>, limit: usize) -> Self {
        let mut ranked: Vec<_> = facts.collect();
        ranked.sort_by_key(|(_, usage)| std::cmp::Reverse((usage.trusted, usage.count)));
        let mut facts = Facts::default();
        ranked.into_iter().take(limit).for_each(|(fact, usage)| facts.note(fact, usage));
        Self { facts, shape: self.shape.clone(), ..*self }
    }

    /// Whether a baseline that an operator has given should take this one's place.
    pub fn yields_to(&self, given: &Self) -> bool {
        !self.mature && (given.mature || given.evidence > self.evidence)
    }

    /// Whether every number is one that learning could have produced.
    pub fn is_sound(&self) -> bool {
        let is_share = |value: &f64| (0.0..=1.0 + 1e-9).contains(value);
        let mut shape = self.shape.clone();
        shape.distributions().iter().all(|shares| shares.iter().all(is_share))
            && shape
                .moments()
                .all(|moments| moments.mean.abs() < 1e6 && (0.0..1e6).contains(&moments.variance))
            && [self.novelty, self.usual_risk].iter().all(is_share)
    }
}

/// All that the sensor knows of one agent.
#[derive(Clone, Debug, Default)]
pub struct Baseline {
    pub fingerprint: Fingerprint,
    pub accepted: Accepted,
    /// That of resource hashes, by which the fleet's facts are recognised.
    pub key: Option<[u8; 32]>,
}

impl Baseline {
    /// No fleet excepts from a floor.
    fn usage_in_fleet(&self, fact: &Fact) -> Option<&Usage> {
        let facts = &self.fingerprint.facts;
        let key = self.key.filter(|_| facts.has_hashed() && !matches!(fact, Fact::Floor { .. }))?;
        facts.get(&fact.hashed(&key))
    }

    pub fn knows(&self, fact: &Fact) -> bool {
        self.fingerprint.facts.get(fact).or_else(|| self.usage_in_fleet(fact)).is_some()
            || self.accepted.contains(fact)
    }

    /// All of which `trusts` holds.
    pub fn trusted(&self) -> impl Iterator<Item = &Fact> {
        let learned = self.fingerprint.facts.iter().filter(|learned| learned.1.trusted);
        learned.map(|learned| learned.0).chain(&self.accepted)
    }

    /// Whether the agent cannot have taught this itself since it matured.
    pub fn trusts(&self, fact: &Fact) -> bool {
        self.fingerprint.facts.get(fact).is_some_and(|usage| usage.trusted)
            || self.usage_in_fleet(fact).is_some_and(|usage| usage.trusted)
            || self.accepted.contains(fact)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_age_nor_restless_work_makes_a_baseline_mature() {
        let (mut fingerprint, settings) = (Fingerprint::default(), Learning::default());
        let mut learn = |turns, novel_turns, time| {
            let lesson = BaselineUpdate {
                turns,
                novel_turns,
                time: Time(time),
                ..BaselineUpdate::default()
            };
            fingerprint.absorb(&lesson, &settings);
            fingerprint.mature
        };
        assert!(!learn(5, 5, 0) && !learn(5, 0, i64::MAX / 2));
        assert!(!learn(200, 200, i64::MAX / 2));
        assert!(learn(200, 0, i64::MAX / 2));
    }
}
