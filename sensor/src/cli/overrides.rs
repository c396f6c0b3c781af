//! Options of `run` and `daemon` that stand in for settings, for hosts too short-lived to configure.

use std::path::PathBuf;

use clap::Args;
use serde::{Deserialize, Serialize};

use crate::{
    config::{Config, Sources},
    seeds::Seeds,
};

#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct NatsOption {
    /// The NATS server whose JetStream takes the records [default: `url` under [nats]]
    // A string, since clap would repeat a faulty value, and any password in it.
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
}

impl NatsOption {
    pub fn config(&self, sources: &Sources) -> anyhow::Result<Config> {
        let mut config = sources.config()?;
        if let Some(url) = &self.nats {
            config.nats.url = Some(url.parse().map_err(anyhow::Error::msg)?);
        }
        Ok(config)
    }
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
pub struct Overrides {
    #[command(flatten)]
    nats: NatsOption,
    /// Add this tag to every record; may be repeated
    #[arg(long = "tag", value_name = "NAME=VALUE", value_parser = tag)]
    tags: Vec<(String, String)>,
    /// Start from this exported baseline where the agent has no mature one; may be repeated
    #[arg(long = "baseline", value_name = "FILE")]
    #[serde(skip)]
    pub baselines: Vec<PathBuf>,
    /// Hash resources with the secret in this file, as other hosts do
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    key_file: Option<PathBuf>,
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

impl Overrides {
    pub fn config(&self, sources: &Sources) -> anyhow::Result<Config> {
        let mut config = self.nats.config(sources)?;
        config.tags.extend(self.tags.iter().cloned());
        Ok(config)
    }

    pub fn seeds(&self, config: &Config) -> anyhow::Result<Seeds> {
        let configured = config.baseline_files.iter().map(|file| file.to_path_buf());
        let baselines: Vec<PathBuf> = self.baselines.iter().cloned().chain(configured).collect();
        Seeds::read(self.key_file.as_deref().or(config.key_file.as_deref()), &baselines)
    }
}
