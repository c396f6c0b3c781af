//! Watches AI agents from the kernel, learns their routine, and alerts when one escalates.
//!
//! The interface is the `agent-sensor` command, and [`memory`]; `docs/architecture.md` maps the code.

#![cfg_attr(
    not(all(feature = "network", feature = "top")),
    allow(unused, reason = "only the full build uses all of it")
)]

#[cfg(feature = "benchmarks")]
mod benchmarks;
mod cli;
mod control;
mod daemon;
mod engine;
mod event_loop;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
pub mod memory;
mod report;
mod rights;
mod state_folder;
mod trail;

pub use cli::main;
