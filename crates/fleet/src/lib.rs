//! One view of many hosts: the collector, and the graph that it and each sensor keep.

#![cfg_attr(not(feature = "network"), allow(unused, reason = "only the full build uses all of it"))]

pub mod baselines;
#[cfg(feature = "network")]
pub mod collector;
pub mod cypher;
pub mod findings;
pub mod ingest;
pub mod messages;
mod spread;
mod staging;
pub mod trace;
