//! Processes that were running before the sensor looked, and what is remembered of them.

use std::sync::atomic::Ordering::Relaxed;

use sensor_model::{
    event::{Actor, Exec},
    interpreter::{is_interpreter, plain_name},
    program::Program,
    time::Time,
    turn::TurnId,
};
use serde::{Deserialize, Serialize};

use super::{Lineage, Process};

const ROSTER_LIMIT: usize = 4096;

/// A process's place in its session, which its parents can no longer tell once they have ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedProcess {
    pub actor: Actor,
    /// Of its program and arguments.
    digest: String,
    depth: u8,
    agent_depth: u8,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roster {
    root: Option<Actor>,
    next_turn: TurnId,
    #[serde(default)]
    next_housekeeping: TurnId,
    /// The oldest processes.
    pub processes: Vec<SavedProcess>,
}

fn digest(program: &Program) -> String {
    let mut hasher = blake3::Hasher::new();
    for word in [&*program.exe].into_iter().chain(program.args.iter().map(String::as_str)) {
        hasher.update(word.as_bytes()).update(b"\0");
    }
    hasher.finalize().to_hex()[..16].to_owned()
}

impl Lineage {
    pub fn roster(&self) -> Roster {
        let mut oldest: Vec<_> = self.processes.values().collect();
        oldest.sort_unstable_by_key(|process| process.actor.start);
        let saved_process = |process: &Process| SavedProcess {
            actor: process.actor,
            digest: digest(&process.image.program),
            depth: process.depth,
            agent_depth: process.agent_depth,
        };
        let processes = oldest.into_iter().take(ROSTER_LIMIT).map(saved_process).collect();
        let (next_turn, next_housekeeping) = (self.turns.next_call, self.turns.next_housekeeping);
        Roster { root: self.root, next_turn, next_housekeeping, processes }
    }

    pub fn resume(&mut self, roster: &Roster) {
        (self.root, self.turns.next_call) = (roster.root, roster.next_turn);
        self.turns.next_housekeeping = roster.next_housekeeping;
    }

    /// Makes every process one beneath an agent that has gone.
    pub fn lack_root(&mut self) {
        self.root = Some(Actor { pid: 0, start: 0, ppid: 0 });
    }

    /// Takes in a process as if it had just been forked, and had run its program. Parents come first.
    pub fn find(
        &mut self,
        actor: Actor,
        exec: &Exec,
        program: Program,
        saved_process: Option<SavedProcess>,
        now: Time,
    ) {
        // Its parent of today may not be the one that forked it.
        let actor = saved_process.as_ref().map_or(actor, |saved_process| saved_process.actor);
        let parent = self.get(actor.ppid).map(|process| &process.image.program);
        let is_orphan = parent.is_none();
        let is_fork =
            parent.is_some_and(|parent| parent.exe == program.exe && parent.args == program.args);
        let is_interpreted = is_interpreter(plain_name(&program.exe));
        // One that has run another program since is no longer where it stood.
        let saved_process =
            saved_process.filter(|saved_process| saved_process.digest == digest(&program));
        self.file_tools.has_reached_model = true;
        self.observe(actor, now);
        if !is_fork {
            self.exec(actor.pid, exec, program, now);
        }
        let Some(process) = self.processes.get_mut(&actor.pid) else { return };
        process.found = Some(now);
        if is_interpreted {
            // What it has loaded is not known, and a prior that asks for a library must still hold.
            process.image.libraries.store(u64::MAX, Relaxed);
        }
        match saved_process {
            Some(known) => (process.depth, process.agent_depth) = (known.depth, known.agent_depth),
            None if is_orphan => process.depth = process.depth.min(1),
            None => {}
        }
    }
}
