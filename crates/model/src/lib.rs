//! Plain data that every other crate shares: events, actions, baselines, records, time,
//! settings and rules.

pub mod action;
pub mod baseline;
pub mod capability;
pub mod checkout;
pub mod commands;
pub mod config;
pub mod event;
pub mod graph;
pub mod heartbeat;
pub mod image;
pub mod indicators;
pub mod interpreter;
pub mod json;
pub mod marks;
pub mod memory;
pub mod mentions;
pub mod outbox;
pub mod path;
pub mod portable;
pub mod program;
pub mod receipt;
pub mod recent;
pub mod records;
pub mod redact;
pub mod repositories;
pub mod shell;
pub mod techniques;
pub mod text;
pub mod time;
pub mod trace;
pub mod trail;
pub mod turn;
pub mod verdict;
pub mod workspace;
