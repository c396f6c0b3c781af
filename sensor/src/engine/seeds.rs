//! Exported baselines and hash keys as files: what lets a fresh host start as a known one.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{anyhow, ensure};
use sensor_host::files::{self, Access};
use sensor_model::{
    baseline::{Accepted, Baseline, Fingerprint},
    config::expand_home,
};
use serde::{Deserialize, Serialize};

const FORMAT: &str = "agent-sensor-baseline";
const REMEDY: &str = "Name a file that `agent-sensor baseline export` wrote";
const VERSION: u32 = 1;
const SIZE_LIMIT: u64 = 64 << 20;
const KEY_LENGTHS: std::ops::RangeInclusive<usize> = 16..=4096;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Serialize, Deserialize)]
struct Heading {
    format: String,
    version: u32,
}

/// A stored format: a new field needs a default, and no name may change.
#[derive(Serialize, Deserialize)]
pub struct Exported {
    #[serde(flatten)]
    heading: Heading,
    pub agent: String,
    pub user: String,
    pub fingerprint: Fingerprint,
    pub accepted: Accepted,
}

impl Exported {
    pub fn new(
        agent: String,
        user: String,
        Baseline { fingerprint, accepted, .. }: Baseline,
    ) -> Self {
        let heading = Heading { format: FORMAT.into(), version: VERSION };
        Self { heading, agent, user, fingerprint, accepted }
    }

    pub fn baseline(&self) -> Baseline {
        Baseline {
            fingerprint: self.fingerprint.clone(),
            accepted: self.accepted.clone(),
            key: None,
        }
    }

    /// `-` is standard input.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let name = path.display();
        let text = read_bytes(path, SIZE_LIMIT)
            .map_err(|error| anyhow!("cannot read {name}: {error}. {REMEDY}"))?;
        Self::parse(&text, name)
    }

    pub fn parse(text: &[u8], name: impl std::fmt::Display) -> anyhow::Result<Self> {
        let malformed = |error: serde_json::Error| {
            anyhow!("{name} is not a whole baseline in UTF-8: {error}. {REMEDY}")
        };
        let heading: Heading = serde_json::from_slice(text).map_err(malformed)?;
        ensure!(heading.format == FORMAT, "{name} is not a baseline. {REMEDY}");
        ensure!(
            heading.version <= VERSION,
            "{name} has version {}, and this release reads up to {VERSION}. Upgrade agent-sensor",
            heading.version
        );
        let exported: Self = serde_json::from_slice(text).map_err(malformed)?;
        ensure!(
            exported.fingerprint.is_sound(),
            "{name} holds numbers that are out of range. Export it again"
        );
        Ok(exported)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Seeds {
    pub key: Option<[u8; 32]>,
    pub baselines: Vec<Exported>,
    /// Where all that was read from.
    pub files: Vec<String>,
}

impl Seeds {
    pub fn read(key_file: Option<&Path>, baseline_files: &[PathBuf]) -> anyhow::Result<Self> {
        let named = key_file.into_iter().chain(baseline_files.iter().map(PathBuf::as_path));
        Ok(Self {
            key: key_file.map(read_key).transpose()?,
            baselines: baseline_files
                .iter()
                .map(|file| Exported::read(file))
                .collect::<Result<_, _>>()?,
            files: named.map(|file| sensor_host::host::canonical(&expand_home(file))).collect(),
        })
    }

    /// Whoever ran the agent where it was learned.
    pub fn baseline_of(&self, agent: &str) -> Option<&Exported> {
        self.baselines.iter().find(|baseline| baseline.agent == agent)
    }
}

/// Without any byte-order mark. `-` is standard input.
pub fn read_bytes(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(files::open(&expand_home(path), Access::Read)?)
    };
    let mut bytes = Vec::new();
    source.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes.strip_prefix(BYTE_ORDER_MARK).map(<[u8]>::to_vec).unwrap_or(bytes))
}

/// Any secret serves. Space around it does not count, since each tool saves it differently.
fn read_key(path: &Path) -> anyhow::Result<[u8; 32]> {
    let (name, remedy) = (path.display(), "Make one with `openssl rand -hex 32`");
    let bytes = read_bytes(path, 2 * *KEY_LENGTHS.end() as u64)
        .map_err(|error| anyhow!("cannot read the key {name}: {error}. {remedy}"))?;
    let secret = bytes.trim_ascii();
    ensure!(
        KEY_LENGTHS.contains(&secret.len()),
        "the key {name} must hold 16 to 4,096 bytes. {remedy}"
    );
    Ok(blake3::derive_key("agent-sensor hash key", secret))
}
