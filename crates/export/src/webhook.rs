//! Posting records to an HTTP endpoint, one to a request. No error repeats its path or a login.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime},
};

use anyhow::{anyhow, ensure};
use sensor_host::config_files::read_secret;
use sensor_model::{
    config::{WebhookFormat, WebhookSettings, WebhookUrl},
    outbox::{Kind, OutboxItem, Receipt},
};
use ureq::{
    Agent,
    http::{HeaderMap, StatusCode},
    tls::PemItem,
};

use crate::{
    http,
    outbox_reader::{OutboxReader, Source},
    webhook_formats,
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// However long a `Retry-After` asks for.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(300);
/// So many records that are called faulty are passed over, in search of one that is taken.
const PASSED_LIMIT: usize = 16;
/// How often a sensor that is ending tries a receiver which answers with errors.
const CLOSING_TRIES: u32 = 4;
const SECTION: &str = "[webhook]";

#[derive(Clone)]
pub struct Webhook(WebhookSettings);

/// What has become of a record.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Offer {
    /// If only in a shorter form.
    Taken,
    /// The receiver has called it that.
    Faulty,
    /// This receiver is not sent such records.
    Skipped,
}

struct Client {
    agent: Agent,
    url: WebhookUrl,
    format: WebhookFormat,
    token: Option<String>,
}

enum DeliveryFailure {
    Unreachable,
    /// With how long it asks to be left alone.
    Failing(Option<Duration>),
    /// It calls all that is left faulty.
    Refusing,
}

struct Answer {
    status: StatusCode,
    retry_after: Option<Duration>,
}

impl Answer {
    fn blames_record(&self) -> bool {
        matches!(self.status.as_u16(), 400 | 413 | 422)
    }

    fn remedy(&self) -> &'static str {
        match self.status.as_u16() {
            _ if self.blames_record() => {
                "Check `format` under [webhook], and the receiver's limit on size"
            }
            300..=399 => "Redirects are not followed, so give the final address",
            401 | 403 => "Check `token_file` under [webhook]",
            404 | 405 | 410 => "Check the address",
            _ => "Check the receiver",
        }
    }
}

impl Webhook {
    /// None where the settings name no address.
    pub fn of(settings: &WebhookSettings) -> Option<Self> {
        settings.is_set().then(|| Self(settings.clone()))
    }

    /// Checks all that can be checked with no request, and returns where records would go.
    pub fn check(&self) -> anyhow::Result<WebhookUrl> {
        self.client().map(|client| client.url)
    }

    /// Makes a request that posts nothing. Any answer shows that the receiver can be reached.
    pub fn reach(&self) -> anyhow::Result<WebhookUrl> {
        let client = self.client()?;
        client.agent.head(&client.url.written).call().map_err(|error| client.failure(&error))?;
        Ok(client.url)
    }

    /// The files are read again after each failure, so a login can be changed without a reload.
    fn client(&self) -> anyhow::Result<Client> {
        let settings = &self.0;
        let url = match (&settings.url, &settings.url_file) {
            (Some(url), _) => url.clone(),
            (None, file) => {
                let text = file.as_ref().map(|file| read_secret(file, SECTION)).transpose()?;
                text.unwrap_or_default()
                    .parse()
                    .map_err(|problem| anyhow!("in `url_file`, {problem}"))?
            }
        };
        let token =
            settings.token_file.as_ref().map(|file| read_secret(file, SECTION)).transpose()?;
        let token = token.map(|token| token.trim().to_owned());
        ensure!(
            token.iter().all(|token| !token.is_empty()
                && token.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())),
            "`token_file` under {SECTION} holds no token. Write it there alone, on one line"
        );
        let mut authorities = None;
        if let Some(file) = &settings.ca_file {
            let pem = read_secret(file, SECTION)?;
            let certificate = |item| {
                if let Ok(PemItem::Certificate(certificate)) = item {
                    Some(certificate)
                } else {
                    None
                }
            };
            let found: Vec<_> =
                ureq::tls::parse_pem(pem.as_bytes()).filter_map(certificate).collect();
            ensure!(!found.is_empty(), "{} holds no certificate. Name a PEM file", file.display());
            authorities = Some(found);
        }
        let mut config = http::config(authorities)
            .timeout_global(Some(settings.timeout.as_duration()))
            .http_status_as_error(false)
            .max_redirects(0);
        let host = url.parsed.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            config = config.proxy(None);
        } else {
            http::check_proxy()?;
        }
        let format = webhook_formats::resolve(settings.format, &url);
        Ok(Client { agent: config.build().new_agent(), url, format, token })
    }

    pub(crate) async fn deliver(self, mut reader: OutboxReader) {
        let (mut pause, mut closing_tries) = (FIRST_PAUSE, 0);
        let mut client = None;
        while reader.next().await.is_some() {
            let is_closing = reader.is_closing();
            let Err(failure) = self.empty_outbox(&mut client, &reader, &mut pause).await else {
                continue;
            };
            client = None;
            if is_closing {
                pause = FIRST_PAUSE * (1 << closing_tries);
                closing_tries += 1;
            }
            match failure {
                DeliveryFailure::Unreachable | DeliveryFailure::Refusing if is_closing => return,
                _ if closing_tries == CLOSING_TRIES => return,
                DeliveryFailure::Failing(Some(asked)) => {
                    reader.pause(asked.clamp(pause, LONGEST_ASKED_PAUSE)).await;
                }
                DeliveryFailure::Refusing => reader.await_post(pause).await,
                _ => reader.pause(pause).await,
            }
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// A record that is called faulty holds up no other. It is shed only once the receiver has
    /// taken a later one of its kind, since one that is set up wrongly calls them all faulty.
    async fn empty_outbox(
        &self,
        client: &mut Option<Client>,
        reader: &OutboxReader,
        pause: &mut Duration,
    ) -> Result<(), DeliveryFailure> {
        let mut passed: Vec<(Receipt, OutboxItem)> = Vec::new();
        // Acknowledging one of these would also delete the earlier items that were passed.
        let mut last_skipped: Vec<(Receipt, Kind)> = Vec::new();
        loop {
            let receipts = passed.iter().map(|(receipt, _)| *receipt);
            let receipts: Vec<Receipt> =
                receipts.chain(last_skipped.iter().map(|(receipt, _)| *receipt)).collect();
            let next = reader.next_after(&receipts).await;
            let Some((source, item)) = next.filter(|_| passed.len() < PASSED_LIMIT) else {
                return if passed.is_empty() { Ok(()) } else { Err(DeliveryFailure::Refusing) };
            };
            let offer = self.offer(client, &item, reader).await?;
            if offer != Offer::Taken {
                match source {
                    Source::Outbox(receipt) if offer == Offer::Faulty => {
                        passed.push((receipt, item));
                    }
                    Source::Outbox(receipt)
                        if passed.iter().any(|(_, earlier)| earlier.kind == item.kind) =>
                    {
                        last_skipped.retain(|(_, kind)| *kind != item.kind);
                        last_skipped.push((receipt, item.kind));
                    }
                    _ => reader.acknowledge(source, offer == Offer::Skipped),
                }
                continue;
            }
            // The receiver may have been mended just now.
            for (receipt, earlier) in
                passed.extract_if(.., |(_, earlier)| earlier.kind == item.kind).collect::<Vec<_>>()
            {
                let offer = self.offer(client, &earlier, reader).await?;
                reader.acknowledge(Source::Outbox(receipt), offer != Offer::Faulty);
            }
            reader.acknowledge(source, true);
            if passed.is_empty() {
                reader.fault.resolve("the webhook takes records again");
                *pause = FIRST_PAUSE;
            }
        }
    }

    async fn offer(
        &self,
        client: &mut Option<Client>,
        item: &OutboxItem,
        reader: &OutboxReader,
    ) -> Result<Offer, DeliveryFailure> {
        let unreachable = |error: anyhow::Error| {
            reader.complain(format_args!("cannot post to the webhook: {error}"));
            DeliveryFailure::Unreachable
        };
        let client = match client {
            Some(client) => client,
            None => client.insert(self.client().map_err(unreachable)?),
        };
        for is_abridged in [false, true].into_iter().take(1 + usize::from(item.kind == Kind::Alert))
        {
            let Some(body) = webhook_formats::body(client.format, item, is_abridged) else {
                return Ok(Offer::Skipped);
            };
            let answer = client.post(item.message.id.clone(), body).await.map_err(unreachable)?;
            if answer.status.is_success() {
                return Ok(Offer::Taken);
            }
            reader.complain(format_args!(
                "the webhook at {} answers {}. {}",
                client.url,
                answer.status,
                answer.remedy()
            ));
            if !answer.blames_record() {
                return Err(DeliveryFailure::Failing(answer.retry_after));
            }
        }
        Ok(Offer::Faulty)
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    parse_retry_after(header("Retry-After")?, header("Date"))
}

/// `wait` is seconds, or a date on the receiver's own clock, which reads `now`.
pub fn parse_retry_after(wait: &str, now: Option<&str>) -> Option<Duration> {
    let date = |text| httpdate::parse_http_date(text).ok();
    let until_date =
        || date(wait)?.duration_since(now.and_then(date).unwrap_or_else(SystemTime::now)).ok();
    wait.parse().ok().map(Duration::from_secs).or_else(until_date)
}

impl Client {
    async fn post(&self, id: String, body: Vec<u8>) -> anyhow::Result<Answer> {
        let mut request = self.agent.post(&self.url.written);
        request = request.header("Content-Type", "application/json").header("Idempotency-Key", id);
        if let Some(token) = &self.token {
            // One with a space has a scheme of its own, such as `Basic`.
            let value = match token.contains(' ') {
                true => token.clone(),
                false => format!("{} {token}", webhook_formats::token_scheme(self.format)),
            };
            request = request.header("Authorization", value);
        }
        let post = move || {
            let mut response = request.send(&body)?;
            // Read, so that the connection can be used again. The status is all that counts.
            let _ = response.body_mut().with_config().limit(1 << 16).read_to_vec();
            Ok(Answer { status: response.status(), retry_after: retry_after(response.headers()) })
        };
        tokio::task::spawn_blocking(post).await?.map_err(|error| self.failure(&error))
    }

    fn failure(&self, error: &ureq::Error) -> anyhow::Error {
        // That one would repeat the whole address.
        let cause = if matches!(error, ureq::Error::BadUri(_)) {
            "bad address".into()
        } else {
            error.to_string()
        };
        let remedy = if cause.contains("certificate") {
            "Check `ca_file` under [webhook]"
        } else if self.agent.config().proxy().is_some() {
            "Check the proxy that the environment names, the address, and that the receiver runs"
        } else {
            "Check the address, and that the receiver runs"
        };
        anyhow!("{}: {cause}. {remedy}", self.url)
    }
}
