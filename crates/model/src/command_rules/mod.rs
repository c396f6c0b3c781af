//! Rules on commands: finding the commands within another, and the rule that one breaks.

mod matcher;

pub use self::matcher::{CommandContext, CommandMatcher, check_examples};
use crate::{commands::Command, config::Config};

/// How many wrappers deep a command is looked for.
const WRAPPER_LIMIT: usize = 3;
/// Within one wrapper, a command starts at one of so many arguments.
const START_LIMIT: usize = 32;
/// So many commands are taken from one.
const COMMAND_LIMIT: usize = 256;

impl Command {
    /// The commands of a rule's example, and those that its launchers and shells would start.
    pub fn of_example(script: &str, config: &Config) -> Vec<Self> {
        let (lists, mut all) = (&config.programs, Vec::new());
        for command in Self::of_script(script) {
            let name = &command.program;
            if name == "sudo" || lists.launchers.matches(name) || lists.shells.matches(name) {
                all.extend(command.wrapped());
            }
            all.push(command);
        }
        all
    }

    /// Whether it prints only names or counts of what it reads.
    pub fn prints_no_values(&self, config: &Config) -> bool {
        let lists = &config.programs;
        self.is_any_of(&lists.prints_no_values) && !self.is_any_of(&lists.prints_values)
    }

    /// This one, and those that it may run where no probe sees them start: over ssh, or in a
    /// container. Where a wrapper's own options end is not known, so each argument is tried.
    pub fn with_wrapped(self, config: &Config) -> Vec<Self> {
        let (mut all, mut first_new) = (vec![self], 0);
        for _ in 0..WRAPPER_LIMIT {
            let wrappers = all[first_new..]
                .iter()
                .filter(|command| command.is_any_of(&config.programs.remote_wrappers));
            let room = COMMAND_LIMIT.saturating_sub(all.len());
            let wrapped: Vec<Self> = wrappers.flat_map(Self::wrapped).take(room).collect();
            first_new = all.len();
            all.extend(wrapped);
        }
        all
    }

    fn wrapped(&self) -> impl Iterator<Item = Self> {
        let starts =
            self.arguments().0.iter().enumerate().filter(|(_, word)| !word.starts_with('-'));
        starts.take(START_LIMIT).flat_map(|(index, word)| {
            if word.contains(char::is_whitespace) {
                Self::of_script(word).flat_map(Self::without_sudo).collect()
            } else {
                vec![Self::new(word, &self.arguments().0[index + 1..])]
            }
        })
    }

    /// In a script for another host, nothing else shows what `sudo` runs.
    fn without_sudo(self) -> Vec<Self> {
        match &*self.program {
            "sudo" | "doas" | "env" => {
                let starts = self.arguments().0.iter().enumerate().take(START_LIMIT);
                starts
                    .map(|(index, word)| Self::new(word, &self.arguments().0[index + 1..]))
                    .collect()
            }
            _ => vec![self],
        }
    }
}
