//! Divergence and moving averages.

use serde::{Deserialize, Serialize};

/// The Jensen-Shannon divergence in base 2 of two sets of weights: 0 where they are in proportion,
/// 1 where they share nothing. It is 0 where either is empty, since that is evidence of nothing.
pub fn divergence(
    left: impl Iterator<Item = f64> + Clone,
    right: impl Iterator<Item = f64> + Clone,
) -> f64 {
    let (left_total, right_total): (f64, f64) = (left.clone().sum(), right.clone().sum());
    if left_total <= 0.0 || right_total <= 0.0 {
        return 0.0;
    }
    let term =
        |share: f64, middle: f64| if share > 0.0 { share * (share / middle).log2() } else { 0.0 };
    let terms = left.zip(right).map(|(left, right)| {
        let (left, right) = (left / left_total, right / right_total);
        let middle = (left + right) / 2.0;
        term(left, middle) + term(right, middle)
    });
    (terms.sum::<f64>() / 2.0).clamp(0.0, 1.0)
}

/// Moves an average towards a value.
pub fn blend(average: &mut f64, value: f64, rate: f64) {
    *average += rate * (value - *average);
}

/// The chance that at least one of some independent signs is right.
pub fn any_of(weights: impl Iterator<Item = f64>) -> f64 {
    1.0 - weights.map(|weight| 1.0 - weight).product::<f64>()
}

/// The lower of two middle values, so that of two hosts neither can raise it alone.
pub fn median<T: Copy + Default + PartialOrd>(values: impl Iterator<Item = T>) -> T {
    let mut values: Vec<T> = values.collect();
    values.sort_by(|left, right| left.partial_cmp(right).unwrap_or(std::cmp::Ordering::Equal));
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or_default()
}

/// A mean and a variance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    pub count: u64,
    pub mean: f64,
    pub variance: f64,
}

impl Moments {
    /// Fewer values than this say nothing of what is usual.
    const ENOUGH: u64 = 20;
    /// The values are logarithms, so this is a spread of about a third.
    const LEAST_DEVIATION: f64 = 0.3;

    pub fn add(&mut self, value: f64) {
        self.merge(Self { count: 1, mean: value, variance: 0.0 }, 0.0);
    }

    /// Weighs `other` by its count, but by no less than `least_share`, so that old values fade.
    pub fn merge(&mut self, other: Self, least_share: f64) {
        if other.count == 0 {
            return;
        }
        self.count = self.count.saturating_add(other.count);
        let share = least_share.max(other.count as f64 / self.count as f64);
        let gap = other.mean - self.mean;
        self.mean += share * gap;
        self.variance =
            (1.0 - share) * (self.variance + share * gap * gap) + share * other.variance;
    }

    /// How many standard deviations above the mean a value lies.
    pub fn deviations(&self, value: f64) -> Option<f64> {
        (self.count >= Self::ENOUGH)
            .then(|| (value - self.mean) / self.variance.sqrt().max(Self::LEAST_DEVIATION))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn between(left: &[f64], right: &[f64]) -> f64 {
        divergence(left.iter().copied(), right.iter().copied())
    }

    /// The values are SciPy's: `jensenshannon(left, right, base=2) ** 2`.
    #[test]
    fn divergence_agrees_with_scipy() {
        let cases: [(&[f64], &[f64], f64); 4] = [
            (&[1.0, 0.0], &[0.5, 0.5], 0.31127812445913),
            (&[9.0, 12.0, 4.0], &[1.0, 1.0, 1.0], 0.03240272926101),
            (&[900.0, 50.0, 50.0, 0.0], &[1.0, 0.0, 2.0, 7.0], 0.67526119134444),
            (&[3.0, 0.0], &[0.0, 8.0], 1.0),
        ];
        for (left, right, expected) in cases {
            assert!((between(left, right) - expected).abs() < 1e-12, "{left:?} {right:?}");
        }
        assert_eq!(between(&[0.0, 0.0], &[1.0, 2.0]), 0.0);
    }

    #[test]
    fn moments_are_the_mean_and_the_variance() {
        let mut moments = Moments::default();
        [2.0, 4.0, 4.0, 4.0, 5.0, 5.0, 7.0, 9.0].into_iter().for_each(|value| moments.add(value));
        assert!((moments.mean - 5.0).abs() < 1e-12 && (moments.variance - 4.0).abs() < 1e-12);
    }

    proptest! {
        #[test]
        fn divergence_is_symmetric_and_blind_to_scale(pairs in prop::collection::vec((0..1000u16, 0..1000u16), 1..144)) {
            let (left, right): (Vec<f64>, Vec<f64>) = pairs.iter().map(|pair| (f64::from(pair.0), f64::from(pair.1))).unzip();
            let tripled: Vec<f64> = left.iter().map(|value| value * 3.0).collect();
            prop_assert!((between(&left, &right) - between(&right, &tripled)).abs() < 1e-9);
            prop_assert!(between(&left, &tripled) < 1e-9);
        }
    }
}
