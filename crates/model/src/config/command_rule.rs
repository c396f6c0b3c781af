//! The shape of a rule on commands. `rules/commands.toml` has those that ship.

use serde::{Deserialize, Deserializer, Serialize, de};

use super::Expression;
use crate::{
    commands::{CommandPattern, WordPattern},
    verdict::Severity,
};

/// A command whose effect cannot be taken back.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandRule {
    #[serde(deserialize_with = "id")]
    pub id: String,
    pub severity: Severity,
    pub reason: String,
    #[serde(deserialize_with = "one_or_more")]
    pub command: Vec<CommandPattern>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_more")]
    pub except: Vec<CommandPattern>,
    /// It must match an argument, or the script that feeds the command. Its group is the name of
    /// what is destroyed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<Expression>,
    /// What these commands name is the session's own, and may be destroyed.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_more")]
    pub made_by: Vec<CommandPattern>,
    /// The same, for the group of an expression like `text`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made_by_text: Option<Expression>,
    /// What has such a name may be destroyed too.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_more")]
    pub disposable: Vec<WordPattern>,
    /// With these, the rule is about a push that rewrites or deletes one of them, or any other
    /// branch that is not the session's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_more")]
    pub shared_branches: Vec<WordPattern>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_more")]
    pub examples: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_more")]
    pub counterexamples: Vec<String>,
}

/// One text, or a list of them.
pub fn one_or_more<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<String, Error: std::fmt::Display>,
{
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a text in quotes, or a list of them")]
    enum Written {
        One(String),
        Many(Vec<String>),
    }
    let texts = match Written::deserialize(deserializer)? {
        Written::One(text) => vec![text],
        Written::Many(texts) if texts.is_empty() => {
            return Err(de::Error::custom("this list is empty; fill it in, or leave the key out"));
        }
        Written::Many(texts) => texts,
    };
    texts.into_iter().map(|text| text.try_into().map_err(de::Error::custom)).collect()
}

/// It becomes part of a resource's name, and so of patterns.
fn id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let id = String::deserialize(deserializer)?;
    if id.is_empty()
        || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    {
        return Err(de::Error::custom(format!(
            "`{id}` is no id; write one of letters, digits, `-`, `_` and `.`"
        )));
    }
    Ok(id)
}

pub fn optional_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    id(deserializer).map(Some)
}
