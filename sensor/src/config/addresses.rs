//! Where records go, and the files that hold the logins for that. Nothing here shows a secret.

use std::{
    fmt,
    fs::File,
    io::Read,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    str::FromStr,
};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};

/// Room for a bundle of certificates.
const SECRET_LIMIT: u64 = 1 << 20;

/// The address of a NATS server. It may hold a login, which nothing that shows it repeats.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct NatsUrl(pub async_nats::ServerAddr);

impl FromStr for NatsUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let problem =
            "the NATS address is not valid. Write it as nats://HOST:PORT or tls://HOST:PORT";
        let address: async_nats::ServerAddr = text.trim().parse().map_err(|_| problem)?;
        let url = address.clone().into_inner();
        // A `/`, `?` or `#` in a password would have it taken for the host and the path.
        let rest = [url.path(), url.query().unwrap_or(""), url.fragment().unwrap_or("")];
        let is_plain = url.has_host() && !rest.iter().any(|it| it.contains('@'));
        if is_plain && !address.is_websocket() { Ok(Self(address)) } else { Err(problem) }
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
        let login = if url.0.has_user_pass() { "redacted@" } else { "" };
        format!("{}://{login}{url}", url.0.scheme())
    }
}

impl fmt::Display for NatsUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{}:{}",
            self.0.clone().into_inner().host_str().unwrap_or_default(),
            self.0.port()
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
pub struct WebhookUrl(pub ureq::http::Uri);

impl FromStr for WebhookUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_usable = |it: &ureq::http::Uri| {
            let place =
                it.authority().and_then(|it| it.as_str().rsplit('@').next()).unwrap_or_default();
            let port = place.strip_prefix(it.host().unwrap_or_default()).unwrap_or_default();
            matches!(it.scheme_str(), Some("http" | "https"))
                && it.host().is_some_and(|host| !host.is_empty())
                && (port.is_empty() || it.port().is_some())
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
        let (scheme, host) =
            (self.0.scheme_str().unwrap_or_default(), self.0.host().unwrap_or_default());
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
        let address =
            port.parse().map(|it: u16| (Ipv4Addr::LOCALHOST, it).into()).or_else(|_| text.parse());
        address.ok().filter(|it: &SocketAddr| it.port() != 0).map(Self).ok_or_else(|| {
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

/// `section` is the one whose settings name the file.
pub fn open_named(file: &Path, section: &str) -> anyhow::Result<File> {
    File::open(file).map_err(|error| {
        anyhow!(
            "{} cannot be read: {error}. Correct its name under {section}, or its rights",
            file.display()
        )
    })
}

/// Editors add a line end, and some a byte-order mark.
pub fn read_secret(file: &Path, section: &str) -> anyhow::Result<String> {
    let mut text = String::new();
    open_named(file, section)?
        .take(SECRET_LIMIT)
        .read_to_string(&mut text)
        .with_context(|| format!("{} cannot be read as UTF-8 text", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
