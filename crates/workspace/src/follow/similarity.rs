//! How much of one version of a file is left in another.
//!
//! Both are cut into short, overlapping pieces of their letters and digits. So indenting, wrapping
//! and the marks of a patch change nothing.

use std::hash::BuildHasher;

use foldhash::{HashSet, quality::FixedState};

/// Only so much of a file is compared.
pub const COMPARED_BYTES: u64 = 8 << 20;
/// Below this many letters, one changed word would be in most of the longer pieces.
const SHORT_TEXT: usize = 120;
/// Of a larger file, about this many pieces are sampled.
const PIECE_LIMIT: usize = 1 << 18;

fn letters(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().copied().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()).collect()
}

#[derive(Clone)]
pub struct Pieces {
    width: usize,
    /// Only hashes that this divides are kept.
    step: u64,
    hashes: HashSet<u64>,
}

impl Pieces {
    pub fn of(bytes: &[u8]) -> Self {
        let text = letters(bytes);
        let width = if text.len() < SHORT_TEXT { text.len().clamp(1, 4) } else { 10 };
        let mut pieces =
            Self { width, step: (text.len() / PIECE_LIMIT) as u64 + 1, hashes: HashSet::default() };
        pieces.hashes = pieces.cut(&text).collect();
        pieces
    }

    fn cut<'a>(&self, text: &'a [u8]) -> impl Iterator<Item = u64> + use<'a> {
        let step = self.step;
        text.windows(self.width)
            .map(|piece| FixedState::default().hash_one(piece))
            .filter(move |hash| hash % step == 0)
    }

    /// Leaves those that `other` lacks.
    pub fn without(&self, other: &[u8]) -> Self {
        let mut rest = self.clone();
        for hash in self.cut(&letters(other)) {
            rest.hashes.remove(&hash);
        }
        rest
    }

    pub fn count(&self) -> usize {
        self.hashes.len()
    }

    /// From 0 to 1. Where there are no pieces, all are there.
    pub fn share_in(&self, other: &[u8]) -> f64 {
        1.0 - self.without(other).count() as f64 / self.count().max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: &str = include_str!("similarity.rs");

    #[test]
    fn layout_changes_nothing_and_another_text_has_little_of_it() {
        let pieces = Pieces::of(CODE.as_bytes());
        let patch: String =
            CODE.lines().map(|line| format!("+  {}\r\n", line.replace('"', "'"))).collect();
        assert_eq!(pieces.share_in(patch.as_bytes()), 1.0);
        assert!(pieces.share_in(CODE.replace("hashes", "sums").as_bytes()) > 0.8);
        assert!(pieces.share_in(include_bytes!("watches.rs")) < 0.1);
    }

    #[test]
    fn one_added_line_is_missed_in_the_committed_version() {
        let added = Pieces::of(format!("{CODE}// {}\n", "zq".repeat(9)).as_bytes())
            .without(CODE.as_bytes());
        assert_eq!(added.share_in(format!("{CODE}// something else\n").as_bytes()), 0.0);
    }
}
