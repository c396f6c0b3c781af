//! One exec: a program, and the one that started it.

use std::sync::{Arc, atomic::AtomicU64};

use serde::{Deserialize, Serialize};

use crate::{
    event::{Exec, FileKind, Stream},
    program::Program,
    text,
};

/// How many programs an ancestry holds. Beyond that, each new one takes the place of the last.
const ANCESTRY_LIMIT: u8 = 32;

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
    /// What the model asked for in the tool call that this is part of.
    #[serde(default)]
    pub command: Option<Arc<str>>,
    /// Whether that tool call began with this exec.
    #[serde(default)]
    pub begins_call: bool,
    /// Whether it runs in a container that the session has started or entered.
    #[serde(default)]
    pub in_container: bool,
    /// Whether a server has started it, as its parent here asked.
    #[serde(default)]
    pub is_handed_over: bool,
    generation: u8,
}

impl Image {
    /// For a process whose exec has not been seen.
    pub fn unknown(pid: u32) -> Self {
        Self {
            pid,
            program: Program::unknown(),
            parent: None,
            streams: [None; 3],
            is_fed: false,
            pipes_out: false,
            libraries: AtomicU64::new(0),
            command: None,
            begins_call: false,
            in_container: false,
            is_handed_over: false,
            generation: 0,
        }
    }

    /// The image that follows `last`. What the agent wires up itself is no pipeline.
    pub fn after(
        last: &Arc<Self>,
        pid: u32,
        program: Program,
        exec: &Exec,
        wired_by_agent: bool,
    ) -> Self {
        let is_first = last.generation == 0;
        let changed = |index: usize| {
            exec.streams[index].filter(|_| exec.streams[index] != last.streams[index])
        };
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
        Self {
            pid,
            program,
            parent,
            streams: exec.streams,
            is_fed,
            pipes_out,
            libraries: AtomicU64::new(0),
            command: last.command.clone(),
            begins_call: false,
            in_container: last.in_container
                || exec.handed_over.is_some_and(|handed| handed.in_container),
            is_handed_over: exec.handed_over.is_some(),
            generation: (last.generation + 1).min(ANCESTRY_LIMIT),
        }
    }

    pub fn beginning_call(self, command: &Arc<str>) -> Self {
        Self { command: Some(command.clone()), begins_call: true, ..self }
    }

    /// This image, then those above it.
    pub fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |image| image.parent.as_deref())
    }

    pub fn descends_from(&self, other: &Self) -> bool {
        self.ancestry().any(|image| std::ptr::eq(image, other))
    }

    /// The script that it runs, where it is a shell with one in its arguments.
    pub fn own_script(&self) -> Option<&str> {
        let asked = self.asked_for().filter(|_| self.program.is_shell()).map(|command| &**command);
        asked.or_else(|| self.program.inline_script().map(String::as_str))
    }

    /// The script that has started it: that of the nearest shell, or else the tool call's.
    pub fn starting_script(&self) -> Option<&str> {
        let mut shells = self.ancestry().skip(1).take_while(|image| image.command.is_some());
        let own = shells.find(|image| image.program.is_shell()).and_then(Self::own_script);
        own.or(self.command.as_deref())
    }

    /// What the model asked for, where this exec is the agent's wrapper around that.
    pub fn asked_for(&self) -> Option<&Arc<str>> {
        self.command.as_ref().filter(|_| self.begins_call)
    }

    /// As people are shown it.
    pub fn command_line(&self) -> String {
        let raw = || text::command_line(&self.program.exe, &self.program.args);
        self.asked_for().map_or_else(raw, |command| format!("$ {command}"))
    }
}
