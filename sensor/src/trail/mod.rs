//! Reading the audit trail.

pub mod chain;
pub mod commands;
pub mod events;
mod reader;

pub use self::reader::{Reader, Sighted};
