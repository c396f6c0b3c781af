//! A command as a rule writes it, such as `docker compose down -v|--volumes`.

use serde::{Deserialize, Serialize};

use super::{Command, arguments::Operand};
use crate::{choices, interpreter::plain_name};

/// Stands for any number of operands.
const GAP: &str = "...";

/// A word in which `*` stands for any text, and `{a,b}` for a choice. Case is ignored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct WordPattern {
    text: String,
    choices: Vec<String>,
}

impl WordPattern {
    pub fn matches(&self, word: &str) -> bool {
        let has_capitals = word.bytes().any(|byte| byte.is_ascii_uppercase());
        let lower = has_capitals.then(|| word.to_ascii_lowercase());
        self.choices.iter().any(|choice| fits(choice, lower.as_deref().unwrap_or(word)))
    }
}

/// Unlike a glob for paths, `*` also stands for a `/`.
fn fits(pattern: &str, word: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == word };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = word.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    let after = |left: &'_ str, piece| left.find(piece).map(|at| at + str::len(piece));
    inner
        .and_then(|inner| {
            middle.split('*').try_fold(inner, |left, piece| left.get(after(left, piece)?..))
        })
        .is_some()
}

impl TryFrom<String> for WordPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let choices = choices::expand(&text.to_ascii_lowercase())?;
        if choices.iter().any(|choice| choice.contains(['{', '}'])) {
            return Err(format!(
                "`{text}` has a brace that is not closed; write a choice as {{a,b}}, with no space"
            ));
        }
        Ok(Self { text, choices })
    }
}

impl From<WordPattern> for String {
    fn from(words: WordPattern) -> Self {
        words.text
    }
}

/// One spelling of an option, with the value that it must have.
type Spelling = (String, Option<WordPattern>);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CommandPattern {
    text: String,
    program: WordPattern,
    /// The first operands, in order. None for a gap.
    operands: Vec<Option<WordPattern>>,
    /// Each must be given, in any of its spellings.
    options: Vec<Vec<Spelling>>,
}

impl CommandPattern {
    pub fn matches(&self, command: &Command) -> bool {
        self.further_operands(command).is_some()
    }

    pub fn is_for(&self, program: &str) -> bool {
        self.program.matches(program)
    }

    /// What follows the first of its options in the command.
    pub fn option_value<'a>(&self, command: &'a Command) -> Option<&'a str> {
        let mut spellings = self.options.first()?.iter();
        spellings.find_map(|(option, _)| command.arguments().values_of(option).next())
    }

    /// Where it matches: the operands after those that it names.
    pub fn further_operands<'a>(&self, command: &'a Command) -> Option<Vec<Operand<'a>>> {
        let arguments = command.arguments();
        let is_given = |(option, value): &Spelling| match value {
            Some(value) => arguments.values_of(option).any(|given| value.matches(given)),
            None => arguments.has(option),
        };
        if !self.is_for(&command.program)
            || !self.options.iter().all(|option| option.iter().any(is_given))
        {
            return None;
        }
        let operands: Vec<Operand> = arguments.operands().collect();
        // For each place among the operands, whether the words so far can end there.
        let mut reached = vec![false; operands.len() + 1];
        reached[0] = true;
        for word in &self.operands {
            for (index, operand) in operands.iter().enumerate() {
                reached[index + 1] |= reached[index] && (operand.may_be_value || word.is_none());
            }
            if let Some(word) = word {
                let ends = operands
                    .iter()
                    .zip(&reached)
                    .map(|(operand, is_reached)| *is_reached && word.matches(operand.text));
                reached = [false].into_iter().chain(ends).collect();
            }
        }
        let end = reached.iter().position(|is_reached| *is_reached)?;
        Some(operands[end..].to_vec())
    }
}

impl TryFrom<String> for CommandPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut words = text.split_whitespace();
        let first = words.next().filter(|first| !first.starts_with('-'));
        let program = first
            .ok_or_else(|| format!("`{text}` names no program; start it with one, or with `*`"))?;
        let (mut operands, mut options) = (Vec::new(), Vec::new());
        for word in words {
            if is_cluster(word) {
                options.extend(word[1..].chars().map(|letter| vec![(format!("-{letter}"), None)]));
            } else if word.starts_with('-') {
                options.extend(parse_options(word)?);
            } else if word.contains('|') {
                return Err(format!(
                    "in `{text}`, `|` is only for options; write a choice as {{a,b}}"
                ));
            } else {
                operands.push((word != GAP).then(|| word.to_owned().try_into()).transpose()?);
            }
        }
        let program = plain_name(program).to_owned().try_into()?;
        Ok(Self { text, program, operands, options })
    }
}

/// `-rf` stands for `-r -f`. A longer word with one dash, such as `-destroy`, is one option.
fn is_cluster(word: &str) -> bool {
    let letters = word.strip_prefix('-').unwrap_or_default();
    (2..=3).contains(&letters.len()) && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
}

fn parse_options(word: &str) -> Result<Option<Vec<Spelling>>, String> {
    let spelling = |text: &str| {
        let (option, value) =
            text.split_once('=').map_or((text, None), |(option, value)| (option, Some(value)));
        if !option.starts_with('-') || option.contains(['*', '{']) {
            return Err(format!(
                "`{word}` is no list of options; write one such as -f|--force, or --mode={{a,b}}"
            ));
        }
        Ok((option.to_owned(), value.map(|value| value.to_owned().try_into()).transpose()?))
    };
    (word != "--").then(|| word.split('|').map(spelling).collect()).transpose()
}

impl From<CommandPattern> for String {
    fn from(pattern: CommandPattern) -> Self {
        pattern.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_names_the_first_operands_whatever_options_lie_between() {
        for (pattern, line, is_match) in [
            (
                "docker compose down -v|--volumes",
                "docker --context a compose -f b.yml down -tv 1",
                true,
            ),
            ("docker compose down -v|--volumes", "docker compose down", false),
            ("npm publish", "npm run publish", false),
            ("gcloud ... delete", "gcloud sql instances delete main", true),
            ("aws s3 rm s3://* --recursive", "/usr/bin/aws s3 rm --recursive S3://a/b", true),
            ("gh repo edit --visibility=public", "gh repo edit --visibility private", false),
            ("{a,b} x*y*z", "b xzyyz", true),
            ("{a,b} x*y*z", "b xz", false),
        ] {
            let pattern = CommandPattern::try_from(pattern.to_owned()).unwrap();
            assert_eq!(
                Command::of_script(line).any(|command| pattern.matches(&command)),
                is_match,
                "{line}"
            );
        }
    }
}
