//! Watches AI agents from the kernel, learns their routine, and alerts when one escalates.
//!
//! The interface is the `agent-sensor` command, and [`memory`]; `docs/architecture.md` maps the code.

mod action;
#[cfg(feature = "benchmarks")]
mod benchmarks;
mod capture;
mod classify;
mod cli;
mod config;
mod console;
mod daemon;
mod detect;
mod engine;
mod event;
mod export;
mod fleet;
mod fold;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod heap;
mod hints;
mod http;
mod lineage;
mod losses;
mod marks;
pub mod memory;
mod paint;
mod path;
mod portable;
mod progress;
mod recent;
mod report;
mod seeds;
mod session;
mod shell;
mod store;
mod text;
mod time;
mod trace;
mod trail;

pub use cli::main;
