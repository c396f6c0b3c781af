//! `agent-sensor report`.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use clap::Args;
use sensor_host::{console, host::canonical};
use sensor_model::{config::expand_home, json::name_of, text::short_id};

use super::{alerts::advice, selection::find_session, sensors::Place, sink::Sink};
use crate::report::{self, ReportData};

#[derive(Args)]
pub struct Options {
    /// The session's id, its first few characters, or `latest`
    session: String,
    /// Write the page to this file, replacing it [default: standard output, unless that is a terminal]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    place: Place,
}

pub fn write(Options { session, output, place }: &Options) -> anyhow::Result<()> {
    let output = output.as_deref().filter(|file| file.as_os_str() != "-").map(expand_home);
    ensure!(
        output.is_some() || !io::stdout().is_terminal(),
        "a report is a web page. Name a file for it, as with `-o report.html`"
    );
    let (store, replies) = place.open()?;
    let own_files = sensor_store::paths(&place.folder()?);
    ensure!(
        output.as_ref().is_none_or(|file| !own_files.contains(&canonical(file))),
        "that file is the sensor's database. Name another for the report"
    );
    let session = find_session(&store, session)?;
    let (id, state) = (short_id(&session.overview.session_id), replies.state_of(&session.overview));
    let data = ReportData::gather(&store, session, name_of(state), |alert| {
        advice(alert, &replies, place)
    })?;
    let mut sink = Sink::open(output.as_deref())?;
    sink.write(report::page(&data));
    sink.close().context("cannot write the report. Free some space, or name another file")?;
    if let Some(file) = output {
        console::say(format_args!("wrote the report of session {id} to {}", file.display()));
    }
    Ok(())
}
