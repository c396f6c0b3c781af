//! `agent-sensor sessions`: those of the daemon, and of each `run` under `enforce`.

use std::path::PathBuf;

use anyhow::bail;
use clap::{Args, Subcommand};

use super::{options::StateOption, print, print_line, print_table, status};
use crate::{
    action::name_of,
    console,
    daemon::control::{Request, ask, run_sockets},
    engine::Overview,
    export::{Extent, json},
    text::{short_id, shorten},
};

#[derive(Args)]
#[group(skip)]
pub struct Options {
    #[command(subcommand)]
    order: Option<Order>,
    #[command(flatten)]
    place: status::Options,
}

#[derive(Subcommand)]
enum Order {
    /// Let a frozen session go on
    Resume {
        /// The session's id, or its beginning
        id: String,
    },
    /// Kill every process of a session
    Kill {
        /// The session's id, or its beginning
        id: String,
    },
}

pub fn execute(Options { order, place }: &Options) -> anyhow::Result<()> {
    let sessions = gather(place)?;
    let (id, request, done): (_, fn(String) -> Request, _) = match order {
        None => return list(sessions.into_iter().map(|it| it.1).collect(), place.json),
        Some(Order::Resume { id }) => (id, Request::Resume, "resumed"),
        Some(Order::Kill { id }) => (id, Request::Kill, "killed"),
    };
    let mut named =
        sessions.into_iter().filter(|(_, it)| !id.is_empty() && it.session_id.starts_with(id));
    let (socket, session) = match (named.next(), named.next()) {
        (Some(only), None) => only,
        (None, _) => bail!(
            "no running session has an id that begins with `{id}`. `agent-sensor sessions` lists them"
        ),
        _ => bail!("several sessions have ids that begin with `{id}`. Give more of it"),
    };
    let session: Overview = ask(&socket, request(session.session_id))?;
    if place.json {
        return print(json::to_line(&session));
    }
    print_line(format_args!(
        "{done} session {} of {} ({})",
        short_id(&session.session_id),
        session.agent,
        session.user
    ))
}

/// Each with its sensor's socket, the oldest first.
fn gather(place: &status::Options) -> anyhow::Result<Vec<(PathBuf, Overview)>> {
    let ask_at = |socket: PathBuf| {
        let sessions: Vec<Overview> = ask(&socket, Request::Sessions)?;
        anyhow::Ok(sessions.into_iter().map(|it| (socket.clone(), it)).collect::<Vec<_>>())
    };
    let folder = StateOption { state_dir: place.state_dir.clone() }
        .folder()
        .ok()
        .filter(|_| place.socket.is_none());
    let runs = folder.iter().flat_map(|it| run_sockets(it));
    let (mut sessions, mut has_answer, mut failures) = (Vec::new(), false, Vec::new());
    for socket in runs.chain([place.socket()]) {
        match ask_at(socket.clone()) {
            Ok(answer) => {
                sessions.extend(answer);
                has_answer = true;
            }
            // A run needs no daemon, and may end at any moment.
            Err(_) if has_answer && socket.try_exists().is_ok_and(|exists| !exists) => {}
            Err(error) => failures.push(error),
        }
    }
    let failure = failures.pop_if(|_| !has_answer);
    for error in &failures {
        console::say(format_args!("some sessions may be missing: {}", console::one_line(error)));
    }
    failure.map_or(Ok(()), Err)?;
    sessions.sort_by(|left, right| left.1.began.cmp(&right.1.began));
    Ok(sessions)
}

fn list(sessions: Vec<Overview>, as_json: bool) -> anyhow::Result<()> {
    if as_json {
        return sessions.iter().try_for_each(|session| print(json::to_line(session)));
    }
    if sessions.is_empty() {
        return print_line("no sessions");
    }
    let row = |it: Overview| {
        let notes = [
            it.stopped.map(|halt| name_of(halt).to_uppercase()),
            it.workspace.map(|it| shorten(&it, 60)),
            it.container.map(|id| format!("container {}", short_id(&id))),
            it.adopted.then(|| "adopted".into()),
            (it.coverage == Extent::Partial).then(|| "partial".into()),
        ];
        [
            short_id(&it.session_id),
            it.agent,
            it.user,
            it.pid.map_or_else(|| "ended".into(), |pid| pid.to_string()),
            format!("{}Z", it.began.get(..19).unwrap_or_default()),
            it.action_count.to_string(),
            format!("{:.2}", it.risk.combined),
            it.alerts.to_string(),
            notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    };
    let titles = ["SESSION", "AGENT", "USER", "PID", "BEGAN", "ACTIONS", "RISK", "ALERTS", "WHERE"];
    print_table(titles, sessions.into_iter().map(row).collect())
}
