//! What the tasks have in common with those that are programs of their own.

pub mod host;
