//! Values that check themselves as they are read, so that an error carries its line.

use std::{
    fmt,
    ops::Deref,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use globset::{Glob, GlobBuilder, GlobSet};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::time::Time;

/// A number from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Fraction(pub f64);

impl TryFrom<f64> for Fraction {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        if (0.0..=1.0).contains(&value) {
            Ok(Self(value))
        } else {
            Err(format!("{value} is out of range; write a number from 0 to 1, such as 0.25"))
        }
    }
}

impl Deref for Fraction {
    type Target = f64;

    fn deref(&self) -> &f64 {
        &self.0
    }
}

/// A whole number from `LOW` to `HIGH`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct Between<const LOW: u32, const HIGH: u32>(pub u32);

impl<const LOW: u32, const HIGH: u32> TryFrom<i64> for Between<LOW, HIGH> {
    type Error = String;

    fn try_from(value: i64) -> Result<Self, String> {
        let within = u32::try_from(value).ok().filter(|value| (LOW..=HIGH).contains(value));
        within.map(Self).ok_or_else(|| {
            format!("{value} is out of range; write a whole number from {LOW} to {HIGH}")
        })
    }
}

impl<const LOW: u32, const HIGH: u32> Deref for Between<LOW, HIGH> {
    type Target = u32;

    fn deref(&self) -> &u32 {
        &self.0
    }
}

/// The full path of a file. A relative one would mean another file to each reader of the settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct FileName(PathBuf);

impl TryFrom<PathBuf> for FileName {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let path = super::expand_home(&path);
        if path.is_absolute() {
            Ok(Self(path))
        } else {
            Err(format!("`{}` is a relative path; write it from `/` on", path.display()))
        }
    }
}

impl Deref for FileName {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// A string, or another TOML value as it is written.
pub(super) fn from_any<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    })
}

/// The day on which a rule stops applying, at 00:00 UTC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Day(jiff::civil::Date);

impl Day {
    pub fn of(time: Time) -> Self {
        let instant = jiff::Timestamp::from_nanosecond(time.0.into()).unwrap_or_default();
        Self(jiff::tz::Offset::UTC.to_datetime(instant).date())
    }

    pub fn has_come(self, now: Time) -> bool {
        Self::of(now).0 >= self.0
    }
}

impl fmt::Display for Day {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Serialize for Day {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Day {
    /// Takes a TOML date, with or without quotes.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = from_any(deserializer)?;
        let problem =
            |_| de::Error::custom(format!("`{text}` is not a date; write one such as 2030-01-31"));
        text.parse().map(Self).map_err(problem)
    }
}

/// One glob or a list of them. `*` stays within a folder, and `**` does not.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    texts: Vec<String>,
    compiled: OnceLock<GlobSet>,
}

impl Patterns {
    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    pub fn globs(&self) -> impl Iterator<Item = Glob> {
        self.texts.iter().filter_map(|text| glob(text).ok())
    }

    pub fn matches(&self, text: &str) -> bool {
        // Globs that parse also compile, short of a size that the limit on files rules out.
        !self.is_empty()
            && self
                .compiled
                .get_or_init(|| GlobSet::new(self.globs()).unwrap_or_default())
                .is_match(text)
    }

    /// Matches this text and no other.
    pub fn exactly(text: &str) -> Self {
        let escaped = globset::escape(text).replace('\\', r"\\");
        Self { texts: vec![escaped], compiled: OnceLock::new() }
    }

    pub fn has_wildcard(text: &str) -> bool {
        text.contains(['*', '?', '[', '{', '\\'])
    }

    /// For each pattern, how its most specific component starts, where that is known.
    pub fn telling_components(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().filter_map(|text| telling_component(text))
    }

    /// Whether every path that matches has one of the telling components.
    pub fn is_told_by_components(&self) -> bool {
        !self.is_empty() && self.telling_components().count() == self.texts.len()
    }
}

fn telling_component(pattern: &str) -> Option<&str> {
    // Alternatives and classes may hold a `/`, so nothing after their start is certain.
    let certain = pattern.split_inclusive(['{', '[']).next()?;
    certain.rsplit('/').find_map(|component| {
        let literal = component.split(['*', '?', '[', '{', '\\']).next()?;
        let whole = literal.len() == component.len() && !matches!(literal, "" | "~" | ".");
        (whole || literal.len() >= sensor_common::NAME_PREFIX_LEN).then_some(literal)
    })
}

fn glob(text: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(text).literal_separator(true).empty_alternates(true).build()
}

impl TryFrom<Vec<String>> for Patterns {
    type Error = String;

    fn try_from(mut texts: Vec<String>) -> Result<Self, String> {
        for text in &mut texts {
            if let Some(rest) =
                text.strip_prefix("$HOME/").or_else(|| text.strip_prefix("${HOME}/"))
            {
                *text = format!("~/{rest}");
            }
            // A folder stands for what it holds.
            if text.len() > 1 && text.ends_with('/') {
                text.push_str("**");
            }
            glob(text).map_err(|error| format!("`{text}` is not a pattern: {}", error.kind()))?;
        }
        Ok(Self { texts, compiled: OnceLock::new() })
    }
}

impl Serialize for Patterns {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.texts.as_slice() {
            [one] => one.serialize(serializer),
            many => many.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a pattern in quotes, or a list of them")]
        enum Written {
            One(String),
            Many(Vec<String>),
        }
        let texts = match Written::deserialize(deserializer)? {
            Written::One(text) => vec![text],
            Written::Many(texts) => texts,
        };
        texts.try_into().map_err(de::Error::custom)
    }
}

/// A program's name, then words that are among its arguments in that order. Each is a pattern.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CommandForm(Vec<Patterns>);

impl CommandForm {
    pub fn matches(&self, name: &str, arguments: &[String]) -> bool {
        let Some((program, words)) = self.0.split_first() else { return false };
        let mut rest = arguments.iter().skip(1);
        program.matches(name)
            && words.iter().all(|word| rest.any(|argument| word.matches(&argument.to_lowercase())))
    }
}

impl TryFrom<String> for CommandForm {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let words = text.split_whitespace().map(|word| vec![word.to_lowercase()].try_into());
        words.collect::<Result<_, _>>().map(Self)
    }
}

impl From<CommandForm> for String {
    fn from(form: CommandForm) -> Self {
        form.0.iter().map(|word| word.texts.concat()).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_pattern_has_no_wildcards() {
        for name in [r"/a/*[b]{c,d}?\x", "[2001:db8::1]:443"] {
            assert!(Patterns::exactly(name).matches(name), "{name}");
        }
        assert!(!Patterns::exactly("/a/*").matches("/a/b"));
    }

    #[test]
    fn the_most_specific_component_tells() {
        let texts =
            ["~/.ssh/**", "**/.env.*", "~/.config/gh/hosts.yml", "**/*.pem", "/opt/{a/bot,b}"];
        let patterns = Patterns::try_from(texts.map(String::from).to_vec()).unwrap();
        assert_eq!(
            patterns.telling_components().collect::<Vec<_>>(),
            [".ssh", ".env.", "hosts.yml", "opt"]
        );
    }
}
