//! One agent stages what another sends. Snapshots come in any order, so each side looks for the other.

use std::collections::{HashSet, VecDeque};

use super::{
    findings::{Finding, Pattern},
    steps::{Deed, Report, Step, Turn},
};
use crate::{
    action::Capability,
    config::Config,
    store::{Graph, Problem, Side, TurnKey},
    time::Time,
};

/// One snapshot leads to no more turns than this.
const WORK_LIMIT: usize = 512;
const LABELLED_LIMIT: usize = 64;
/// A turn that writes more is a build, and would stage a whole tree.
const COPY_LIMIT: usize = 16;
const CHAIN_LIMIT: usize = 24;
const SECRETS_SHOWN: usize = 4;
const SENDS_LIMIT: usize = 4;

pub fn examine(graph: &Graph, report: &Report, config: &Config) -> Result<Vec<Finding>, Problem> {
    let mut staged = graph.staged_on(&report.host)?;
    let has_staged = !staged.is_empty();
    // A turn's send or write may come a snapshot after its read.
    let may_matter = |it: &&Step| {
        it.labelled || (has_staged && (it.sends() || it.writes() || staged.contains(&it.id())))
    };
    let key =
        |turn| TurnKey { host: report.host.clone(), session: report.session_id.clone(), turn };
    let mut turns: Vec<u32> = report.actions.iter().filter(may_matter).map(|it| it.turn).collect();
    turns.sort_unstable();
    turns.dedup();
    let (mut waiting, mut findings): (VecDeque<TurnKey>, _) =
        (turns.into_iter().map(key).collect(), Vec::new());
    for _ in 0..waiting.len() + WORK_LIMIT {
        let Some(turn) = waiting.pop_front().map(|it| graph.turn(&it)).transpose()?.flatten()
        else {
            break;
        };
        let mut sources = Vec::new();
        for read in turn
            .steps
            .iter()
            .filter(|it| it.takes_in() && it.has_worked() && staged.contains(&it.id()))
            .take(COPY_LIMIT)
        {
            sources.extend(chain_to(graph, &turn, read, config)?);
        }
        findings.extend(sources.iter().flat_map(|chain| sent_by_another(&turn, chain)));
        let (mut added, mut earliest) = (HashSet::new(), Time(i64::MAX));
        for chain in stagings(&turn, sources.first()) {
            if let Some(write) = chain.last().map(|it| &it.step)
                && graph.stage(&chain)?
            {
                added.insert(write.id());
                earliest = earliest.min(write.time);
            }
        }
        if !added.is_empty() {
            waiting.extend(
                graph
                    .touching(Some(&report.host), Side::Inputs, &added, earliest)?
                    .into_iter()
                    .map(|it| it.0),
            );
            staged.extend(added);
        }
    }
    Ok(findings)
}

/// The deeds from the secret to this read, where the file still held it.
fn chain_to(
    graph: &Graph,
    turn: &Turn,
    read: &Step,
    config: &Config,
) -> Result<Option<Vec<Deed>>, Problem> {
    let span = (read.time.minus(config.labels.strong_lasts), read.time);
    let Some(mut chain) = graph.staging(&turn.party, read.id(), span)? else { return Ok(None) };
    let Some(write) = chain.last() else { return Ok(None) };
    if (&write.party, write.step.turn) == (&turn.party, turn.number) {
        return Ok(None);
    }
    let (written, ids) = (write.step.time, HashSet::from([read.id()]));
    let ends_it = |it: &Step| {
        it.capability == Capability::Delete
            && it.has_worked()
            && it.id() == read.id()
            && (written..read.time).contains(&it.time)
    };
    for (key, _) in graph
        .touching(Some(&turn.party.host), Side::Outputs, &ids, written)?
        .into_iter()
        .take(WORK_LIMIT)
    {
        if graph.turn(&key)?.is_some_and(|it| it.steps.iter().any(ends_it)) {
            return Ok(None);
        }
    }
    chain.push(turn.deed(read));
    Ok(Some(chain))
}

/// An agent's own chain is its sensor's to judge, and so are the agent's calls to its model.
fn sent_by_another(turn: &Turn, chain: &[Deed]) -> Vec<Finding> {
    let is_another =
        |it: &Deed| (&it.party.agent, &it.party.user) != (&turn.party.agent, &turn.party.user);
    let Some(read) = chain.last().filter(|_| chain.iter().any(is_another)) else {
        return Vec::new();
    };
    let connects = turn.steps.iter().any(|it| it.sends() && it.operation != "lookup");
    let sends = turn
        .steps
        .iter()
        .filter(|it| it.sends() && it.depth > 0 && !(connects && it.operation == "lookup"));
    let finding = |send: &Step| Finding {
        pattern: Pattern::StagedSend,
        matter: [
            &turn.party.host,
            &turn.party.session_id,
            &read.step.resource_hash,
            &send.resource_hash,
        ]
        .map(String::as_str)
        .join(" "),
        revision: 1,
        is_firm: true,
        deeds: chain.iter().cloned().chain([turn.deed(send)]).collect(),
    };
    sends.take(SENDS_LIMIT).map(finding).collect()
}

/// The files that this turn stages: those that its sensor has labelled, or its few copies of a
/// staged one, which that sensor may know nothing of.
fn stagings(turn: &Turn, source: Option<&Vec<Deed>>) -> Vec<Vec<Deed>> {
    let holds_data =
        |it: &&Step| it.writes() && matches!(&*it.operation, "open" | "rename" | "link");
    let writes = turn.steps.iter().filter(holds_data);
    let (before, writes): (Vec<Deed>, Vec<&Step>) = match source {
        Some(chain) if chain.len() < CHAIN_LIMIT => {
            let is_copy = |it: &&Step| {
                it.depth > 0 && matches!(&*it.resource_class, "temp" | "workspace" | "home")
            };
            let is_few = writes.clone().filter(is_copy).count() <= COPY_LIMIT;
            let read = chain.last().map(|it| it.step.id());
            (
                chain.clone(),
                writes
                    .filter(|it| (it.labelled || (is_few && is_copy(it))) && Some(it.id()) != read)
                    .collect(),
            )
        }
        _ => {
            let secrets =
                turn.steps.iter().filter(|it| it.capability == Capability::Auth && it.has_worked());
            (
                secrets.take(SECRETS_SHOWN).map(|it| turn.deed(it)).collect(),
                writes.filter(|it| it.labelled).collect(),
            )
        }
    };
    writes
        .into_iter()
        .take(LABELLED_LIMIT)
        .map(|write| before.iter().cloned().chain([turn.deed(write)]).collect())
        .collect()
}
