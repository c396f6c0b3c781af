//! Who started whom: each process's depth, agent depth and turn.
//!
//! All three are inherited at fork and settled at exec, so reparenting changes none of them.

mod exec;
mod file_tools;
mod found;
mod purpose;
mod turns;

use std::{collections::VecDeque, net::SocketAddr, sync::Arc};

use foldhash::HashMap;
use sensor_model::{
    action::{Action, Step},
    config::{Config, Habits},
    event::{Actor, Credentials},
    image::Image,
    recent::Recent,
    time::Time,
    turn::{TurnId, is_housekeeping},
};

use self::{file_tools::FileTools, turns::Turns};
pub use self::{
    found::{Roster, SavedProcess},
    turns::{Cause, TurnChange, TurnKind},
};

/// Well over what the kernel follows, since a lost exit leaves its process here.
const PROCESS_LIMIT: usize = 65_536;
const DEPARTED_LIMIT: usize = 4096;
const CLIENT_LIMIT: usize = 64;
const HANDED_PEER_LIMIT: usize = 64;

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
    /// The peers of the connections that it has inherited at its exec, or received since.
    handed_peers: Arc<VecDeque<SocketAddr>>,
    role: Role,
    /// The nearest agent at or above this process.
    agent: Arc<Image>,
    /// Whether this is a shell that lives on, and takes a new turn with each command.
    dispatches: bool,
    /// Whether only shells and launchers stand between the session's agent and this process.
    is_direct: bool,
    /// Whether it is, or runs beneath, a program such as an MCP server.
    is_server: bool,
    /// Whether it is a server that has paused since its start, so that what it does is on request.
    is_past_startup: bool,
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

    pub fn is_server(&self) -> bool {
        self.is_server
    }

    /// Whether it is a server that has just been woken, and has done no work yet.
    pub fn awaits_call(&self) -> bool {
        self.is_server && self.is_past_startup && is_housekeeping(self.turn)
    }

    /// Whether it is the session's agent, and no shell whose commands are its tool calls.
    pub fn uses_file_tools(&self) -> bool {
        self.is_main_agent() && !self.dispatches && !self.image.program.is_shell()
    }

    /// Whether it is part of one command, and not the agent or a shell that serves many.
    pub fn is_in_command(&self) -> bool {
        !self.is_main_agent() && !self.dispatches
    }

    /// Whether it is a shell that lives on, and takes a new turn with each command.
    pub fn serves_commands(&self) -> bool {
        self.dispatches
    }

    pub fn note_handed_peer(&mut self, peer: SocketAddr) {
        if !self.handed_peers.contains(&peer) {
            let peers = Arc::make_mut(&mut self.handed_peers);
            peers.push_front(peer);
            peers.truncate(HANDED_PEER_LIMIT);
        }
    }

    /// A fork shares its parent's image. A shell has none of the sockets that its subshells make.
    fn may_have_socket(&self, send: &Action) -> bool {
        let is_of_subshell = self.dispatches && self.actor.pid != send.pid;
        (Arc::ptr_eq(&self.image, &send.image) && !is_of_subshell)
            || send.resource.address.is_some_and(|peer| self.handed_peers.contains(&peer))
    }
}

pub struct Lineage {
    processes: HashMap<u32, Process>,
    departed: Recent<u32, Time>,
    /// The last processes that may have asked a server to start something. They may have ended since.
    clients: Recent<(u32, u64), Process>,
    turns: Turns,
    root: Option<Actor>,
    latest_command: Option<TurnId>,
    agent_name: String,
    pub config: Arc<Config>,
    pub file_tools: FileTools,
}

impl Lineage {
    pub fn new(agent_name: &str, config: Arc<Config>) -> Self {
        Self {
            processes: HashMap::default(),
            departed: Recent::new(DEPARTED_LIMIT),
            clients: Recent::new(CLIENT_LIMIT),
            turns: Turns::new(),
            root: None,
            latest_command: None,
            agent_name: agent_name.to_owned(),
            config,
            file_tools: FileTools::default(),
        }
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn actors(&self) -> impl Iterator<Item = Actor> {
        self.processes.values().map(|process| process.actor)
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values()
    }

    /// The processes of the turn that may have the socket of this send.
    pub fn socket_holders(&self, send: &Action, turn: TurnId) -> impl Iterator<Item = &Process> {
        self.processes()
            .filter(move |process| process.turn == turn && process.may_have_socket(send))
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
            None => self.without_parent(actor, now),
        };
        self.turns.enter(process.turn);
        self.processes.insert(actor.pid, process);
    }

    pub fn note_client(&mut self, pid: u32) {
        if let Some(client) = self.processes.get(&pid) {
            self.clients.insert((pid, client.actor.start), client.clone());
        }
    }

    /// Takes in a process that a server has started, as if the client that asked for it had forked it.
    pub fn take_over(&mut self, actor: Actor, client: Actor, now: Time) {
        let Some(client) = self.clients.get(&(client.pid, client.start)).cloned() else { return };
        self.exit(actor.pid, now);
        let turn = match self.turns.is_open(client.turn) {
            true => client.turn,
            false => self.turns.begin(TurnKind::Background, now),
        };
        self.turns.enter(turn);
        self.processes.insert(actor.pid, Process { actor, turn, found: None, ..client });
    }

    fn without_parent(&mut self, actor: Actor, now: Time) -> Process {
        let is_root = *self.root.get_or_insert(actor) == actor;
        let image = Arc::new(Image::unknown(actor.pid));
        let kind = if is_root { TurnKind::Housekeeping } else { TurnKind::Background };
        Process {
            actor,
            agent: image.clone(),
            image,
            depth: u8::from(!is_root),
            agent_depth: 0,
            turn: self.turns.begin(kind, now),
            credentials: None,
            previous: None,
            handed_peers: Arc::default(),
            role: if is_root { Role::Starting } else { Role::Tool },
            dispatches: false,
            is_direct: false,
            is_server: false,
            is_past_startup: false,
            found: None,
        }
    }

    fn forget_oldest(&mut self, now: Time) {
        let mut actors: Vec<Actor> = self.processes.values().map(|process| process.actor).collect();
        actors.retain(|actor| Some(*actor) != self.root);
        actors.sort_unstable_by_key(|actor| (actor.start, actor.pid));
        actors.iter().take(PROCESS_LIMIT / 8).for_each(|actor| self.exit(actor.pid, now));
    }

    /// After a pause, a long-lived process is working on something new.
    fn wake(&mut self, pid: u32, now: Time) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let from = process.turn;
        if !is_housekeeping(from) && !process.is_main_agent() {
            self.file_tools.note_activity(now);
        }
        if self.turns.touch(from, now) < self.config.capture.turn_pause {
            return;
        }
        let like = |kind| if is_housekeeping(from) { TurnKind::Housekeeping } else { kind };
        if process.dispatches {
            let to = self.turns.continue_as(from, like(TurnKind::ToolCall), Cause::Pause, now);
            self.turns.transfer(&mut process.turn, to);
        } else if process.is_server {
            // It is a tool call once the server does some work.
            process.is_past_startup = true;
            let to = self.turns.continue_as(from, TurnKind::Housekeeping, Cause::Pause, now);
            self.move_where(|process| process.turn == from, to);
        } else if process.depth > 0 && self.latest_command.is_some_and(|latest| latest != from) {
            let to = self.turns.continue_as(from, like(TurnKind::Background), Cause::Pause, now);
            self.move_where(|process| process.turn == from, to);
        }
    }

    fn move_where(&mut self, is_moved: impl Fn(&Process) -> bool, to: TurnId) {
        // So that a turn which nobody enters is closed too.
        self.turns.enter(to);
        for process in self.processes.values_mut().filter(|process| is_moved(process)) {
            self.turns.transfer(&mut process.turn, to);
        }
        self.turns.leave(to);
    }

    /// Those of the session's agent, or of the agent that a process runs beneath.
    pub fn habits(&self, process: &Process) -> Option<&Habits> {
        self.config.habits_of(process.agent.program.profile.as_deref().unwrap_or(&self.agent_name))
    }

    /// Whether the agent begins a tool call with this action on one of the user's files.
    pub fn use_file_tool(&mut self, action: &Action) -> bool {
        let begins = self.file_tools.begins_call(action, self.config.capture.turn_pause);
        if self.file_tools.is_indexing() {
            self.turns.discount(action.turn);
        }
        begins
    }

    pub fn is_open(&self, turn: TurnId) -> bool {
        self.turns.is_open(turn)
    }

    pub fn is_latest_call(&self, turn: TurnId) -> bool {
        self.latest_command == Some(turn)
    }

    /// Moves the processes of this action's turn to a new tool call.
    pub fn begin_call(&mut self, action: &Action) -> TurnId {
        let from = action.turn;
        let to = self.turns.continue_as(from, TurnKind::ToolCall, Cause::SameWork, action.time);
        self.move_where(|process| process.turn == from, to);
        self.latest_command = Some(to);
        to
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
            && !is_housekeeping(shell.turn)
        {
            let next =
                self.turns.continue_as(shell.turn, TurnKind::ToolCall, Cause::NextCommand, now);
            self.turns.transfer(&mut shell.turn, next);
            self.latest_command = Some(next);
        }
        self.turns.leave(process.turn);
    }
}
