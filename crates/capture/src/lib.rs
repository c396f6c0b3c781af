//! From the kernel to events. All that needs privilege is here, and nothing that uses the network.
//!
//! `process` is the capture process, `client` the main process's side, and `protocol` what passes
//! between them.

mod architecture;
mod backlog;
pub mod blind_spots;
pub mod canary;
mod careful_open;
mod casts;
mod checkout;
mod checkpoints;
pub mod client;
mod decode;
mod discovery;
mod drain;
mod error;
pub mod fuzzing;
pub mod guard;
mod handover;
mod held_sends;
mod hooks;
mod inspector;
mod links;
mod loading;
mod maps;
mod membership;
mod messages;
mod named_files;
mod offsets;
mod pace;
mod pairing;
mod parts;
mod permission_files;
mod pins;
mod probe_log;
mod probes;
pub mod process;
pub mod procfs;
pub mod protocol;
mod queries;
mod queue;
mod record;
mod sensitive_files;
mod sent;
mod source;
mod stopper;
mod survey;
mod syscalls;
mod tracker;

pub use self::{
    discovery::Scope,
    error::CaptureError,
    offsets::Offsets,
    pins::Pins,
    probes::Reach,
    source::{Attached, Capture},
};
use self::{procfs::Origin, record::Record};
