//! Records on their way to NATS and the webhook.

mod fingerprints;
mod messages;
mod routes;
mod subjects;

use std::pin::Pin;

pub use self::{
    fingerprints::{FingerprintRecord, fleet_subject},
    messages::{Kind, Message, OutboxItem, Route, abridge},
    routes::Routes,
    subjects::{SUBJECT_PREFIX, token},
};

/// Names an item in one outbox.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub route: Route,
    pub kind: Kind,
    pub sequence: i64,
}

/// An item's place: in the spare outbox, or in that generation of the database.
#[derive(Clone, Copy)]
pub struct Receipt(pub Ticket, pub Option<u64>);

/// Where items wait until their receiver has acknowledged them.
pub trait Outbox: Send + Sync {
    /// Alerts first, and the oldest first. It looks past those that are `passed`.
    fn next_item(&self, route: Route, passed: &[Receipt]) -> Option<(Receipt, OutboxItem)>;

    /// An item that was not whole, being too large for the server, counts as shed.
    fn acknowledge(&self, receipt: Receipt, is_whole: bool);

    /// Ends once this process has added an item for that route.
    fn added(&self, route: Route) -> Pin<Box<dyn Future<Output = ()> + Send + '_>>;
}
