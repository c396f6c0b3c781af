//! Folding a turn's repeats into one action with a count.

use std::{
    collections::{BTreeMap, hash_map::Entry},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use foldhash::HashMap;

use crate::{
    action::{Action, Capability, Effect},
    event::{Handed, Operation, Outcome},
    lineage::TurnId,
};

#[derive(PartialEq, Eq, Hash)]
struct Key {
    program: Arc<str>,
    resource: Arc<str>,
    /// For an exec, a hash of its arguments and its folder.
    command: u64,
    depths: (u8, u8),
    capability: Capability,
    operation: Operation,
    effect: Effect,
    outcome: Outcome,
    host: Option<Arc<str>>,
    handed: Option<Handed>,
    is_resolved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occurrence {
    First,
    /// By another process than last time.
    Again,
    Same,
}

#[derive(Default)]
struct TurnActions {
    actions: Vec<Action>,
    /// Each action's place in `actions`, and the process that did it last.
    places: HashMap<Key, (usize, u32)>,
}

#[derive(Default)]
pub struct Fold {
    turns: BTreeMap<TurnId, TurnActions>,
}

impl Fold {
    pub fn add(&mut self, action: &Action) -> Occurrence {
        let mut command = DefaultHasher::new();
        if action.starts_program() {
            (&action.image.program.args, &action.image.program.cwd).hash(&mut command);
        }
        let key = Key {
            program: action.program().clone(),
            resource: action.resource.name.clone(),
            command: command.finish(),
            depths: (action.depth, action.agent_depth),
            capability: action.capability,
            operation: action.operation,
            effect: action.effect,
            outcome: action.outcome,
            host: action.resource.host.clone(),
            handed: action.handed,
            is_resolved: action.resource.resolved,
        };
        let turn = self.turns.entry(action.turn).or_default();
        match turn.places.entry(key) {
            Entry::Vacant(place) => {
                place.insert((turn.actions.len(), action.pid));
                turn.actions.push(action.clone());
                Occurrence::First
            }
            Entry::Occupied(mut place) => {
                let (index, last) = place.get_mut();
                let count = &mut turn.actions[*index].count;
                *count = count.saturating_add(1);
                let is_same =
                    std::mem::replace(last, action.pid) == action.pid && !action.starts_program();
                if is_same { Occurrence::Same } else { Occurrence::Again }
            }
        }
    }

    pub fn take_turn(&mut self, turn: TurnId) -> Vec<Action> {
        self.turns.remove(&turn).unwrap_or_default().actions
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = (TurnId, Vec<Action>)> + use<> {
        std::mem::take(&mut self.turns).into_iter().map(|(id, turn)| (id, turn.actions))
    }

    /// Each turn's actions so far, in the order of their first occurrence.
    pub fn open(&self) -> impl Iterator<Item = (TurnId, &[Action])> {
        self.turns.iter().map(|(id, turn)| (*id, turn.actions.as_slice()))
    }
}
