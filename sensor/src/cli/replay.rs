//! `agent-sensor replay`.

use std::{io, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Context, ensure};
use clap::Args;
use sensor_export::{Audience, Files, Outputs, Pace};
use sensor_host::{console, host::canonical, progress::Progress};
use sensor_model::{
    config::expand_home,
    event::{Event, What},
    trace::Trace,
};
use sensor_store::StoreWriter;

use super::{
    compare,
    options::{
        ConfigOption, OutputOptions, StateOption, attach_output, checked_config, empty, open_output,
    },
    overrides::Overrides,
};
use crate::{control::ask_permission, engine::Engine, state_folder::role_in};

#[derive(Args)]
pub struct Options {
    /// Trust these sessions: learn all that they do, but for floors
    #[arg(long)]
    learn: bool,
    /// Store nothing, and show which alerts these further settings or rules would add or take away: in the traces, or else in the stored sessions
    #[arg(long, value_name = "FILE", conflicts_with_all = ["learn", "actions", "alerts", "snapshots", "ocsf"])]
    compare: Option<PathBuf>,
    #[command(flatten)]
    selection: compare::Selection,
    #[command(flatten)]
    state: StateOption,
    #[command(flatten)]
    config: ConfigOption,
    #[command(flatten)]
    outputs: OutputOptions,
    /// Files that `run --record` wrote, in the order in which to judge them
    #[arg(required_unless_present = "compare", value_name = "TRACE")]
    traces: Vec<PathBuf>,
}

pub fn replay(options: Options) -> anyhow::Result<ExitCode> {
    if let Some(file) = &options.compare {
        let (sources, folder) = (options.config.sources()?, options.state.folder()?);
        return compare::compare(sources, file, &options.traces, &options.selection, &folder)
            .map(|()| ExitCode::SUCCESS);
    }
    let mut config = checked_config(&options.config.sources()?)?;
    Overrides::default().forgo_closed_files(&mut config).iter().for_each(console::say);
    let config = Arc::new(config);
    let paths: Vec<PathBuf> = options.traces.iter().map(|path| expand_home(path)).collect();
    let mut progress = Progress::new(
        "checking",
        paths.iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum(),
    );
    let traces = paths
        .iter()
        .map(|path| Trace::check(path, |bytes| progress.advance(bytes)))
        .collect::<Result<Vec<_>, _>>()?;
    drop(progress);
    progress = Progress::new("replaying", traces.iter().map(|trace| trace.event_count).sum());
    let (seeds, folder) = (Overrides::default().seeds(&config)?, options.state.folder()?);
    ask_permission(&folder)?;
    let (store_writer, mut files) =
        (StoreWriter::open(&folder, role_in(&folder))?, Files::default());
    for (kind, path) in options.outputs.paths() {
        let is_trace = paths.iter().any(|trace| canonical(trace) == canonical(&path));
        ensure!(
            !is_trace,
            "{} is both a trace and an output. Name another output file",
            path.display()
        );
        let file = open_output(&path)?;
        empty(&file).with_context(|| format!("cannot empty {}", path.display()))?;
        attach_output(&mut files, kind, path.display().to_string(), file, Pace::Replay, &config)?;
    }
    let audience = Audience::Terminal { colour: console::has_colour(&io::stderr()) };
    let mut engine = Engine::for_replay(
        config,
        seeds,
        store_writer,
        Outputs { files, audience, hints: options.state.hints() },
    )?;
    let replayed = traces.iter().try_fold(true, |is_whole, trace| {
        anyhow::Ok(replay_one(trace, options.learn, &mut engine, &mut progress)? && is_whole)
    });
    let is_written = engine.close().is_whole;
    Ok(if replayed? && is_written { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns whether all of the trace was there.
fn replay_one(
    trace: &Trace,
    learn: bool,
    engine: &mut Engine,
    progress: &mut Progress,
) -> anyhow::Result<bool> {
    let (start, mut reached, mut events) = trace.open()?;
    engine.reload_marks();
    let mut watched = engine.begin(start, reached, learn);
    engine.spare_stored_trail(&mut watched);
    let failure = loop {
        match events.next_event() {
            Ok(Some(event)) => {
                reached = event.time;
                progress.advance(1);
                engine.handle(&mut watched, &event);
                if matches!(event.what, What::Tick) {
                    engine.tick();
                }
                // There is no kernel to tell.
                engine.marks.take_changes();
            }
            Ok(None) => break None,
            Err(error) => break Some(error),
        }
    };
    if !events.has_ended() {
        progress.suspend(|| engine.handle(&mut watched, &Event { time: reached, what: What::End }));
    }
    progress.suspend(|| match &failure {
        None => watched.summary(&engine.outputs.hints).iter().for_each(console::say),
        Some(error) => console::say(error),
    });
    engine.tick();
    Ok(failure.is_none())
}
