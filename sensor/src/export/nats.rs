//! Publishing to JetStream, on a thread of its own, so that a slow or absent server stalls nothing.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context as _, anyhow, bail};
use async_nats::{
    ConnectOptions, ServerAddr,
    jetstream::{self, message::PublishMessage, stream},
};
use tokio::{sync::Notify, time};

use super::messages::{Record, SUBJECT_PREFIX};
use crate::console;

const STREAM: &str = "AGENT_SENSOR";
const STREAM_BYTES: i64 = 1 << 30;
const DUPLICATE_WINDOW: Duration = Duration::from_secs(600);
const QUEUE_BYTES: usize = 64 << 20;
const ANSWER_WAIT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long the end of a run waits for a server that is slow but answers.
const CLOSING_WAIT: Duration = Duration::from_secs(10);

pub struct Server(ServerAddr);

impl Server {
    /// The error never repeats the URL, which may hold a password.
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        url.parse()
            .map(Self)
            .map_err(|_| anyhow!("the NATS address is not valid. Write it as nats://HOST:PORT"))
    }

    fn name(&self) -> String {
        format!("{}:{}", self.0.host(), self.0.port())
    }

    async fn connect(&self) -> anyhow::Result<jetstream::Context> {
        let options = match (self.0.username(), self.0.password()) {
            (Some(user), Some(password)) => {
                ConnectOptions::with_user_and_password(unescape(user), unescape(password))
            }
            (Some(token), None) => ConnectOptions::with_token(unescape(token)),
            _ => ConnectOptions::new(),
        };
        let connecting = options.name("agent-sensor").connect(self.0.clone());
        let client = time::timeout(ANSWER_WAIT, connecting).await.context("no answer")??;
        let mut context = jetstream::new(client);
        context.set_timeout(ANSWER_WAIT);
        Ok(context)
    }
}

fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[derive(Default)]
struct Queue {
    records: VecDeque<Arc<Record>>,
    weight: usize,
    shed: u64,
    closing: bool,
}

impl Queue {
    fn remove(&mut self, index: Option<usize>) {
        self.weight -=
            index.and_then(|index| self.records.remove(index)).map_or(0, |record| record.weight());
    }

    fn first_where(&self, alert: bool) -> Option<usize> {
        self.records.iter().position(|record| matches!(**record, Record::Alert(_)) == alert)
    }
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Notify,
    closed: Notify,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Publisher {
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

impl Publisher {
    pub fn start(server: Server) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let shared = Arc::new(Shared::default());
        let theirs = Arc::clone(&shared);
        let thread = thread::Builder::new().name("nats".into()).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    () = keep_publishing(&server, &theirs) => {}
                    () = async { theirs.closed.notified().await; time::sleep(CLOSING_WAIT).await } => {}
                }
            });
            // A name that is still being looked up must not hold up the end of the run.
            runtime.shutdown_background();
        })?;
        Ok(Self { shared, thread })
    }

    /// A full queue sheds its oldest snapshots before any alert.
    pub fn send(&self, record: Record) {
        let mut queue = self.shared.lock();
        queue.weight += record.weight();
        queue.records.push_back(Arc::new(record));
        while queue.weight > QUEUE_BYTES {
            let oldest = queue.first_where(false).or(Some(0));
            queue.remove(oldest);
            queue.shed += 1;
        }
        self.shared.changed.notify_one();
    }

    /// Delivers what it can, and returns how many records the server has not acknowledged.
    pub fn finish(self) -> u64 {
        self.shared.lock().closing = true;
        self.shared.changed.notify_one();
        self.shared.closed.notify_one();
        // Panics abort, so there is no failure to hear of.
        let _ = self.thread.join();
        let queue = self.shared.lock();
        queue.shed + queue.records.len() as u64
    }
}

async fn keep_publishing(server: &Server, shared: &Shared) {
    let mut has_complained = false;
    loop {
        let is_last_try = shared.lock().closing;
        let Err(error) = publish_until_closed(server, shared, &mut has_complained).await else {
            return;
        };
        if !std::mem::replace(&mut has_complained, true) {
            console::say(format_args!(
                "cannot publish to NATS at {}: {error}. Check the address, and that nats-server runs there with JetStream (-js). Watching goes on",
                server.name(),
            ));
        }
        if is_last_try {
            return;
        }
        // Either way it is time to try again.
        let _ = time::timeout(RETRY_PAUSE, shared.changed.notified()).await;
    }
}

async fn publish_until_closed(
    server: &Server,
    shared: &Shared,
    has_complained: &mut bool,
) -> anyhow::Result<()> {
    let context = server.connect().await?;
    let wanted = stream::Config {
        name: STREAM.into(),
        subjects: vec![format!("{SUBJECT_PREFIX}.>")],
        max_bytes: STREAM_BYTES,
        duplicate_window: DUPLICATE_WINDOW,
        ..stream::Config::default()
    };
    // An operator's own stream may already hold these subjects, so only publishing can tell.
    let creation = context.get_or_create_stream(wanted).await.err();
    loop {
        let (next, closing) = {
            let queue = shared.lock();
            (queue.records.get(queue.first_where(true).unwrap_or(0)).cloned(), queue.closing)
        };
        let Some(record) = next else {
            if closing {
                return Ok(());
            }
            shared.changed.notified().await;
            continue;
        };
        let fits = match (publish(&context, &record).await, &creation) {
            (Ok(fits), _) => fits,
            (Err(_), Some(cause)) => bail!("the stream {STREAM} cannot be made ({cause})"),
            (Err(error), None) => return Err(error),
        };
        *has_complained = false;
        let mut queue = shared.lock();
        let index = queue.records.iter().position(|queued| Arc::ptr_eq(queued, &record));
        queue.remove(index);
        queue.shed += u64::from(!fits);
    }
}

/// Returns once the server has acknowledged all that it can take, and whether that was all.
async fn publish(context: &jetstream::Context, record: &Record) -> anyhow::Result<bool> {
    let limit = context.client().max_payload();
    let mut fits = true;
    for message in record.messages(limit) {
        if message.payload.len() + message.id.len() + 32 > limit {
            fits = false;
            continue;
        }
        let publishing =
            PublishMessage::build().message_id(message.id).payload(message.payload.into());
        context.send_publish(message.subject, publishing).await?.await?;
    }
    Ok(fits)
}
