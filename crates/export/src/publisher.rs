//! Emptying the outbox, with a thread for each route, so that a slow or absent server stalls nothing.

use std::{
    io,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use sensor_host::console::OngoingFault;
use sensor_model::{
    config::Config,
    outbox::{Outbox, Route},
};
use tokio::{sync::watch, time};

use crate::{
    OverdueAlerts,
    nats::Server,
    outbox_reader::{Closing, OutboxReader, start_calling},
    webhook::Webhook,
};

pub struct Publisher {
    closing: watch::Sender<Closing>,
    faults: Vec<Arc<OngoingFault>>,
    threads: Vec<JoinHandle<()>>,
}

impl Publisher {
    /// How long an end waits for a server that is slow but answers.
    pub const CLOSING_WAIT: Duration = Duration::from_secs(10);

    /// Delivers to whatever the settings name. `aside` follows each complaint, and says what
    /// happens meanwhile.
    pub fn start(
        config: &Config,
        outbox: Arc<dyn Outbox>,
        overdue: &Arc<OverdueAlerts>,
        aside: &'static str,
    ) -> io::Result<Self> {
        let mut publisher =
            Self { closing: watch::channel(None).0, faults: Vec::new(), threads: Vec::new() };
        let reader = |route, publisher: &mut Self| {
            let (calls, thread) = start_calling(outbox.clone(), route)?;
            publisher.threads.push(thread);
            let (outbox, overdue, closing) =
                (outbox.clone(), overdue.clone(), publisher.closing.subscribe());
            io::Result::Ok(OutboxReader {
                route,
                outbox,
                calls,
                overdue,
                aside,
                closing,
                fault: Arc::default(),
            })
        };
        if let Some(server) = Server::of(&config.nats) {
            let reader = reader(Route::Nats, &mut publisher)?;
            publisher.spawn("nats", reader, async move |reader| server.deliver(reader).await)?;
        }
        if let Some(webhook) = Webhook::of(&config.webhook) {
            let reader = reader(Route::Webhook, &mut publisher)?;
            publisher
                .spawn("webhook", reader, async move |reader| webhook.deliver(reader).await)?;
        }
        Ok(publisher)
    }

    fn spawn(
        &mut self,
        name: &str,
        reader: OutboxReader,
        deliver: impl AsyncFnOnce(OutboxReader) + Send + 'static,
    ) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (mut told, fault) = (reader.closing.clone(), reader.fault.clone());
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            let deadline = async {
                // A publisher that is dropped ends at once.
                let wait = told.wait_for(Option::is_some).await.ok().and_then(|wait| *wait);
                time::sleep(wait.unwrap_or_default()).await;
            };
            runtime.block_on(async {
                tokio::select! {
                    () = deliver(reader) => {}
                    () = deadline => {}
                }
            });
            // A name that is still being looked up must not hold up the end.
            runtime.shutdown_background();
        })?;
        self.faults.push(fault);
        self.threads.push(thread);
        Ok(())
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.faults.iter().filter_map(|fault| fault.current())
    }

    /// Delivers what it can within `wait`, and gives up at once on a server that is not there.
    pub fn finish(self, wait: Duration) {
        self.closing.send_replace(Some(wait));
        // Panics abort, so there is no failure to hear of.
        self.threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}
