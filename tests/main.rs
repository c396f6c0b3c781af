//! Black-box tests of the built binary, through the real probes. They need root: `cargo xtask test`.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod capabilities;
mod configuration;
mod daemon;
mod detection;
mod errors;
mod hostile_text;
mod keeping;
mod lineage;
mod logins;
mod nats;
mod operator;
mod paths;
mod released;
mod replay;
mod run;
mod runners;
mod support;
