//! In place of the publisher, in a build without the network.

use std::{io, sync::Arc, time::Duration};

use sensor_model::{config::Config, outbox::Outbox};

use crate::OverdueAlerts;

pub enum Publisher {}

impl Publisher {
    pub const CLOSING_WAIT: Duration = Duration::ZERO;

    pub fn start(
        _: &Config,
        _: Arc<dyn Outbox>,
        _: &Arc<OverdueAlerts>,
        _: &str,
    ) -> io::Result<Self> {
        Err(io::Error::other(
            "this build has no NATS and no webhook. Build with the feature `network`",
        ))
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        std::iter::empty()
    }

    pub fn finish(self, _: Duration) {}
}
