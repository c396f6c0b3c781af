//! Which records go into the outbox, and for whom.

use super::{OutboxItem, Route};
use crate::{
    config::Config,
    heartbeat::Heartbeat,
    records::{ActionRecord, AlertRecord},
};

/// By default nothing goes anywhere.
#[derive(Clone, Copy, Default)]
pub struct Routes {
    pub nats: bool,
    webhook: bool,
    webhook_heartbeats: bool,
}

impl Routes {
    pub fn of(config: &Config) -> Self {
        let webhook = config.webhook.is_set();
        let webhook_heartbeats = webhook && config.webhook.heartbeats;
        Self { nats: config.nats.url.is_some(), webhook, webhook_heartbeats }
    }

    pub fn any(self) -> bool {
        self.nats || self.webhook
    }

    pub fn alert(self, alert: &AlertRecord) -> Vec<OutboxItem> {
        copies(self.nats, self.webhook, || OutboxItem::of_alert(alert))
    }

    pub fn heartbeat(self, heartbeat: &Heartbeat) -> Vec<OutboxItem> {
        copies(self.nats, self.webhook_heartbeats, || OutboxItem::of_heartbeat(heartbeat))
    }

    /// On NATS, actions travel in snapshots.
    pub fn action(self, action: &ActionRecord) -> Vec<OutboxItem> {
        copies(false, self.webhook, || OutboxItem::of_action(action))
    }
}

fn copies(nats: bool, webhook: bool, item: impl Fn() -> OutboxItem) -> Vec<OutboxItem> {
    let wanted = Route::ALL.into_iter().zip([nats, webhook]).filter(|choice| choice.1);
    wanted.map(|(route, _)| OutboxItem { route, ..item() }).collect()
}
