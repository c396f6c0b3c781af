//! Held execs, described as the probes would report them afterwards.

use std::sync::{MutexGuard, PoisonError};

use nix::{libc, sys::stat::stat};
use sensor_common::record::ARGUMENTS_LIMIT;
use sensor_model::{
    event::{Exec, FileKind, Handed, Open, PathName, ProcessEvent},
    interpreter::{MULTI_CALL_PROGRAMS, is_interpreter, plain_name},
    path,
    program::Program,
    recent::Recent,
    text,
};

use super::{
    CallKind, GuardedSession, SensitiveCall,
    caller::Caller,
    commands,
    files::{Target, open_with},
    signals::sees_outsiders,
};
use crate::{checkout, procfs};

/// As much of a script as the kernel reads for its interpreter.
const FIRST_LINE_LIMIT: u64 = 256;
const POINTERS_PER_READ: usize = 64;
/// So many stand for all that `/proc/*/environ` names.
const ENVIRONMENT_LIMIT: usize = 16;
/// Their output is the session's variables, or can be.
const VARIABLE_PRINTERS: [&str; 4] = ["env", "printenv", "awk", "jq"];

/// Returns them with whether there are more.
pub fn arguments_of(caller: &Caller) -> Option<(Vec<Vec<u8>>, bool)> {
    let (mut next, mut all, mut bytes) = (caller.at(caller.call.arguments[1] + 1)?, Vec::new(), 0);
    loop {
        let pointers = caller.words(next, POINTERS_PER_READ);
        for pointer in pointers.iter().take_while(|pointer| **pointer != 0) {
            if bytes >= ARGUMENTS_LIMIT {
                return Some((all, true));
            }
            bytes += all.push_mut(caller.string(*pointer, ARGUMENTS_LIMIT - bytes)?).len() + 1;
        }
        if pointers.is_empty() || pointers.contains(&0) {
            return Some((all, bytes >= ARGUMENTS_LIMIT));
        }
        next = next.checked_add(pointers.len() as u64 * caller.word)?;
    }
}

/// The interpreter that a script names, and then its one argument, if any.
pub fn interpreter_in(script: &[u8]) -> Option<Vec<Vec<u8>>> {
    let line = script.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?.trim_ascii();
    Some(line.splitn(2, u8::is_ascii_whitespace).map(|word| word.trim_ascii().to_vec()).collect())
}

/// A program by the absolute name that it is started under, and by the file that this leads to now.
#[derive(PartialEq, Eq, Hash)]
pub struct ProgramKey {
    name: Vec<u8>,
    file: (u64, u64),
    changed: (i64, i64),
}

impl ProgramKey {
    /// It takes one call, where resolving the name and reading the program takes dozens.
    fn of(caller: &Caller, name: &[u8]) -> Option<Self> {
        let root = format!("/proc/{}/root", caller.thread);
        let status = name
            .starts_with(b"/")
            .then(|| stat([root.as_bytes(), name].concat().as_slice()))?
            .ok()?;
        let (file, changed) =
            ((status.st_dev, status.st_ino), (status.st_ctime, status.st_ctime_nsec));
        Some(Self { name: name.to_vec(), file, changed })
    }
}

impl GuardedSession {
    fn plain_programs(&self) -> MutexGuard<'_, Recent<ProgramKey>> {
        self.plain_programs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// None where no rule is about the program, or the call will fail by itself.
    pub(super) fn describe_exec(&self, caller: &Caller) -> Option<SensitiveCall> {
        let (thread, name) = (caller.thread, caller.name(1)?);
        // After a secret's read, every exec is judged.
        let key = ProgramKey::of(caller, &name).filter(|_| !self.sends.need_verdict());
        if key.as_ref().is_some_and(|key| self.plain_programs().contains(key)) {
            return None;
        }
        let view = self.inspector.view_of(thread);
        let file = Target::at(caller.resolve(caller.argument(0), &name, true, &view)?, &view);
        let is_in_memory = file.status.is_none() && file.path.starts_with("/memfd:");
        let any_may_run = libc::S_IXUSR | libc::S_IXGRP | libc::S_IXOTH;
        if !is_in_memory
            && (file.kind() != FileKind::Regular || file.status?.st_mode & any_may_run == 0)
        {
            return None;
        }
        let interpreter =
            view.read_start(&file.path, FIRST_LINE_LIMIT).and_then(|start| interpreter_in(&start));
        let names = [&*file.path, &text::borrowed(&name)].map(path::file_name).map(String::from);
        let is_plain = !is_in_memory
            && interpreter.is_none()
            && !names.iter().any(|name| self.holds_program(name));
        let (mut arguments, args_cut) = arguments_of(caller)?;
        let mut exec = Exec {
            program: file.name(),
            kind: if is_in_memory { FileKind::Memory } else { FileKind::Regular },
            cwd: text::from_bytes(&procfs::link(thread, "cwd")?),
            args_cut,
            ..Exec::default()
        };
        if let Some(words) = interpreter {
            let interpreter = Target::at(caller.resolve(None, words.first()?, true, &view)?, &view);
            (exec.program, exec.script) = (interpreter.name(), Some(file.name()));
            arguments.splice(..arguments.len().min(1), words.into_iter().chain([name]));
        }
        exec.args = arguments.iter().map(|argument| text::from_bytes(argument)).collect();

        let program = Program::of(&exec, self.config());
        // An agent's program can also run as one of its tools.
        if let Some(key) = key.filter(|_| is_plain && program.profile.is_none()) {
            self.plain_programs().insert(key, ());
            return None;
        }
        self.mark_named_files(&program, &view);
        let mut effects =
            if self.has_filter { Vec::new() } else { self.predicted_effects(&exec, caller, &view) };
        effects.extend(self.environment_reads(&program, thread));
        let is_change = is_in_memory || !effects.is_empty();
        let kind =
            self.kind_of_exec(&program, thread).max(is_change.then_some(CallKind::Change))?;
        let raw: Vec<u8> =
            arguments.iter().flat_map(|argument| argument.iter().copied().chain([0])).collect();
        let mut exec = Exec {
            args: self.inspector.arguments(self.number, &raw, args_cut),
            file: self.identify(&file, &view),
            credentials: procfs::credentials(thread)?,
            ..self.inspector.complete(thread, exec)
        };
        exec.checkout = checkout::of_push(&exec, &view).map(Box::new);
        Some(SensitiveCall {
            kind,
            process_events: [ProcessEvent::Exec(exec.into())].into_iter().chain(effects).collect(),
        })
    }

    /// fanotify cannot hold an open in `/proc`. So a printer or a sender is taken to read each
    /// `environ` that is its argument or its input.
    fn environment_reads(&self, program: &Program, thread: u32) -> Vec<ProcessEvent> {
        let lists = &self.config().programs;
        if !lists.printers.matches(&program.name) && !lists.transfer.matches(&program.name) {
            return Vec::new();
        }
        let read = |path: &str, handed| {
            let owner = match path.strip_prefix("/proc/")?.strip_suffix("/environ")? {
                "self" | "thread-self" => thread,
                pid if sees_outsiders(thread) => pid.parse().ok()?,
                // All processes of its namespace are the session's.
                _ => thread,
            };
            let path = format!("/proc/{}/environ", procfs::process_of_thread(owner)?).into();
            let name = PathName { path, resolved: true, cut: false };
            Some(ProcessEvent::Open(Open {
                handed,
                ..open_with(libc::O_RDONLY, false, name, None)
            }))
        };
        let input = procfs::link(thread, "fd/0");
        let input = input.and_then(|path| read(&text::borrowed(&path), Some(Handed::Inherited)));
        let named = program.args.iter().filter_map(|word| read(word.trim_start_matches('@'), None));
        input.into_iter().chain(named).take(ENVIRONMENT_LIMIT).collect()
    }

    /// Whether the arguments of a program with this name can show a harm.
    pub(super) fn holds_program(&self, file_name: &str) -> bool {
        let (config, name) = (self.config(), plain_name(file_name));
        let (lists, rules) = (&config.programs, config.commands.iter());
        let mut patterns =
            rules.flat_map(|rule| rule.command.iter()).chain(lists.remote_wrappers.iter());
        let listed = [&lists.shells, &lists.printers, &lists.transfer, &lists.container_clients];
        !config.deny.is_empty()
            || commands::PROGRAMS.contains(&name)
            || VARIABLE_PRINTERS.iter().any(|printer| name.ends_with(printer))
            || MULTI_CALL_PROGRAMS.contains(&name)
            || is_interpreter(name)
            || name == "nodejs"
            || listed.iter().any(|list| list.matches(name))
            || patterns.any(|pattern| pattern.is_for(name))
    }

    fn kind_of_exec(&self, program: &Program, thread: u32) -> Option<CallKind> {
        let (config, name) = (self.config(), &*program.name);
        let commands = program.command().with_wrapped(config);
        let is_ruled = config
            .commands
            .iter()
            .any(|rule| commands.iter().any(|command| command.is_any_of(&rule.command)));
        if is_ruled || !config.deny.is_empty() || config.programs.container_clients.matches(name) {
            return Some(CallKind::Change);
        }
        let is_in_pipeline =
            || procfs::link(thread, "fd/0").is_some_and(|input| input.starts_with(b"pipe:"));
        // After a read, each verdict also brings the marks of the copies that have been made.
        let may_show_secret = program.is_shell()
            || program.improvised
            || VARIABLE_PRINTERS.iter().any(|printer| name.ends_with(printer))
            || self.sends.need_verdict()
            || (config.programs.printers.matches(name) && is_in_pipeline());
        may_show_secret.then_some(CallKind::Routine)
    }
}
