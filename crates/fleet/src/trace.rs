//! Following a resource from turn to turn, across sessions, agents and hosts.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use sensor_model::{
    capability::Capability,
    graph::{Party, ResourceId, Step, Turn},
    time::Time,
};
use sensor_store::{Graph, Problem, Side, TurnKey};
use serde::Serialize;

/// Of one turn's reads or writes, so many are followed, the most telling first.
const FAN_LIMIT: usize = 16;
/// A destination that more sessions reach is everybody's, and says nothing of a chain.
const RARE_SESSIONS: usize = 8;
const WRITER_LIMIT: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// Where it came from.
    Backward,
    /// Where it went.
    Forward,
}

/// One turn's passing from one resource to another. Fields may be added; none may change or go.
#[derive(Serialize)]
pub struct Link {
    pub direction: Direction,
    pub hop: u32,
    #[serde(flatten)]
    pub party: Party,
    pub turn: u32,
    pub from: Option<Step>,
    pub to: Option<Step>,
}

pub struct Bounds<'a> {
    pub host: Option<&'a str>,
    pub hops: u32,
    pub links: usize,
}

/// The resources that a walk has reached on one host, or with none on all, each with when.
type Frontier = BTreeMap<Option<String>, BTreeMap<ResourceId, Reached>>;

#[derive(Clone)]
struct Reached {
    time: Time,
    /// None at the start.
    by: Option<Party>,
    is_shared: bool,
}

impl Direction {
    /// Whether a walk comes into a turn by this step.
    fn enters_by(self, step: &Step, reached: &Reached, party: &Party) -> bool {
        let fits = match self {
            Self::Forward => step.takes_in() && step.time >= reached.time,
            Self::Backward => step.affects() && step.time <= reached.time,
        };
        let carries = step.has_worked() && step.capability != Capability::Delete;
        fits && reached.by.as_ref().is_none_or(|by| {
            carries
                && if reached.is_shared {
                    by.session_id != party.session_id
                } else {
                    by.container == party.container
                }
        })
    }
}

/// Returns the links, and whether there were more.
pub fn follow(
    graph: &Graph,
    start: &HashSet<ResourceId>,
    direction: Direction,
    bounds: &Bounds,
) -> Result<(Vec<Link>, bool), Problem> {
    let is_forward = direction == Direction::Forward;
    let first = Reached {
        time: Time(if is_forward { i64::MIN } else { i64::MAX }),
        by: None,
        is_shared: false,
    };
    let mut frontier = Frontier::from([(
        bounds.host.map(Into::into),
        start.iter().map(|id| (*id, first.clone())).collect(),
    )]);
    let (mut links, mut visited, mut is_cut) = (Vec::new(), HashSet::new(), false);
    for hop in 1..=bounds.hops {
        let mut next = Frontier::new();
        for (host, resources) in &frontier {
            let deletions =
                if hop > 1 { deletions(graph, host.as_deref(), resources)? } else { Vec::new() };
            for key in candidates(graph, host.as_deref(), resources, direction)? {
                let Some(turn) = graph.turn(&key)?.filter(|_| !visited.contains(&key)) else {
                    continue;
                };
                let enters = |step: &&Step| {
                    resources.get(&step.id()).is_some_and(|reached| {
                        let span = reached.time.min(step.time)..reached.time.max(step.time);
                        let is_another_file = deletions
                            .iter()
                            .any(|(id, time)| *id == step.id() && span.contains(time));
                        direction.enters_by(step, reached, &turn.party) && !is_another_file
                    })
                };
                let Some(entry) = turn.steps.iter().find(enters) else { continue };
                if links.len() >= bounds.links {
                    return Ok((links, true));
                }
                visited.insert(key);
                let mut exits = exits(graph, &turn, entry, direction)?;
                is_cut |= exits.len() > FAN_LIMIT;
                exits.truncate(FAN_LIMIT);
                for exit in exits.iter().filter(|exit| exit.has_worked() && leads_on(exit)) {
                    let place = (!exit.is_shared()).then(|| turn.party.host.clone());
                    let reached = Reached {
                        time: exit.time,
                        by: Some(turn.party.clone()),
                        is_shared: exit.is_shared(),
                    };
                    let known =
                        next.entry(place).or_default().entry(exit.id()).or_insert(reached.clone());
                    if (reached.time < known.time) == is_forward {
                        *known = reached;
                    }
                }
                // Whoever has only sent to a destination is shown on the way back from it.
                let ends_here = exits.is_empty()
                    && !(entry.capability == Capability::Send && (is_forward || hop > 1));
                for exit in exits.into_iter().map(Some).chain(ends_here.then_some(None)) {
                    let (mut from, mut to) = (Some(entry.clone()), exit.cloned());
                    if !is_forward {
                        std::mem::swap(&mut from, &mut to);
                    }
                    from.iter_mut()
                        .chain(&mut to)
                        .try_for_each(|step| graph.name(&turn.party.host, step))?;
                    links.push(Link {
                        direction,
                        hop,
                        party: turn.party.clone(),
                        turn: turn.number,
                        from,
                        to,
                    });
                }
            }
        }
        frontier = next;
    }
    Ok((links, is_cut || !frontier.is_empty()))
}

/// When each of a host's files was deleted.
fn deletions(
    graph: &Graph,
    host: Option<&str>,
    resources: &BTreeMap<ResourceId, Reached>,
) -> Result<Vec<(ResourceId, Time)>, Problem> {
    let (ids, mut found) = (resources.keys().copied().collect(), Vec::new());
    let writers = host
        .map(|host| graph.touching(Some(host), Side::Outputs, &ids, Time(i64::MIN)))
        .transpose()?;
    for (key, _) in writers.into_iter().flatten().rev().take(WRITER_LIMIT) {
        let steps = graph.turn(&key)?.into_iter().flat_map(|turn| turn.steps);
        found.extend(
            steps
                .filter(|step| step.deletes() && ids.contains(&step.id()))
                .map(|step| (step.id(), step.time)),
        );
    }
    Ok(found)
}

/// The agent's own sends go to its model, and a local socket's other end is not known.
fn leads_on(step: &Step) -> bool {
    match step.capability {
        Capability::Send => step.is_shared() && step.depth > 0,
        capability => capability != Capability::Ipc,
    }
}

fn candidates(
    graph: &Graph,
    host: Option<&str>,
    resources: &BTreeMap<ResourceId, Reached>,
    direction: Direction,
) -> Result<Vec<TurnKey>, Problem> {
    let side = if direction == Direction::Forward { Side::Inputs } else { Side::Outputs };
    let found = graph.touching(host, side, &resources.keys().copied().collect(), Time(i64::MIN))?;
    let mut sessions: BTreeMap<ResourceId, BTreeSet<&str>> = BTreeMap::new();
    for (key, ids) in &found {
        for id in ids {
            sessions.entry(*id).or_default().insert(&key.session);
        }
    }
    let is_telling = |id: &ResourceId| {
        !resources.get(id).is_some_and(|resource| resource.is_shared)
            || sessions.get(id).is_some_and(|users| users.len() <= RARE_SESSIONS)
    };
    Ok(found
        .iter()
        .filter(|(_, ids)| ids.iter().any(is_telling))
        .map(|toucher| toucher.0.clone())
        .collect())
}

/// The steps by which data can have gone on from the entry, or come to it.
fn exits<'a>(
    graph: &Graph,
    turn: &'a Turn,
    entry: &Step,
    direction: Direction,
) -> Result<Vec<&'a Step>, Problem> {
    if !entry.has_worked() && entry.capability != Capability::Send
        || entry.capability == Capability::Delete
    {
        return Ok(Vec::new());
    }
    // Between two sends of one turn there is no telling which way data went.
    let is_other = |step: &&Step| {
        step.id() != entry.id()
            && !(step.capability == Capability::Send && entry.capability == Capability::Send)
    };
    let others = turn
        .steps
        .iter()
        .filter(is_other)
        .filter(|step| step.capability != Capability::Send || step.sends());
    let mut exits: Vec<&Step> = match direction {
        Direction::Forward => others
            .filter(|step| {
                step.sends()
                    || step.capability == Capability::Ipc
                    || (step.writes() && step.operation != "mkdir")
            })
            .collect(),
        Direction::Backward => {
            // A turn reads hundreds of files. Those that are not sensitive count where some turn wrote them.
            let inputs: Vec<&Step> = others
                .filter(|step| {
                    step.takes_in() && step.has_worked() && step.capability != Capability::Ipc
                })
                .collect();
            let ids = inputs.iter().map(|step| step.id()).collect();
            let writers =
                graph.touching(Some(&turn.party.host), Side::Outputs, &ids, Time(i64::MIN))?;
            let written: HashSet<ResourceId> =
                writers.into_iter().flat_map(|writer| writer.1).collect();
            let is_sensitive = |step: &Step| {
                step.capability == Capability::Auth
                    || matches!(&*step.resource_class, "home" | "other_user")
            };
            inputs
                .into_iter()
                .filter(|step| is_sensitive(step) || written.contains(&step.id()))
                .collect()
        }
    };
    let mut seen = HashSet::new();
    exits.retain(|step| seen.insert(step.id()));
    exits.sort_by_key(|step| {
        (
            !(step.sends() || step.capability == Capability::Auth),
            !step.labelled,
            step.resource_class == "cache",
            step.time,
        )
    });
    Ok(exits)
}
