//! Emptying the outbox, with a thread for each route, so that a slow or absent server stalls nothing.

use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use tokio::{sync::watch, time};

use super::{Parcel, Route, nats::Server, webhook::Webhook};
use crate::{
    config::Config,
    console::Trouble,
    store::{Keeper, Receipt},
};

/// Other sensors may post to the same outbox, and wake nobody here.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);

/// For how long the couriers may go on, once they are to end. None while they are not.
type Closing = Option<Duration>;

pub struct Publisher {
    closing: watch::Sender<Closing>,
    couriers: Vec<(Arc<Trouble>, JoinHandle<()>)>,
}

impl Publisher {
    /// How long an end waits for a server that is slow but answers.
    pub const CLOSING_WAIT: Duration = Duration::from_secs(10);

    /// Delivers to whatever the settings name. `aside` follows each complaint, and says what
    /// happens meanwhile.
    pub fn start(config: &Config, keeper: &Arc<Keeper>, aside: &'static str) -> io::Result<Self> {
        let mut publisher = Self { closing: watch::channel(None).0, couriers: Vec::new() };
        let courier = |route, publisher: &Self| Courier {
            route,
            keeper: keeper.clone(),
            aside,
            closing: publisher.closing.subscribe(),
            trouble: Arc::default(),
        };
        if let Some(server) = Server::of(&config.nats) {
            let courier = courier(Route::Nats, &publisher);
            publisher.spawn("nats", courier, async move |it| server.deliver(it).await)?;
        }
        if let Some(webhook) = Webhook::of(&config.webhook) {
            let courier = courier(Route::Webhook, &publisher);
            publisher.spawn("webhook", courier, async move |it| webhook.deliver(it).await)?;
        }
        Ok(publisher)
    }

    fn spawn(
        &mut self,
        name: &str,
        courier: Courier,
        deliver: impl AsyncFnOnce(Courier) + Send + 'static,
    ) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut told, trouble) = (courier.closing.clone(), courier.trouble.clone());
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let deadline = async {
                // A publisher that is dropped ends at once.
                let wait = told.wait_for(Option::is_some).await.ok().and_then(|it| *it);
                time::sleep(wait.unwrap_or_default()).await;
            };
            runtime.block_on(async {
                tokio::select! {
                    () = deliver(courier) => {}
                    () = deadline => {}
                }
            });
            // A name that is still being looked up must not hold up the end.
            runtime.shutdown_background();
        })?;
        self.couriers.push((trouble, thread));
        Ok(())
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.couriers.iter().filter_map(|(trouble, _)| trouble.current())
    }

    /// Delivers what it can within `wait`, and gives up at once on a server that is not there.
    pub fn finish(self, wait: Duration) {
        self.closing.send_replace(Some(wait));
        // Panics abort, so there is no failure to hear of.
        self.couriers.into_iter().for_each(|(_, thread)| drop(thread.join()));
    }
}

/// One route's access to the outbox.
pub struct Courier {
    route: Route,
    pub keeper: Arc<Keeper>,
    aside: &'static str,
    closing: watch::Receiver<Closing>,
    pub trouble: Arc<Trouble>,
}

impl Courier {
    pub fn is_closing(&mut self) -> bool {
        self.closing.borrow_and_update().is_some()
    }

    /// Waits for the first parcel that is undelivered. None where there is none, and the end has come.
    pub async fn next(&mut self) -> Option<(Receipt, Parcel)> {
        loop {
            // Read first: whatever was posted before the end was asked for is then still found.
            let is_closing = self.is_closing();
            let next = self.keeper.next_parcel(self.route, &[]);
            if next.is_some() || is_closing {
                return next;
            }
            self.await_post(LOOK_INTERVAL).await;
        }
    }

    /// Or the end, or so long at most.
    pub async fn await_post(&mut self, limit: Duration) {
        tokio::select! {
            () = self.keeper.posted[self.route as usize].notified() => {}
            () = time::sleep(limit) => {}
            Ok(()) = self.closing.changed() => {}
        }
    }

    pub fn complain(&self, problem: impl std::fmt::Display) {
        self.trouble.report(format!("{problem}. {}", self.aside));
    }

    /// It is cut short when the end is asked for.
    pub async fn pause(&mut self, length: Duration) {
        // Either way it is time to try again.
        let _ = time::timeout(length, self.closing.changed()).await;
    }
}
