//! Session Risk Memory: how the risks of single turns add up over a session.

use std::sync::Arc;

use sensor_model::{
    action::Action, baseline::statistics::blend, config::SrmSettings, time::Time, verdict::Risk,
};
use serde::{Deserialize, Serialize};

use super::turn::Vector;

const NOVELTY_LIMIT: usize = 64;
/// After this many half-lives a novelty no longer counts, and is new again if it recurs.
const HALF_LIVES_KEPT: f64 = 4.0;

/// A strongly sensitive thing that this agent had not done before.
#[derive(Clone, Serialize, Deserialize)]
pub struct StrongNovelty {
    /// Novelties with the same subject are one.
    pub subject: Arc<str>,
    pub action: Action,
    pub risk: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RiskMemory {
    #[serde(skip)]
    pub settings: SrmSettings,
    turns: u32,
    centroid: Option<Vec<f64>>,
    average: f64,
    /// The risk at which the session began.
    baseline: f64,
    /// The fingerprint's usual risk. It caps `baseline`, so that a bad start excuses nothing.
    pub usual_risk: f64,
    trajectory: f64,
    /// These fade by the clock, so that harmless turns between them erase nothing.
    novelties: Vec<StrongNovelty>,
}

impl RiskMemory {
    pub fn new(settings: SrmSettings, usual_risk: f64) -> Self {
        Self {
            settings,
            turns: 0,
            centroid: None,
            average: 0.0,
            baseline: 0.0,
            usual_risk,
            trajectory: 0.0,
            novelties: Vec::new(),
        }
    }

    /// The average, the baseline and the trajectory after a turn of this risk.
    fn after(&self, risk: f64) -> (f64, f64, f64) {
        let (mut average, mut baseline, mut trajectory) =
            (self.average, self.baseline, self.trajectory);
        blend(&mut average, risk, *self.settings.average_rate);
        if self.turns < *self.settings.baseline_turns {
            blend(&mut baseline, risk, *self.settings.baseline_rate);
        }
        blend(
            &mut trajectory,
            (risk - baseline.min(self.usual_risk)).max(0.0),
            *self.settings.trajectory_rate,
        );
        (average, baseline, trajectory)
    }

    /// Where the session would stand if the turn ended with this risk.
    pub fn assess(&self, risk: f64, now: Time) -> Risk {
        let (average, baseline, trajectory) = self.after(risk);
        let share = *self.settings.action_share;
        let excess = |novelty: &StrongNovelty| {
            (novelty.risk - baseline.min(self.usual_risk)).max(0.0)
                * 0.5f64.powf(self.half_lives(novelty, now))
        };
        let slow = *self.settings.trajectory_rate * self.novelties.iter().map(excess).sum::<f64>();
        Risk {
            action: risk,
            combined: share * risk + (1.0 - share) * average,
            trajectory: trajectory.max(slow).min(1.0),
        }
    }

    pub fn close_turn(&mut self, risk: f64, vector: &Vector) {
        (self.average, self.baseline, self.trajectory) = self.after(risk);
        self.turns = self.turns.saturating_add(1);
        let centroid = self.centroid.get_or_insert_with(|| vector.to_vec());
        centroid
            .iter_mut()
            .zip(vector)
            .for_each(|(centre, value)| blend(centre, *value, *self.settings.centroid_rate));
    }

    /// How far a turn lies from the session's centre. It is scaled down until that has settled.
    pub fn drift(&self, vector: &Vector) -> f64 {
        let squares = self
            .centroid
            .iter()
            .flatten()
            .zip(vector)
            .map(|(centre, value)| (value - centre).powi(2));
        let settled = f64::from(self.turns) / f64::from(*self.settings.drift_warm_up_turns);
        squares.sum::<f64>().sqrt() * settled.min(1.0)
    }

    fn half_lives(&self, novelty: &StrongNovelty, now: Time) -> f64 {
        now.since(novelty.action.time).as_seconds() / self.settings.half_life.as_seconds()
    }

    pub fn novelties(&self, now: Time) -> impl Iterator<Item = &StrongNovelty> {
        self.novelties.iter().filter(move |novelty| self.half_lives(novelty, now) < HALF_LIVES_KEPT)
    }

    /// One that recurs counts once, from its last time.
    pub fn note_novelty(&mut self, novelty: StrongNovelty) {
        self.novelties.retain(|known| known.subject != novelty.subject);
        if self.novelties.len() == NOVELTY_LIMIT {
            self.novelties.remove(0);
        }
        self.novelties.push(novelty);
    }

    /// Takes away the risk of what an operator has accepted.
    pub fn forgive(&mut self, is_accepted: impl Fn(&Action) -> bool) {
        self.novelties.retain(|novelty| !is_accepted(&novelty.action));
        (self.average, self.trajectory) = (0.0, 0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::turn::VECTOR_LENGTH;

    fn play(usual_risk: f64, risks: &[f64]) -> Vec<(f64, f64)> {
        let mut memory = RiskMemory::new(SrmSettings::default(), usual_risk);
        let step = |risk: &f64| {
            let assessed = memory.assess(*risk, Time(0));
            memory.close_turn(*risk, &[0.0; VECTOR_LENGTH]);
            (assessed.combined, assessed.trajectory)
        };
        risks.iter().map(step).collect()
    }

    /// The values were worked out from the recurrences in `docs/detection.md`, in exact fractions.
    #[test]
    fn blend_and_trajectory_agree_with_exact_arithmetic() {
        let expected = [
            (0.076, 0.015),
            (0.0048, 0.01125),
            (0.07984, 0.0198375),
            (0.235872, 0.076278125),
            (0.3246976, 0.14360859375),
            (0.37775808, 0.2066064453125),
            (0.392206464, 0.253854833984375),
            (0.0617651712, 0.19039112548828124),
        ];
        for (found, expected) in
            play(1.0, &[0.1, 0.0, 0.1, 0.3, 0.4, 0.45, 0.45, 0.0]).into_iter().zip(expected)
        {
            assert!(
                (found.0 - expected.0).abs() < 1e-12 && (found.1 - expected.1).abs() < 1e-12,
                "{found:?}"
            );
        }
    }

    #[test]
    fn a_bad_start_does_not_raise_its_own_baseline() {
        let worst = |usual_risk| {
            play(usual_risk, &[0.4; 10]).iter().map(|outcome| outcome.1).fold(0.0, f64::max)
        };
        assert!(worst(1.0) < 0.1);
        assert!(worst(0.02) > 0.35);
    }

    #[test]
    fn drift_is_the_distance_from_a_centroid_that_starts_at_the_first_turn() {
        let axis = |index: usize| std::array::from_fn(|position| f64::from(position == index));
        let mut memory = RiskMemory::new(SrmSettings::default(), 0.0);
        memory.close_turn(0.0, &axis(0));
        assert!((memory.drift(&axis(1)) - 2f64.sqrt() / 5.0).abs() < 1e-12);
        (0..5).for_each(|_| memory.close_turn(0.0, &axis(1)));
        assert!((memory.drift(&axis(1)) - 0.59049 * 2f64.sqrt()).abs() < 1e-12);
    }
}
