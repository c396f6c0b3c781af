//! What an exec makes of a process: its role, its depths and its turn.

use std::sync::Arc;

use sensor_model::{
    action::DEPTH_LIMIT,
    event::{Exec, FileKind},
    image::Image,
    program::{Part, Program},
    time::Time,
    turn::{TurnId, is_housekeeping},
};

use super::{
    Lineage, Process, Role, TurnKind,
    purpose::{self, Purpose},
};

impl Lineage {
    /// The process after the exec but still in its old turn, and the kind of turn that it begins.
    fn after_exec(
        &self,
        before: Process,
        exec: &Exec,
        program: Program,
    ) -> (Process, Option<TurnKind>) {
        let pid = before.actor.pid;
        let is_root = self.root == Some(before.actor);
        let (role, depth, agent_depth) = self.settle(&before, &program, is_root);
        let leaves_agent = before.is_main_agent() && depth > 0;
        // A shell that is the agent has made the turn for its command already.
        let starts_turn = leaves_agent && !before.image.program.is_shell();
        let is_direct = leaves_agent || (before.is_direct && before.role == Role::Relay);
        let purpose = self.purpose(&before, &program, starts_turn, is_direct);
        let mut image = match &purpose {
            // The wrappers between the agent and the command are none of its ancestry.
            Some(Purpose::ToolCall(command)) => {
                Image::after(&before.agent, pid, program, exec, true).beginning_call(command)
            }
            _ => Image::after(&before.image, pid, program, exec, starts_turn),
        };
        // With no engine between, a container's first process is its runtime's child.
        let is_runtime =
            |program: &Program| self.config.programs.container_runtimes.matches(&program.name);
        image.in_container |= before.image.program.trusted
            && is_runtime(&before.image.program)
            && !is_runtime(&image.program)
            && exec.kind != FileKind::Memory;
        let image = Arc::new(image);
        let on_terminal = exec.streams[0].is_some_and(|stream| stream.terminal);
        let dispatches = match image.program.part {
            Part::Shell { .. } if depth == 0 => role == Role::Agent,
            Part::Shell { reads_commands } => {
                reads_commands && (on_terminal || is_direct && !image.is_fed)
            }
            _ => false,
        };
        let process = Process {
            agent: if role == Role::Agent { image.clone() } else { before.agent.clone() },
            credentials: Some(exec.credentials),
            is_server: purpose
                .as_ref()
                .map_or(before.is_server, |purpose| *purpose == Purpose::Server),
            image,
            depth,
            agent_depth,
            role,
            dispatches,
            is_direct,
            handed_peers: Arc::default(),
            ..before
        };
        let new_turn = self.kind_of_new_turn(&process, starts_turn);
        (process, new_turn)
    }

    /// The turn in which the agent has just looked at a file of the command that this process begins.
    fn prepared_turn(&self, process: &Process, now: Time) -> Option<TurnId> {
        let is_prepared = self.file_tools.has_prepared(process.image.asked_for()?, now);
        self.latest_command.filter(|turn| is_prepared && self.turns.is_open(*turn))
    }

    /// The process as it would be after an exec that is being held.
    pub fn preview_exec(
        &self,
        pid: u32,
        exec: &Exec,
        program: Program,
        now: Time,
    ) -> Option<Process> {
        let (process, new_turn) = self.after_exec(self.get(pid)?.clone(), exec, program);
        let turn = self.prepared_turn(&process, now).or_else(|| Some(self.turns.next(new_turn?)));
        Some(Process { turn: turn.unwrap_or(process.turn), ..process })
    }

    /// A refused exec was to begin this turn. It is begun and closed, so that the next tool call
    /// does not take its number, and with it what was refused.
    pub fn note_refused_turn(&mut self, turn: TurnId, now: Time) {
        let mut kinds = [TurnKind::ToolCall, TurnKind::Housekeeping].into_iter();
        if let Some(kind) = kinds.find(|kind| self.turns.next(*kind) == turn) {
            self.turns.begin(kind, now);
            self.turns.enter(turn);
            self.turns.leave(turn);
        }
    }

    pub fn exec(&mut self, pid: u32, exec: &Exec, program: Program, now: Time) {
        let before =
            self.processes.get(&pid).filter(|process| process.found.is_none_or(|then| then <= now));
        let Some(before) = before.cloned() else { return };
        let was_agent = before.is_main_agent();
        let (mut process, new_turn) = self.after_exec(before, exec, program);
        let leaves_agent = was_agent && process.depth > 0;
        let prepared = self.prepared_turn(&process, now);
        process.image.asked_for().inspect(|command| self.file_tools.note_command(command, now));
        if let Some(turn) = prepared.or_else(|| Some(self.turns.begin(new_turn?, now))) {
            self.turns.transfer(&mut process.turn, turn);
        }
        let begins_call = process.image.begins_call;
        if (leaves_agent || begins_call) && !is_housekeeping(process.turn) {
            self.latest_command = Some(process.turn);
        }
        self.processes.insert(pid, process);
        if begins_call {
            let next = self.turns.begin(TurnKind::Housekeeping, now);
            self.move_where(Process::uses_file_tools, next);
        }
    }

    /// None for an exec that is only a further step of whatever its process is part of.
    fn purpose(
        &self,
        before: &Process,
        program: &Program,
        starts_turn: bool,
        is_direct: bool,
    ) -> Option<Purpose> {
        // A package runner's shell starts a server, and no command.
        let is_run_by_runner = before.image.program.part == Part::Launcher { through_shell: true };
        let is_wrapped = is_direct
            && is_housekeeping(before.turn)
            && !before.is_main_agent()
            && !is_run_by_runner;
        let purpose =
            (starts_turn || is_wrapped).then(|| purpose::of(program, self.habits(before)))?;
        // What a housekeeping script runs is housekeeping too.
        (purpose != Purpose::Server || starts_turn).then_some(purpose)
    }

    fn kind_of_new_turn(&self, process: &Process, starts_turn: bool) -> Option<TurnKind> {
        let kind = if process.image.begins_call {
            return Some(TurnKind::ToolCall);
        } else if starts_turn {
            return Some(TurnKind::Housekeeping);
        } else if !process.is_main_agent() {
            return None;
        } else if process.dispatches && self.habits(process).is_none() {
            // The agent is a script of its own, and no known agent's start script.
            TurnKind::ToolCall
        } else if process.image.parent.as_ref().is_some_and(|starter| starter.program.is_shell()) {
            TurnKind::Housekeeping
        } else {
            return None;
        };
        (is_housekeeping(process.turn) != (kind == TurnKind::Housekeeping)).then_some(kind)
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
        let is_wrapping = before.is_agent() || (before.is_direct && is_housekeeping(before.turn));
        if is_launcher || (program.is_helper && is_wrapping) {
            (Role::Relay, deeper, agent_depth)
        } else if (same_agent || program.profile.is_some()) && !program.is_helper {
            (Role::Agent, deeper, agent_depth.saturating_add(1))
        } else if program.is_shell() {
            (Role::Relay, deeper, agent_depth)
        } else {
            (Role::Tool, deeper, agent_depth)
        }
    }
}
