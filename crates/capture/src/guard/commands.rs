//! What `rm`, `kill` and their kin are about to do, told from their arguments. The daemon cannot hold
//! those calls themselves.

use std::{collections::VecDeque, os::unix::ffi::OsStrExt};

use nix::sys::signal::Signal;
use regex::bytes::{Regex, RegexBuilder};
use sensor_host::view::{View, read_folder};
use sensor_model::{
    commands::Arguments,
    event::{Exec, FileKind, Operation, ProcessEvent},
    path, text,
};

use super::{
    GuardedSession,
    caller::Caller,
    files::Target,
    signals::{controls, named_by, sees_outsiders},
};
use crate::procfs;

pub const PROGRAMS: [&str; 5] = ["rm", "unlink", "kill", "pkill", "killall"];
/// So many files stand for all that one command would delete.
const FILE_LIMIT: usize = 64;
/// So many names are looked at to find those.
const NAME_LIMIT: usize = 4096;
const COMMAND_LINE_LIMIT: usize = 4096;
/// The length of a process's name, as `pkill` and `killall` see it.
const NAME_LENGTH: usize = 15;

/// The arguments of `kill`, `pkill` or `killall`.
#[derive(Debug, PartialEq)]
pub struct Signalling<'a> {
    signal: u32,
    /// The letters of the options that change what a pattern matches.
    matching: String,
    operands: Vec<&'a str>,
}

fn signal_named(name: &str) -> Option<u32> {
    let by_name = || {
        let name = name.to_ascii_uppercase();
        format!("SIG{}", name.trim_start_matches("SIG")).parse::<Signal>().ok()
    };
    name.parse().ok().or_else(|| by_name().map(|signal| signal as u32))
}

impl<'a> Signalling<'a> {
    /// None where an option could narrow its choice in a way that is not known here.
    pub fn of(program: &str, words: &'a [String], user: &str) -> Option<Self> {
        let (mut signal, mut matching, mut operands) = (None, String::new(), Vec::new());
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            match (program, word.strip_prefix('-')) {
                (_, None) => operands.push(word),
                (_, Some("-")) => operands.extend(words.by_ref()),
                (_, Some("-signal")) | ("kill" | "killall", Some("s")) => {
                    signal = Some(signal_named(words.next()?)?);
                }
                (_, Some(name)) if signal.is_none() && signal_named(name).is_some() => {
                    signal = signal_named(name);
                }
                // A process group.
                ("kill", Some(id)) if id.parse::<u32>().is_ok() => operands.push(word),
                ("pkill" | "killall", Some("u")) if words.next()? == user => {}
                ("pkill", Some("-full")) => matching.push('f'),
                ("pkill", Some("-exact")) => matching.push('x'),
                ("pkill", Some(letters))
                    if letters.chars().all(|letter| "fxiec".contains(letter)) =>
                {
                    matching.push_str(letters);
                }
                ("killall", Some(letters))
                    if letters.chars().all(|letter| "qvw".contains(letter)) => {}
                _ => return None,
            }
        }
        Some(Self { signal: signal.unwrap_or(Signal::SIGTERM as u32), matching, operands })
    }

    /// What a process's name, or with `-f` its command line, must match.
    pub fn pattern(&self, program: &str) -> Option<Regex> {
        let cut = |name: &&str| regex::escape(&name[..name.floor_char_boundary(NAME_LENGTH)]);
        let pattern = match (program, &self.operands[..]) {
            ("killall", names) => {
                format!("^({})$", names.iter().map(cut).collect::<Vec<_>>().join("|"))
            }
            (_, [pattern]) if self.matching.contains('x') => format!("^({pattern})$"),
            (_, [pattern]) => (*pattern).into(),
            _ => return None,
        };
        RegexBuilder::new(&pattern)
            .unicode(false)
            .case_insensitive(self.matching.contains('i'))
            .build()
            .ok()
    }

    fn text_of(&self, pid: u32) -> Option<Vec<u8>> {
        let name = if self.matching.contains('f') { "cmdline" } else { "comm" };
        let mut text = procfs::read(pid, name, COMMAND_LINE_LIMIT)?;
        text.pop();
        Some(text.into_iter().map(|byte| if byte == 0 { b' ' } else { byte }).collect())
    }
}

impl GuardedSession {
    /// `exec` has the arguments as they were given.
    pub(super) fn predicted_effects(
        &self,
        exec: &Exec,
        caller: &Caller,
        view: &View,
    ) -> Vec<ProcessEvent> {
        // `pkill` is a link to `pgrep`, which goes by the name that it is given.
        let Some((invoked, words)) = exec.args.split_first() else { return Vec::new() };
        match path::file_name(invoked) {
            "rm" | "unlink" => self.deletions(Arguments(words), caller, view),
            program if PROGRAMS.contains(&program) => {
                self.signals(program, words, caller.thread).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }

    fn deletions(&self, arguments: Arguments, caller: &Caller, view: &View) -> Vec<ProcessEvent> {
        let is_recursive = ["-r", "-R", "--recursive"].iter().any(|option| arguments.has(option));
        let resolve =
            |name: &str| caller.resolve(None, &text::to_bytes(name), name.ends_with('/'), view);
        let operands = arguments.operands().filter(|operand| !operand.text.is_empty());
        let mut names: VecDeque<Vec<u8>> =
            operands.filter_map(|operand| resolve(operand.text)).collect();
        let (mut process_events, mut room) = (Vec::new(), NAME_LIMIT);
        while let Some(name) = names.pop_front().filter(|_| process_events.len() < FILE_LIMIT) {
            let target = Target::at(name, view);
            if target.status.is_none() || self.is_ordinary(&target, false) {
                continue;
            } else if target.kind() != FileKind::Folder {
                process_events.push(ProcessEvent::Change(target.change(Operation::Unlink)));
            } else if is_recursive {
                let inner = names_in(&target, view, room);
                room -= inner.len();
                // Depth first, and hidden names last, since those are seldom anyone's work.
                inner.into_iter().for_each(|name| names.push_front(name));
            }
        }
        process_events
    }

    fn signals(&self, program: &str, words: &[String], thread: u32) -> Option<Vec<ProcessEvent>> {
        let given =
            Signalling::of(program, words, &self.start.user).filter(|given| given.signal != 0)?;
        let (targets, broadcast) = if program == "kill" {
            let named = given.operands.iter().filter_map(|id| named_by(id.parse().ok()?, thread));
            let (targets, groups): (Vec<_>, Vec<_>) = named.unzip();
            (self.outsiders_in_reach(targets.concat(), thread), groups.contains(&true))
        } else {
            let pattern = given.pattern(program).filter(|_| sees_outsiders(thread))?;
            let mut targets = self.outsiders_in_reach(procfs::processes(None), thread);
            targets.retain(|pid| given.text_of(*pid).is_some_and(|text| pattern.is_match(&text)));
            (targets, false)
        };
        let controls = controls(targets, Operation::Signal, Some(given.signal), broadcast);
        Some(controls.into_iter().map(ProcessEvent::Control).collect())
    }
}

/// The hidden ones first.
fn names_in(folder: &Target, view: &View, limit: usize) -> Vec<Vec<u8>> {
    let Some(reached) = view.reach(&folder.bytes) else { return Vec::new() };
    let entries = read_folder(&reached);
    let mut names: Vec<_> = entries
        .into_iter()
        .flatten()
        .flatten()
        .take(limit)
        .map(|entry| entry.file_name())
        .collect();
    names.sort_by_key(|name| !name.as_bytes().starts_with(b"."));
    names.iter().map(|name| [&folder.bytes, b"/".as_slice(), name.as_bytes()].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_and_its_receivers_are_read_in_each_spelling_and_an_unknown_option_predicts_nothing()
    {
        for (line, expected) in [
            ("kill 7 8", Some((15, "", "7 8"))),
            ("kill -9 -7", Some((9, "", "-7"))),
            ("kill -s hup -- -7", Some((1, "", "-7"))),
            ("pkill -SIGKILL -fi node", Some((9, "fi", "node"))),
            ("pkill -u me --signal INT --full node", Some((2, "f", "node"))),
            ("killall -q -TERM a b", Some((15, "", "a b"))),
            ("pkill -u other node", None),
            ("pkill -P 7 node", None),
            ("pkill -s 7 node", None),
            ("kill -l", None),
        ] {
            let words: Vec<String> = line.split(' ').map(String::from).collect();
            let expected =
                expected.map(|(signal, matching, operands): (_, &str, &str)| Signalling {
                    signal,
                    matching: matching.into(),
                    operands: operands.split(' ').collect(),
                });
            assert_eq!(Signalling::of(&words[0], &words[1..], "me"), expected, "{line}");
        }
    }
}
