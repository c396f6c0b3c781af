//! `agent-sensor collect`.

use std::{io, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use clap::Args;
use sensor_export::{Audience, Files, LineFile, Outputs, Pace, Publisher, nats::Server};
use sensor_fleet::collector::Collector;
use sensor_host::{console, host};
use sensor_model::{config::expand_home, outbox::SUBJECT_PREFIX};
use sensor_store::{Role, StoreWriter};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use super::{
    options::{ConfigOption, StateOption, open_output},
    overrides::NatsOption,
};
use crate::state_folder;

#[derive(Args)]
pub struct Options {
    /// Take only the messages that match this filter, such as 'agent-sensor.v1.*.web1.>'; may be repeated
    #[arg(long = "subject", value_name = "FILTER", value_parser = filter, default_value = "agent-sensor.v1.>")]
    subjects: Vec<String>,
    /// End once nothing is waiting
    #[arg(long)]
    once: bool,
    /// Also write fleet alerts to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    alerts: Option<PathBuf>,
    #[command(flatten)]
    nats: NatsOption,
    #[command(flatten)]
    state: StateOption,
    #[command(flatten)]
    config: ConfigOption,
}

fn filter(text: &str) -> Result<String, String> {
    let is_token = |token: &str| {
        !token.is_empty()
            && token.bytes().all(|byte| byte.is_ascii_graphic())
            && (token == "*" || !token.contains(['*', '>']))
    };
    let tokens = text.strip_suffix(".>").unwrap_or(text);
    if text.starts_with(&format!("{SUBJECT_PREFIX}.")) && tokens.split('.').all(is_token) {
        Ok(text.into())
    } else {
        Err(format!(
            "write it as {SUBJECT_PREFIX}.KIND.HOST.AGENT, where * stands for a whole token and > for the rest"
        ))
    }
}

pub fn collect(options: Options) -> anyhow::Result<()> {
    let (folder, config) =
        (options.state.folder()?, Arc::new(options.nats.config(&options.config.sources()?)?));
    let server = Server::of(&config.nats)
        .context("there is no server to collect from. Name one with --nats")?;
    ensure!(
        !state_folder::is_in_use(&folder),
        "a daemon uses {}. Give the collector a --state-dir of its own",
        folder.display()
    );
    let open = |path: PathBuf| {
        anyhow::Ok(LineFile::new(
            path.display().to_string(),
            open_output(&path)?,
            Pace::Live,
            config.export.file_mib,
        )?)
    };
    let files = Files {
        alerts: options.alerts.as_deref().map(expand_home).map(open).transpose()?,
        ..Files::default()
    };
    let outputs = Outputs {
        files,
        hints: options.state.hints(),
        audience: Audience::Terminal { colour: console::has_colour(&io::stderr()) },
    };
    let store_writer = Arc::new(StoreWriter::open(&folder, Role::Command)?);
    let mut collector = Collector {
        name: host::name(&config),
        config,
        store_writer,
        server,
        publisher: None,
        outputs,
        subjects: options.subjects,
    };

    // The second thread keeps the connection alive, and hears signals, while this one commits.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let collected = runtime.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (stopper, stop) = watch::channel(false);
        tokio::spawn(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            stopper.send_replace(true);
        });
        collector.run(options.once, stop).await
    });
    runtime.shutdown_background();
    if let Some(publisher) = collector.publisher.take().filter(|_| collected.is_ok()) {
        publisher.finish(Publisher::CLOSING_WAIT);
    }
    ensure!(
        collector.outputs.files.close(),
        "not every alert reached its file. `agent-sensor alerts list --json` has them"
    );
    collected
}
