//! Emptying the outbox, on a thread of its own, so that a slow or absent server stalls nothing.

use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use tokio::{sync::watch, time};

use super::{
    Kind,
    nats::{Connection, Server},
};
use crate::{console::Trouble, store::Keeper};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Other sensors may post to the same outbox, and wake nobody here.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);

/// For how long the publisher may go on, once it is to end. None while it is not.
type Closing = Option<Duration>;

pub struct Publisher {
    closing: watch::Sender<Closing>,
    trouble: Arc<Trouble>,
    thread: JoinHandle<()>,
}

impl Publisher {
    /// How long an end waits for a server that is slow but answers.
    pub const CLOSING_WAIT: Duration = Duration::from_secs(10);

    /// `aside` follows each complaint, and says what happens meanwhile.
    pub fn start(server: Server, keeper: Arc<Keeper>, aside: &'static str) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (closing, mut told) = watch::channel(None);
        let trouble = Arc::new(Trouble::default());
        let courier =
            Courier { server, keeper, aside, closing: told.clone(), trouble: trouble.clone() };
        let thread = thread::Builder::new().name("nats".into()).spawn(move || {
            let deadline = async {
                // A publisher that is dropped ends at once.
                let wait = told.wait_for(Option::is_some).await.ok().and_then(|it| *it);
                time::sleep(wait.unwrap_or_default()).await;
            };
            runtime.block_on(async {
                tokio::select! {
                    () = courier.run() => {}
                    () = deadline => {}
                }
            });
            // A name that is still being looked up must not hold up the end.
            runtime.shutdown_background();
        })?;
        Ok(Self { closing, trouble, thread })
    }

    pub fn problem(&self) -> Option<String> {
        self.trouble.current()
    }

    /// Delivers what it can within `wait`, and gives up at once on a server that is not there.
    pub fn finish(self, wait: Duration) {
        self.closing.send_replace(Some(wait));
        // Panics abort, so there is no failure to hear of.
        let _ = self.thread.join();
    }
}

struct Courier {
    server: Server,
    keeper: Arc<Keeper>,
    aside: &'static str,
    closing: watch::Receiver<Closing>,
    trouble: Arc<Trouble>,
}

impl Courier {
    async fn run(mut self) {
        loop {
            let connected = self.server.connect().await;
            // A connection that was made before the end may have gone stale, and gets another try.
            let is_last_try = self.closing.borrow_and_update().is_some();
            let delivered = async { self.deliver_until_closed(connected?).await };
            let Err(error) = delivered.await else { return };
            let (url, aside) = (&self.server.url, self.aside);
            self.trouble.report(format!("cannot publish to NATS at {url}: {error:#}. {aside}"));
            if is_last_try {
                return;
            }
            // Either way it is time to try again.
            let _ = time::timeout(RETRY_PAUSE, self.closing.wait_for(Option::is_some)).await;
        }
    }

    async fn deliver_until_closed(&mut self, connection: Connection) -> anyhow::Result<()> {
        loop {
            // Read first: whatever was posted before the end was asked for is then still found.
            let is_closing = self.closing.borrow_and_update().is_some();
            if let Some((ticket, parcel)) = self.keeper.next_parcel() {
                // An operator's streams or a login may not take these, and another will follow.
                let is_optional = parcel.kind == Kind::Fingerprint;
                let published = connection.publish(parcel).await;
                let is_whole = (is_optional && connection.is_up()) || published?;
                self.keeper.acknowledge(ticket, is_whole);
                self.trouble
                    .resolve(format_args!("NATS at {} takes records again", self.server.url));
            } else if is_closing {
                return Ok(());
            } else {
                tokio::select! {
                    () = self.keeper.posted.notified() => {}
                    () = time::sleep(LOOK_INTERVAL) => {}
                    Ok(()) = self.closing.changed() => {}
                }
            }
        }
    }
}
