//! The daemon, always confined to a cgroup of the test's own.

mod containers;
mod control;
mod discovery;
mod faults;
mod footprint;
mod losses;
mod neighbours;
mod permissions;
mod processes;
mod restarts;
mod service;
mod shares;
mod stalls;
