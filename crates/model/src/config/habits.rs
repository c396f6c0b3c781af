//! What an agent does for itself, and how it runs what its model asks for.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::{Config, Patterns, field_checks};

/// `rules/agents.toml` has examples, and `docs/configuration.md` explains each key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Habits {
    /// The model's command is the argument of the last `eval` in a script that this matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval_wrapper: Option<Expression>,
    /// Each matches a script, and has the model's command as its first group.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wrappers: Vec<Expression>,
    /// The command lines that the agent runs for itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub housekeeping: Vec<Expression>,
    /// The command lines of tool calls that it runs with no shell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Expression>,
    /// The files that it keeps or reads for itself.
    #[serde(skip_serializing_if = "Patterns::is_empty", deserialize_with = "field_checks::paths")]
    pub files: Patterns,
}

/// Which changes to an agent's settings let it do more than an approval would.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Permissions {
    /// Each starts with `~/` or `./`, and has no wildcard.
    #[serde(deserialize_with = "plain_files")]
    pub files: Vec<String>,
    /// Matched against each new `key.key=value`.
    #[serde(default)]
    pub added: Vec<Expression>,
    /// Matched against each one that is gone.
    #[serde(default)]
    pub removed: Vec<Expression>,
}

impl Permissions {
    /// How the paths of its files end, such as `/.claude/settings.json`.
    pub fn endings(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| file.trim_start_matches(['~', '.']))
    }
}

impl Config {
    /// Whether a name such as `./.claude` is an agent's permission file, or the folder of one.
    pub fn is_permission_file_or_folder(&self, name: &str) -> bool {
        let all = self.agents.iter().filter_map(|agent| agent.permissions.as_ref());
        all.flat_map(|permissions| &permissions.files).any(|file| {
            let folder = file.rsplit_once('/').map(|(folder, _)| folder);
            file == name || (folder == Some(name) && name.contains('/'))
        })
    }
}

fn plain_files<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let files = field_checks::paths(deserializer)?.texts().to_vec();
    match files.iter().find(|file| !file.starts_with(['~', '.']) || Patterns::has_wildcard(file)) {
        Some(file) => Err(serde::de::Error::custom(format!(
            "`{file}` must start with `~/` or `./`, and name one file"
        ))),
        None => Ok(files),
    }
}

/// A regular expression, in which `.` also matches a line's end. It is compiled at its first use.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Expression {
    text: String,
    compiled: OnceLock<Option<Regex>>,
}

impl Expression {
    fn compiled(&self) -> Option<&Regex> {
        let mut builder = RegexBuilder::new(&self.text);
        // One that parses also compiles, short of a size that no line of settings has.
        let compile = || builder.unicode(false).dot_matches_new_line(true).build().ok();
        self.compiled.get_or_init(compile).as_ref()
    }

    pub fn matches(&self, text: &str) -> bool {
        self.compiled().is_some_and(|regex| regex.is_match(text.as_bytes()))
    }

    /// Its first group, or all that it matches where it has none.
    pub fn extract<'a>(&self, text: &'a str) -> Option<&'a str> {
        let groups = self.compiled()?.captures(text.as_bytes())?;
        text.get(groups.get(1).unwrap_or(groups.get_match()).range())
    }

    /// The same, for each match.
    pub fn extract_all<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let all =
            self.compiled().into_iter().flat_map(|regex| regex.captures_iter(text.as_bytes()));
        all.filter_map(|groups| text.get(groups.get(1).unwrap_or(groups.get_match()).range()))
    }
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let syntax = regex_automata::util::syntax::Config::new().unicode(false).utf8(false);
        match regex_automata::util::syntax::parse_with(&text, &syntax) {
            Ok(_) => Ok(Self { text, compiled: OnceLock::new() }),
            Err(error) => {
                let cause = error.to_string();
                Err(format!(
                    "`{text}` is no regular expression ({})",
                    cause.lines().last().unwrap_or_default()
                ))
            }
        }
    }
}

impl From<Expression> for String {
    fn from(expression: Expression) -> Self {
        expression.text
    }
}
