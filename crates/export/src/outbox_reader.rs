//! Taking one route's messages from the outbox.

use std::{sync::Arc, time::Duration};

use sensor_host::console::OngoingFault;
use sensor_model::outbox::{Outbox, OutboxItem, Receipt, Route};
use tokio::{sync::watch, time};

/// Other sensors may post to the same outbox, and wake nobody here.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);

/// For how long the readers may go on, once they are to end. None while they are not.
pub type Closing = Option<Duration>;

/// One route's access to the outbox.
pub struct OutboxReader {
    pub route: Route,
    pub outbox: Arc<dyn Outbox>,
    pub aside: &'static str,
    pub closing: watch::Receiver<Closing>,
    pub fault: Arc<OngoingFault>,
}

impl OutboxReader {
    pub fn is_closing(&mut self) -> bool {
        self.closing.borrow_and_update().is_some()
    }

    /// Waits for the first item that is undelivered. None where there is none, and the end has come.
    pub async fn next(&mut self) -> Option<(Receipt, OutboxItem)> {
        loop {
            // Read first: whatever was posted before the end was asked for is then still found.
            let is_closing = self.is_closing();
            let next = self.outbox.next_item(self.route, &[]);
            if next.is_some() || is_closing {
                return next;
            }
            self.await_post(LOOK_INTERVAL).await;
        }
    }

    /// Or the end, or so long at most.
    pub async fn await_post(&mut self, limit: Duration) {
        tokio::select! {
            () = self.outbox.added(self.route) => {}
            () = time::sleep(limit) => {}
            Ok(()) = self.closing.changed() => {}
        }
    }

    pub fn complain(&self, problem: impl std::fmt::Display) {
        self.fault.report(format!("{problem}. {}", self.aside));
    }

    /// It is cut short when the end is asked for.
    pub async fn pause(&mut self, length: Duration) {
        // Either way it is time to try again.
        let _ = time::timeout(length, self.closing.changed()).await;
    }
}
