//! `agent-sensor replay`.

use std::{io, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Context, ensure};
use clap::Args;

use super::options::{ConfigOption, OutputOptions, StateOption, attach_output, empty, open_output};
use crate::{
    capture::host::canonical,
    config::{Config, expand_home},
    console,
    engine::Engine,
    event::{Event, What},
    export::{Outputs, Pace},
    store::Store,
    trace::Trace,
};

#[derive(Args)]
pub struct Options {
    /// Trust these sessions: learn all that they do, but for floors
    #[arg(long)]
    learn: bool,
    #[command(flatten)]
    state: StateOption,
    #[command(flatten)]
    config: ConfigOption,
    #[command(flatten)]
    outputs: OutputOptions,
    /// Files that `run --record` wrote, in the order in which to judge them
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
}

pub fn replay(options: Options) -> anyhow::Result<ExitCode> {
    let config = Arc::new(options.config.sources()?.config()?);
    let paths: Vec<PathBuf> = options.traces.iter().map(|path| expand_home(path)).collect();
    let traces = paths.iter().map(|path| Trace::check(path)).collect::<Result<Vec<_>, _>>()?;
    let mut store = Store::open(&options.state.folder()?)?;
    let mut outputs = Outputs::default();
    outputs.console = Some(console::has_colour(&io::stderr()));
    for (kind, path) in options.outputs.paths() {
        let is_trace = paths.iter().any(|trace| canonical(trace) == canonical(&path));
        ensure!(
            !is_trace,
            "{} is both a trace and an output. Name another output file",
            path.display()
        );
        let file = open_output(&path)?;
        empty(&file).with_context(|| format!("cannot empty {}", path.display()))?;
        attach_output(&mut outputs, kind, path.display().to_string(), file, Pace::Replay)?;
    }
    let replayed = traces.iter().try_fold(true, |is_whole, trace| {
        anyhow::Ok(replay_one(trace, &config, options.learn, &mut store, &mut outputs)? && is_whole)
    });
    let is_written = outputs.close();
    Ok(if replayed? && is_written { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns whether all of the trace was there, and its results were stored.
fn replay_one(
    trace: &Trace,
    config: &Arc<Config>,
    learn: bool,
    store: &mut Store,
    outputs: &mut Outputs,
) -> anyhow::Result<bool> {
    let (start, mut reached, mut events) = trace.open()?;
    let mut engine = Engine::begin(start, reached, config.clone(), learn, store, outputs)?;
    let failure = loop {
        match events.next_event() {
            Ok(Some(event)) => {
                reached = event.time;
                engine.handle(&event);
                // There is no kernel to tell.
                engine.take_sensitive_files();
            }
            Ok(None) => break None,
            Err(error) => break Some(error),
        }
    };
    match &failure {
        None => engine.summary().iter().for_each(console::say),
        Some(error) => {
            if !events.has_ended() {
                engine.handle(&Event { time: reached, what: What::End });
            }
            console::say(error);
        }
    }
    Ok(failure.is_none() && !engine.has_failed())
}
