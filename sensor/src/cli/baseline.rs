//! `agent-sensor baseline`.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand};

use super::{
    options::{StateOption, empty, open_output},
    print, print_line, print_table,
};
use crate::{
    action::Capability,
    config::expand_home,
    daemon::control::ask_permission,
    detect::{Fact, Fingerprint},
    export::json,
    seeds::Exported,
    store::Store,
    text::counted,
};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    state: StateOption,
}

#[derive(Subcommand)]
enum Command {
    /// List the agents that have a baseline
    List {
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Show what an agent normally does
    Show {
        #[command(flatten)]
        owner: Owner,
        /// Print JSON, as `export` does
        #[arg(long)]
        json: bool,
    },
    /// Write a baseline, with what was accepted, for use on another host
    Export {
        #[command(flatten)]
        owner: Owner,
        /// Write to this file, not to standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Take in an exported baseline
    Import {
        /// The exported file, or - for standard input
        file: PathBuf,
        /// Give it to this agent, not to the one that it came from
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// Give it to this user, not to the one that it came from
        #[arg(long)]
        user: Option<String>,
        /// Overwrite a baseline that is already there
        #[arg(long)]
        replace: bool,
    },
    /// Forget all that was learned and accepted for an agent; its alerts stay
    Reset {
        agent: String,
        /// Needed where several users run that agent
        #[arg(long)]
        user: Option<String>,
    },
}

#[derive(Args)]
struct Owner {
    /// Needed where there are several baselines
    agent: Option<String>,
    /// Needed where several users run that agent
    #[arg(long)]
    user: Option<String>,
}

pub fn execute(options: Options) -> anyhow::Result<()> {
    let folder = options.state.folder()?;
    if matches!(options.command, Command::Import { .. } | Command::Reset { .. }) {
        ask_permission(&folder)?;
    }
    let existing = || Store::open_existing(&folder);
    match options.command {
        Command::List { json } => list(&existing()?, json),
        Command::Show { owner, json: false } => show(&load(&existing()?, &owner)?),
        Command::Show { owner, json: true } | Command::Export { owner, output: None } => {
            print(json::to_line(&load(&existing()?, &owner)?))
        }
        Command::Export { owner, output: Some(path) } => {
            let line = json::to_line(&load(&existing()?, &owner)?);
            let mut file = open_output(&expand_home(&path))?;
            empty(&file)
                .and_then(|()| file.write_all(&line))
                .with_context(|| format!("cannot write to {}", path.display()))
        }
        Command::Import { file, agent, user, replace } => {
            let exported = Exported::read(&file)?;
            let baseline = exported.baseline();
            let (agent, user) = (agent.unwrap_or(exported.agent), user.unwrap_or(exported.user));
            let mut store = Store::open(&folder)?;
            let is_taken = store.baseline_owners()?.contains(&(agent.clone(), user.clone()));
            ensure!(
                replace || !is_taken,
                "{agent}, run by {user}, has a baseline already. Add --replace to overwrite it"
            );
            store.replace_baseline(&agent, &user, &baseline)?;
            print_line(format_args!(
                "imported {} for {agent}, run by {user}",
                counted(baseline.fingerprint.turns, "turn")
            ))
        }
        Command::Reset { agent, user } => {
            let mut store = existing()?;
            let (agent, user) = choose(&store, &Owner { agent: Some(agent), user })?;
            store.reset_baseline(&agent, &user)?;
            print_line(format_args!(
                "forgot what was learned and accepted for {agent}, run by {user}"
            ))
        }
    }
}

fn choose(store: &Store, owner: &Owner) -> anyhow::Result<(String, String)> {
    let mut owners = store.baseline_owners()?;
    owners.retain(|(agent, user)| {
        owner.agent.as_ref().is_none_or(|it| it == agent)
            && owner.user.as_ref().is_none_or(|it| it == user)
    });
    match owners.pop() {
        Some(only) if owners.is_empty() => Ok(only),
        Some(_) => bail!(
            "several baselines fit. Name the agent, and its user with --user; `agent-sensor baseline list` shows them"
        ),
        None => {
            bail!("there is no such baseline. `agent-sensor baseline list` shows those that exist")
        }
    }
}

fn load(store: &Store, owner: &Owner) -> anyhow::Result<Exported> {
    let (agent, user) = choose(store, owner)?;
    let baseline = store.baseline(&agent, &user)?;
    Ok(Exported::new(agent, user, baseline))
}

fn maturity(fingerprint: &Fingerprint) -> &'static str {
    if fingerprint.mature { "mature" } else { "learning" }
}

fn list(store: &Store, json: bool) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for (agent, user) in store.baseline_owners()? {
        let fingerprint = store.baseline(&agent, &user)?.fingerprint;
        let (turns, mature, updated) =
            (fingerprint.turns, fingerprint.mature, fingerprint.updated.to_string());
        if json {
            print(json::to_line(
                &serde_json::json!({ "agent": agent, "user": user, "mature": mature, "turns": turns, "updated": updated }),
            ))?;
        }
        rows.push([agent, user, maturity(&fingerprint).into(), turns.to_string(), updated]);
    }
    match (json, rows.is_empty()) {
        (true, _) => Ok(()),
        (false, true) => print_line("no baselines"),
        (false, false) => print_table(["AGENT", "USER", "STATE", "TURNS", "UPDATED"], rows),
    }
}

fn show(Exported { agent, user, fingerprint, accepted, .. }: &Exported) -> anyhow::Result<()> {
    print_line(format_args!(
        "{agent}, run by {user}: {}, from {}",
        maturity(fingerprint),
        counted(fingerprint.turns, "turn")
    ))?;
    let shares =
        Capability::NAMES.iter().zip(fingerprint.shape.mix).filter(|(_, share)| *share > 0.0);
    let shares: Vec<String> =
        shares.map(|(name, share)| format!("{name} {:.1}%", share * 100.0)).collect();
    print_line(format_args!("capabilities: {}", shares.join(", ")))?;
    print("\n")?;
    let learned =
        fingerprint.facts.iter().filter(|(fact, _)| !matches!(fact, Fact::Neighbourhood { .. }));
    let learned = learned.map(|(fact, usage)| {
        [usage.count.to_string(), crate::config::Day::of(usage.last).to_string(), fact.to_string()]
    });
    let accepted = accepted.iter().map(|fact| ["-".into(), "accepted".into(), fact.to_string()]);
    print_table(["TURNS", "LAST", "WHAT"], learned.chain(accepted).collect())
}
