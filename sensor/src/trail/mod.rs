//! Reading the audit trail.

pub mod chain;
pub mod commands;
mod reader;

pub use self::reader::{Reader, Sighted};
