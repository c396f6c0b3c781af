//! Emptying the outbox, with a thread for each route, so that a slow or absent server stalls nothing.

use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use sensor_host::console::Trouble;
use sensor_model::{
    config::Config,
    outbox::{Outbox, Route},
};
use tokio::{sync::watch, time};

use crate::{
    nats::Server,
    outbox_reader::{Closing, Courier},
    webhook::Webhook,
};

pub struct Publisher {
    closing: watch::Sender<Closing>,
    couriers: Vec<(Arc<Trouble>, JoinHandle<()>)>,
}

impl Publisher {
    /// How long an end waits for a server that is slow but answers.
    pub const CLOSING_WAIT: Duration = Duration::from_secs(10);

    /// Delivers to whatever the settings name. `aside` follows each complaint, and says what
    /// happens meanwhile.
    pub fn start(
        config: &Config,
        outbox: Arc<dyn Outbox>,
        aside: &'static str,
    ) -> io::Result<Self> {
        let mut publisher = Self { closing: watch::channel(None).0, couriers: Vec::new() };
        let courier = |route, publisher: &Self| Courier {
            route,
            outbox: outbox.clone(),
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
