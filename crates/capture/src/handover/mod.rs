//! Work that a session hands to tmux, systemd or a container engine.

mod request;
mod servers;
mod tmux;

pub use self::{
    request::{Expected, expected_of},
    servers::Servers,
};
