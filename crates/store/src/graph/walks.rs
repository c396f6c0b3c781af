//! Finding turns in the graph, and loading them.

use std::collections::{BTreeSet, HashSet};

use rusqlite::{params, params_from_iter, types::Value};
use sensor_model::{
    graph::{Party, ResourceId, Turn},
    time::Time,
};

use super::{Graph, unpack_ids};
use crate::{Problem, packing::unpack};

/// An agent's own turn can last for hours. Only so many of its latest snapshots are loaded.
const PIECE_LIMIT: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Inputs,
    Outputs,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TurnKey {
    pub host: String,
    pub session: String,
    pub turn: u32,
}

impl Graph<'_> {
    /// The turns that have one of these resources on that side, and have not ended before `since`.
    /// They come in the order of their storing, each with the resources that it has.
    pub fn touching(
        &self,
        host: Option<&str>,
        side: Side,
        wanted: &HashSet<ResourceId>,
        since: Time,
    ) -> Result<Vec<(TurnKey, Vec<ResourceId>)>, Problem> {
        let column = if side == Side::Inputs { "inputs" } else { "outputs" };
        let of_host = if host.is_some() { "AND host = ?2" } else { "" };
        let mut query = self.0.prepare_cached(&format!(
            "SELECT host, session, turn, {column} FROM graph_turns WHERE ended >= ?1 {of_host}"
        ))?;
        let values =
            [Value::from(since.0)].into_iter().chain(host.map(|host| host.to_owned().into()));
        let (mut rows, mut found) = (query.query(params_from_iter(values))?, Vec::new());
        while let Some(row) = rows.next()? {
            let ids = row.get_ref(3)?.as_blob().map_err(rusqlite::Error::from)?;
            let met: Vec<ResourceId> = unpack_ids(ids).filter(|id| wanted.contains(id)).collect();
            if !met.is_empty() {
                found.push((
                    TurnKey { host: row.get(0)?, session: row.get(1)?, turn: row.get(2)? },
                    met,
                ));
            }
        }
        Ok(found)
    }

    pub fn has_any(&self, wanted: &HashSet<ResourceId>) -> Result<bool, Problem> {
        let has =
            |side| self.touching(None, side, wanted, Time(i64::MIN)).map(|turns| !turns.is_empty());
        Ok(has(Side::Outputs)? || has(Side::Inputs)?)
    }

    pub fn turn(&self, key: &TurnKey) -> Result<Option<Turn>, Problem> {
        let mut query = self.0.prepare_cached(
            "SELECT agent, user, container, steps FROM graph_turns AS t INDEXED BY graph_turns_by_turn JOIN graph_snapshots AS s ON s.number = snapshot
             WHERE (t.session, turn, t.host) = (?1, ?2, ?3) ORDER BY t.number DESC LIMIT ?4",
        )?;
        let mut turn = None;
        for row in query
            .query_map(params![key.session, key.turn, key.host, PIECE_LIMIT], |row| {
                <(_, _, _, Vec<u8>)>::try_from(row)
            })?
        {
            let (agent, user, container, packed) = row?;
            let party = Party {
                host: key.host.clone(),
                agent,
                user,
                session_id: key.session.clone(),
                container,
            };
            turn.get_or_insert(Turn { party, number: key.turn, steps: Vec::new() })
                .steps
                .extend(unpack(&packed)?);
        }
        turn.iter_mut().for_each(|turn| turn.steps.sort_by_key(|step| step.time));
        Ok(turn)
    }

    /// Hands over each stored piece of a turn, until `each` returns false.
    pub fn each_piece(
        &self,
        host: Option<&str>,
        mut each: impl FnMut(Turn) -> Result<bool, Problem>,
    ) -> Result<(), Problem> {
        let mut query = self.0.prepare(
            "SELECT t.host, agent, user, t.session, container, turn, steps FROM graph_turns AS t
             CROSS JOIN graph_snapshots AS s ON s.number = snapshot WHERE ?1 IS NULL OR t.host = ?1 ORDER BY t.number",
        )?;
        for row in query.query_map([host], |row| <(_, _, _, _, _, _, Vec<u8>)>::try_from(row))? {
            let (host, agent, user, session_id, container, number, packed) = row?;
            let party = Party { host, agent, user, session_id, container };
            if !each(Turn { party, number, steps: unpack(&packed)? })? {
                break;
            }
        }
        Ok(())
    }

    /// The hashes that have had this name, also as a host with any port.
    pub fn hashes_named(&self, name: &str) -> Result<BTreeSet<String>, Problem> {
        let mut query = self.0.prepare(
            "SELECT hash FROM graph_names WHERE name = ?1 OR host_name = lower(?1) OR instr(name, ?1 || ':') = 1 OR instr(name, '[' || ?1 || ']:') = 1
                 OR host_name || substr(name, length(rtrim(name, '0123456789'))) = lower(?1)",
        )?;
        Ok(query.query_map([name], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}
