//! Watches AI agents from the kernel, learns their routine, and alerts when one escalates.
//!
//! The interface is the `agent-sensor` command; `docs/architecture.md` maps the code.

mod action;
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
mod fold;
mod lineage;
mod marks;
mod path;
mod recent;
mod seeds;
mod session;
mod store;
mod text;
mod time;
mod trace;

pub use cli::main;
