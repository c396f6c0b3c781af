//! Who started whom: each process's depth, agent depth and turn.
//!
//! All three are inherited at fork and settled at exec, so reparenting changes none of them.

mod found;
mod program;
mod turns;

use std::sync::{Arc, atomic::AtomicU64};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use self::turns::Turns;
pub use self::{
    found::{Roster, Standing},
    program::{Part, Program, interpreter_names, is_interpreter, plain_name},
    turns::{TurnChange, TurnId},
};
use crate::{
    action::Step,
    event::{Actor, Credentials, Exec, FileKind, Stream},
    recent::Recent,
    time::{Span, Time},
};

pub const DEPTH_LIMIT: u8 = 7;
/// How many programs an ancestry holds. Beyond that, each new one takes the place of the last.
const ANCESTRY_LIMIT: u8 = 32;
/// Well over what the kernel follows, since a lost exit leaves its process here.
const PROCESS_LIMIT: usize = 65_536;
const DEPARTED_LIMIT: usize = 4096;

/// One exec: a program, and the one that started it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Image {
    pub pid: u32,
    pub program: Program,
    #[serde(skip)]
    pub parent: Option<Arc<Image>>,
    pub streams: [Option<Stream>; 3],
    /// Whether a shell has redirected or piped something into it.
    pub is_fed: bool,
    /// Whether its output goes into a pipe that was made within the session's command.
    pub pipes_out: bool,
    /// A bit for each library that a prior asks for, set once the program has loaded it.
    pub libraries: AtomicU64,
    generation: u8,
}

impl Image {
    /// This image, then those above it.
    pub fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |image| image.parent.as_deref())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// A launcher on the way to the agent.
    Starting,
    /// An agent or a sub-agent, a fork of one, or its relaunch.
    Agent,
    /// A shell or a launcher, which shares its depth with what it runs.
    Relay,
    Tool,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub actor: Actor,
    pub image: Arc<Image>,
    pub depth: u8,
    pub agent_depth: u8,
    pub turn: TurnId,
    /// None before the session's first exec.
    pub credentials: Option<Credentials>,
    pub previous: Option<Step>,
    role: Role,
    /// The nearest agent at or above this process.
    agent: Arc<Image>,
    /// Whether this is a shell that lives on, and takes a new turn with each command.
    dispatches: bool,
    /// Whether only shells and launchers stand between the session's agent and this process.
    is_direct: bool,
    /// When it was found running. An exec from before then is in its image already.
    found: Option<Time>,
}

impl Process {
    pub fn is_agent(&self) -> bool {
        self.role == Role::Agent
    }

    fn is_main_agent(&self) -> bool {
        self.is_agent() && self.agent_depth == 0
    }
}

pub struct Lineage {
    processes: HashMap<u32, Process>,
    departed: Recent<u32, Time>,
    turns: Turns,
    root: Option<Actor>,
    latest_command: Option<TurnId>,
    agent_name: String,
    pub pause: Span,
}

impl Lineage {
    pub fn new(agent_name: &str, pause: Span) -> Self {
        Self {
            processes: HashMap::default(),
            departed: Recent::new(DEPARTED_LIMIT),
            turns: Turns::default(),
            root: None,
            latest_command: None,
            agent_name: agent_name.to_owned(),
            pause,
        }
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    /// Whether this very process is of the session, or the one that forked it.
    pub fn has_or_forked(&self, actor: Actor) -> bool {
        self.get(actor.pid).is_some_and(|it| it.actor.start == actor.start)
            || self.get(actor.ppid).is_some_and(|it| it.actor.start <= actor.start)
    }

    pub fn actors(&self) -> impl Iterator<Item = Actor> {
        self.processes.values().map(|process| process.actor)
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values()
    }

    pub fn count(&self) -> usize {
        self.processes.len()
    }

    pub fn root(&self) -> Option<Actor> {
        self.root
    }

    /// When a process of this session with that id last ended.
    pub fn departure(&self, pid: u32) -> Option<Time> {
        self.departed.get(&pid).copied()
    }

    pub fn take_turn_changes(&mut self) -> Vec<TurnChange> {
        self.turns.take_changes()
    }

    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.processes.get(&pid)
    }

    pub fn get_mut(&mut self, pid: u32) -> Option<&mut Process> {
        self.processes.get_mut(&pid)
    }

    /// Notes that a process is active. One that is new takes after its parent, so a fork needs no
    /// more than this, and a lost one costs nothing.
    pub fn observe(&mut self, actor: Actor, now: Time) {
        match self.processes.get(&actor.pid) {
            Some(known) if known.actor.start == actor.start => return self.wake(actor.pid, now),
            Some(_) => self.exit(actor.pid, now),
            None => {}
        }
        if self.processes.len() >= PROCESS_LIMIT {
            self.forget_oldest(now);
        }
        self.wake(actor.ppid, now);
        let process = match self.processes.get(&actor.ppid) {
            Some(parent) => Process { actor, dispatches: false, found: None, ..parent.clone() },
            None => self.without_parent(actor),
        };
        self.turns.enter(process.turn, now);
        self.processes.insert(actor.pid, process);
    }

    fn without_parent(&mut self, actor: Actor) -> Process {
        let is_root = *self.root.get_or_insert(actor) == actor;
        let image = Arc::new(Image {
            pid: actor.pid,
            program: Program::unknown(),
            parent: None,
            streams: [None; 3],
            is_fed: false,
            pipes_out: false,
            libraries: AtomicU64::new(0),
            generation: 0,
        });
        Process {
            actor,
            agent: image.clone(),
            image,
            depth: u8::from(!is_root),
            agent_depth: 0,
            turn: self.turns.begin(),
            credentials: None,
            previous: None,
            role: if is_root { Role::Starting } else { Role::Tool },
            dispatches: false,
            is_direct: false,
            found: None,
        }
    }

    fn forget_oldest(&mut self, now: Time) {
        let mut actors: Vec<Actor> = self.processes.values().map(|it| it.actor).collect();
        actors.retain(|actor| Some(*actor) != self.root);
        actors.sort_unstable_by_key(|actor| (actor.start, actor.pid));
        actors.iter().take(PROCESS_LIMIT / 8).for_each(|actor| self.exit(actor.pid, now));
    }

    /// After a pause, a long-lived process is working on something new.
    fn wake(&mut self, pid: u32, now: Time) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let from = process.turn;
        if self.turns.touch(from, now) < self.pause {
            return;
        }
        if process.dispatches {
            let to = self.turns.begin();
            self.turns.note_continued(from, to);
            self.turns.transfer(&mut process.turn, to, now);
        } else if process.depth > 0 && self.latest_command.is_some_and(|latest| latest != from) {
            let to = self.turns.begin();
            self.turns.note_continued(from, to);
            self.move_all(from, to, now);
        }
    }

    fn move_all(&mut self, from: TurnId, to: TurnId, now: Time) {
        for process in self.processes.values_mut().filter(|process| process.turn == from) {
            self.turns.transfer(&mut process.turn, to, now);
        }
    }

    pub fn exec(&mut self, pid: u32, exec: &Exec, program: Program, now: Time) {
        let before = self.processes.get(&pid).filter(|it| it.found.is_none_or(|then| then <= now));
        let Some(before) = before.cloned() else { return };
        let is_root = self.root == Some(before.actor);
        let (role, depth, agent_depth) = self.settle(&before, &program, is_root);
        let leaves_agent = before.is_main_agent() && depth > 0;
        let starts_turn = leaves_agent && !before.image.program.is_shell();
        let is_direct = leaves_agent || (before.is_direct && before.role == Role::Relay);
        let on_terminal = exec.streams[0].is_some_and(|stream| stream.terminal);
        let image = Arc::new(successor(&before, pid, program, exec, starts_turn));
        let dispatches = match image.program.part {
            Part::Shell { .. } if depth == 0 => role == Role::Agent,
            Part::Shell { reads_commands } => {
                reads_commands && (on_terminal || is_direct && !image.is_fed)
            }
            _ => false,
        };
        let mut process = Process {
            agent: if role == Role::Agent { image.clone() } else { before.agent.clone() },
            credentials: Some(exec.credentials),
            image,
            depth,
            agent_depth,
            role,
            dispatches,
            is_direct,
            ..before
        };
        let agent_turn = process.turn;
        if starts_turn {
            let turn = self.turns.begin();
            self.turns.transfer(&mut process.turn, turn, now);
        }
        if leaves_agent {
            self.latest_command = Some(process.turn);
        }
        self.processes.insert(pid, process);
        if starts_turn {
            let next = self.turns.begin();
            self.move_all(agent_turn, next, now);
        }
    }

    /// The role, depth and agent depth that a process has after an exec.
    fn settle(&self, before: &Process, program: &Program, is_root: bool) -> (Role, u8, u8) {
        let (depth, agent_depth) = (before.depth, before.agent_depth);
        let is_launcher = matches!(program.part, Part::Launcher { .. });
        if before.role == Role::Starting || is_root {
            let on_the_way = before.image.program.part == Part::Launcher { through_shell: true }
                && program.is_shell();
            return (if is_launcher || on_the_way { Role::Starting } else { Role::Agent }, 0, 0);
        }
        let same_agent = program.is_same_as(&before.agent.program);
        // A start script stands for the agent that the session is named after.
        let awaited =
            before.is_main_agent() && program.profile.as_deref() == Some(&self.agent_name);
        if before.is_agent() && (same_agent || awaited) && !program.is_helper {
            return (Role::Agent, depth, agent_depth);
        }
        let deeper = if before.role == Role::Relay { depth } else { (depth + 1).min(DEPTH_LIMIT) };
        if is_launcher || (program.is_helper && before.is_agent()) {
            (Role::Relay, deeper, agent_depth)
        } else if (same_agent || program.profile.is_some()) && !program.is_helper {
            (Role::Agent, deeper, agent_depth.saturating_add(1))
        } else if program.is_shell() {
            (Role::Relay, deeper, agent_depth)
        } else {
            (Role::Tool, deeper, agent_depth)
        }
    }

    /// Closes the turns of the processes that outlive the watching.
    pub fn end(&mut self) {
        let mut turns: Vec<TurnId> =
            self.processes.drain().map(|(_, process)| process.turn).collect();
        turns.sort_unstable();
        turns.into_iter().for_each(|turn| self.turns.leave(turn));
    }

    pub fn exit(&mut self, pid: u32, now: Time) {
        let Some(process) = self.processes.remove(&pid) else { return };
        self.departed.insert(pid, now);
        self.turns.touch(process.turn, now);
        // Output that goes into a pipe is for the rest of a pipeline, or for the next command.
        let ends_command = process.image.pid == pid && !process.image.pipes_out;
        if let Some(shell) = self.processes.get_mut(&process.actor.ppid)
            && ends_command
            && shell.dispatches
            && shell.turn == process.turn
        {
            let next = self.turns.begin();
            self.turns.transfer(&mut shell.turn, next, now);
            self.latest_command = Some(next);
        }
        self.turns.leave(process.turn);
    }
}

/// The image that follows a process's last one. What the agent wires up itself is no pipeline.
fn successor(
    before: &Process,
    pid: u32,
    program: Program,
    exec: &Exec,
    wired_by_agent: bool,
) -> Image {
    let last = &before.image;
    let is_first = last.generation == 0;
    let changed =
        |index: usize| exec.streams[index].filter(|_| exec.streams[index] != last.streams[index]);
    let is_fed = changed(0).map_or(last.is_fed, |input| {
        last.program.is_shell() && matches!(input.kind, FileKind::Pipe | FileKind::Regular)
    });
    let pipes_out = changed(1).map_or(last.pipes_out, |output| {
        matches!(output.kind, FileKind::Pipe | FileKind::Socket) && !wired_by_agent && !is_first
    });
    let parent = match last.generation {
        0 => None,
        ANCESTRY_LIMIT => last.parent.clone(),
        _ => Some(last.clone()),
    };
    let generation = (last.generation + 1).min(ANCESTRY_LIMIT);
    Image {
        pid,
        program,
        parent,
        streams: exec.streams,
        is_fed,
        pipes_out,
        libraries: AtomicU64::new(0),
        generation,
    }
}
