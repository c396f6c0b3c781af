//! A program with its arguments, and patterns that match it however its options are spelled.

mod arguments;
mod pattern;

pub use self::{
    arguments::{Arguments, Operand},
    pattern::{CommandPattern, WordPattern},
};
use crate::{interpreter::plain_name, shell};

/// A program with the arguments that are its own.
#[derive(Clone, Debug)]
pub struct Command {
    pub program: String,
    words: Vec<String>,
}

impl Command {
    pub fn new(program: &str, words: &[String]) -> Self {
        Self { program: plain_name(program).into(), words: words.into() }
    }

    /// None for a mere assignment.
    pub fn of_shell(command: &shell::Command) -> Option<Self> {
        let words: Vec<String> =
            command.after_assignments().iter().map(|word| word.value.clone()).collect();
        words.split_first().map(|(program, words)| Self::new(program, words))
    }

    pub fn of_script(script: &str) -> impl Iterator<Item = Self> + use<> {
        shell::parse_cut(script)
            .into_iter()
            .flatten()
            .filter_map(|command| Self::of_shell(&command))
    }

    pub fn arguments(&self) -> Arguments<'_> {
        Arguments(&self.words)
    }

    pub fn is_any_of(&self, patterns: &[CommandPattern]) -> bool {
        patterns.iter().any(|pattern| pattern.matches(self))
    }
}
