//! Where records go. Nothing here shows a secret.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
    str::FromStr,
};

use serde::{Deserialize, Serialize};
use url::Url;

const NATS_PORT: u16 = 4222;

/// The address of a NATS server. It may hold a login, which nothing that shows it repeats.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct NatsUrl(pub Url);

impl FromStr for NatsUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let problem =
            "the NATS address is not valid. Write it as nats://HOST:PORT or tls://HOST:PORT";
        let scheme = if text.contains("://") { "" } else { "nats://" };
        let url = Url::parse(&[scheme, text.trim()].concat()).map_err(|_| problem)?;
        // A `/`, `?` or `#` in a password would have it taken for the host and the path.
        let rest = [url.path(), url.query().unwrap_or(""), url.fragment().unwrap_or("")];
        let is_plain = url.has_host() && !rest.iter().any(|part| part.contains('@'));
        if is_plain && matches!(url.scheme(), "nats" | "tls") {
            Ok(Self(url))
        } else {
            Err(problem)
        }
    }
}

impl TryFrom<String> for NatsUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<NatsUrl> for String {
    fn from(url: NatsUrl) -> Self {
        let login = if url.0.username().is_empty() { "" } else { "redacted@" };
        format!("{}://{login}{url}", url.0.scheme())
    }
}

impl fmt::Display for NatsUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}:{}",
            self.0.host_str().unwrap_or_default(),
            self.0.port().unwrap_or(NATS_PORT)
        )
    }
}

impl fmt::Debug for NatsUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// The address of a webhook. Its path and its query often serve as a login.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct WebhookUrl(pub Url);

impl FromStr for WebhookUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The parser would mend a missing host by taking the path for one.
        let is_usable = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && text.contains("://")
                && !text.contains(":///")
        };
        let url = text.trim().parse().ok().filter(is_usable);
        url.map(Self).ok_or("the webhook's address is not valid. Write it as https://HOST/PATH")
    }
}

impl TryFrom<String> for WebhookUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<WebhookUrl> for String {
    fn from(url: WebhookUrl) -> Self {
        let is_bare = url.0.to_string() == format!("{url}/");
        format!("{url}/{}", if is_bare { "" } else { "redacted" })
    }
}

impl fmt::Display for WebhookUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (scheme, host) = (self.0.scheme(), self.0.host_str().unwrap_or_default());
        write!(formatter, "{scheme}://{host}")?;
        self.0.port().map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

impl fmt::Debug for WebhookUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Where to listen. A bare port is one on loopback.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ListenAddress(pub SocketAddr);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
        let address = port
            .parse()
            .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into())
            .or_else(|_| text.parse());
        address.ok().filter(|address: &SocketAddr| address.port() != 0).map(Self).ok_or_else(|| {
            format!("`{text}` is no address to listen on; write a port such as 9477, or \"0.0.0.0:9477\"")
        })
    }
}

impl<'de> Deserialize<'de> for ListenAddress {
    /// Takes a port with or without quotes.
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::values::from_any(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
