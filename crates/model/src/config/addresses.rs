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
pub struct WebhookUrl {
    pub parsed: Url,
    /// What is sent. Parsing encodes parts of a password, and tidies a path that may be signed.
    pub written: String,
}

impl FromStr for WebhookUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let written = text.trim();
        // The parser would mend these, and so guess at the host.
        let is_plain = written.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
            && written
                .split_once(':')
                .is_some_and(|(_, rest)| rest.starts_with("//") && !rest.starts_with("///"));
        let parsed = Url::parse(written)
            .ok()
            .filter(|url| is_plain && matches!(url.scheme(), "http" | "https"));
        let url = parsed.map(|parsed| Self { parsed, written: written.into() });
        url.ok_or("the webhook's address is not valid. Write it as https://HOST/PATH")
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
        let is_bare = url.parsed.as_str() == format!("{url}/");
        format!("{url}/{}", if is_bare { "" } else { "redacted" })
    }
}

impl fmt::Display for WebhookUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (scheme, host) = (self.parsed.scheme(), self.parsed.host_str().unwrap_or_default());
        write!(formatter, "{scheme}://{host}")?;
        self.parsed.port().map_or(Ok(()), |port| write!(formatter, ":{port}"))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_is_sent_as_written_shown_without_its_login_and_never_mended() {
        for written in
            ["https://u:c2VjcmV0==@a.test/x/../in?q='a'", "https://a.test/?next=file:///x"]
        {
            let url: WebhookUrl = format!("{written}\n").parse().unwrap();
            assert_eq!((&*url.written, &*url.to_string()), (written, "https://a.test"));
        }
        for faulty in
            ["https://a.test/\nb", "https://tok\\en@a.test/", "https:///a.test", "https:a.test"]
        {
            assert!(faulty.parse::<WebhookUrl>().is_err(), "{faulty}");
        }
    }
}
