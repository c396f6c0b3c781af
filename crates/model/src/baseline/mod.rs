//! What an agent normally does.

mod facts;
mod fingerprint;
mod matrices;
pub mod statistics;

pub use self::{
    facts::{Accepted, FACT_LIMIT, Fact, Facts, Usage},
    fingerprint::{Baseline, BaselineUpdate, ClosedTurn, Fingerprint, Shape},
    matrices::{DEPTHS, Matrices, Matrix},
};
