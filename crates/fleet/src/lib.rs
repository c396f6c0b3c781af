//! One view of many hosts: the collector, and the graph that it and each sensor keep.

pub mod baselines;
pub mod collector;
pub mod cypher;
pub mod findings;
pub mod ingest;
pub mod messages;
mod spread;
mod staging;
pub mod trace;
