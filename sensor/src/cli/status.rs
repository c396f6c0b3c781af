//! `agent-sensor status` and `agent-sensor sessions`: asking the running daemon.

use std::path::PathBuf;

use clap::Args;

use super::{print, print_line, print_table};
use crate::{
    action::name_of,
    config::expand_home,
    daemon::{
        Overview,
        control::{Request, ask},
        place::{SYSTEM_SOCKET, default_socket},
    },
    export::{Heartbeat, json},
    text::{counted, shorten},
};

/// As much of an id as people usually show.
const SHORT_ID: usize = 12;

#[derive(Args)]
pub struct Options {
    /// The daemon's state folder, where that is not the system's
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The daemon's socket, where it was given one
    #[arg(long, value_name = "PATH", conflicts_with = "state_dir")]
    socket: Option<PathBuf>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

impl Options {
    fn socket(&self) -> PathBuf {
        match (&self.socket, &self.state_dir) {
            (Some(socket), _) => expand_home(socket),
            (None, Some(folder)) => default_socket(&expand_home(folder)),
            (None, None) => SYSTEM_SOCKET.into(),
        }
    }
}

pub fn status(options: &Options) -> anyhow::Result<()> {
    let status: Heartbeat = ask(&options.socket(), Request::Status)?;
    if options.json {
        return print(json::to_line(&status));
    }
    let (probes, outbox) = (&status.probes, &status.outbox);
    let pinned = if probes.pinned { "pinned" } else { "not pinned" };
    let lines = [
        (
            "running",
            format!(
                "version {} in {} mode, since {}",
                status.version,
                name_of(status.mode),
                status.started
            ),
        ),
        (
            "watching",
            format!(
                "{} in {}",
                counted(status.sessions as u64, "session"),
                status.scope.as_deref().unwrap_or("the whole host")
            ),
        ),
        ("probes", format!("{} ({}), {pinned}", probes.set, probes.firing.join(", "))),
        (
            "lost",
            format!(
                "{}, {}",
                counted(status.lost_events, "event"),
                counted(status.refused_sessions, "session")
            ),
        ),
        (
            "outbox",
            format!(
                "{} waiting; shed {} and {}",
                outbox.waiting,
                counted(outbox.shed_alerts, "alert"),
                counted(outbox.shed_others, "other record")
            ),
        ),
    ];
    let chain =
        status.chain.map(|head| ("chain", format!("entry {}, {}", head.sequence, head.hash)));
    let gap = status.gap.map(|gap| ("before", gap.to_string()));
    let problems = status.problems.into_iter().map(|problem| ("PROBLEM", problem));
    let mut lines = lines.into_iter().chain(chain).chain(gap).chain(problems);
    lines.try_for_each(|(title, text)| print_line(format_args!("{title:<9} {text}")))
}

pub fn sessions(options: &Options) -> anyhow::Result<()> {
    let sessions: Vec<Overview> = ask(&options.socket(), Request::Sessions)?;
    if options.json {
        return sessions.iter().try_for_each(|session| print(json::to_line(session)));
    }
    if sessions.is_empty() {
        return print_line("no sessions");
    }
    let short =
        |id: &str| if id.len() >= 32 { id.chars().take(SHORT_ID).collect() } else { id.to_owned() };
    let row = |it: Overview| {
        let container = it.container.map(|id| format!("container {}", short(&id)));
        let notes = it.workspace.map(|it| shorten(&it, 60)).into_iter().chain(container);
        [
            short(&it.session_id),
            it.agent,
            it.user,
            it.pid.map_or_else(|| "ended".into(), |pid| pid.to_string()),
            format!("{}Z", it.began.get(..19).unwrap_or_default()),
            it.action_count.to_string(),
            format!("{:.2}", it.risk.combined),
            it.alerts.to_string(),
            notes.chain(it.adopted.then(|| "adopted".into())).collect::<Vec<_>>().join(", "),
        ]
    };
    let titles = ["SESSION", "AGENT", "USER", "PID", "BEGAN", "ACTIONS", "RISK", "ALERTS", "WHERE"];
    print_table(titles, sessions.into_iter().map(row).collect())
}
