//! The globs of the configuration.

use std::sync::OnceLock;

use globset::{Glob, GlobBuilder, GlobSet};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::resource_names;
use crate::choices::PUNCTUATION;
use crate::{capability::PROCESS_SHARE, interpreter::plain_name};

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];
/// In a longer list, trying each outline takes longer than asking the set.
const OUTLINED_LIMIT: usize = 32;

/// One glob or a list of them. `*` stays within a folder, and `**` does not.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    texts: Vec<String>,
    /// One for each text.
    outlines: Vec<Outline>,
    compiled: OnceLock<GlobSet>,
}

/// What a pattern spells out. Most texts fail on that alone, far sooner than in a `GlobSet`.
#[derive(Clone, Debug)]
enum Outline {
    Literal,
    /// Any match has so many of its first and last bytes, and holds that text.
    Pieces {
        start: usize,
        end: usize,
        within: Box<str>,
    },
}

impl Outline {
    fn of(pattern: &str) -> Self {
        let Some(first) = pattern.find(WILDCARDS) else { return Self::Literal };
        let last = pattern.rsplit(['*', '?', ']', '}', '\\']).next().unwrap_or_default();
        // `**` takes the slashes around it along.
        Self::Pieces {
            start: pattern[..first].trim_end_matches('/').len(),
            end: last.trim_start_matches('/').len(),
            within: telling_component(pattern).unwrap_or_default().into(),
        }
    }

    /// None where the outline alone does not tell.
    fn decide(&self, pattern: &str, text: &str) -> Option<bool> {
        let Self::Pieces { start, end, within } = self else { return Some(pattern == text) };
        let fits = text.bytes().rev().take(*end).eq(pattern.bytes().rev().take(*end))
            && text.bytes().take(*start).eq(pattern.bytes().take(*start))
            && text.contains(&**within);
        (!fits).then_some(false)
    }
}

impl Patterns {
    fn new(texts: Vec<String>) -> Self {
        let outlines = texts.iter().map(|text| Outline::of(text)).collect();
        Self { texts, outlines, compiled: OnceLock::new() }
    }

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
        let mut verdicts = (self.outlines.iter().zip(&self.texts))
            .map(|(outline, pattern)| outline.decide(pattern, text));
        let first = match self.texts.len() {
            ..=OUTLINED_LIMIT => {
                verdicts.find(|verdict| *verdict != Some(false)).unwrap_or(Some(false))
            }
            _ => None,
        };
        first.unwrap_or_else(|| self.compiled().is_match(text))
    }

    fn compiled(&self) -> &GlobSet {
        // Globs that parse also compile, short of a size that the limit on files rules out.
        self.compiled.get_or_init(|| GlobSet::new(self.globs()).unwrap_or_default())
    }

    /// Matches this text and no other.
    pub fn exactly(text: &str) -> Self {
        let escaped = globset::escape(text).replace('\\', r"\\");
        let escape = |character: char| match character {
            // Those two are escaped already.
            '{' | '}' => character.to_string(),
            _ if PUNCTUATION.contains(character) => format!("[{character}]"),
            _ => character.to_string(),
        };
        let is_plain = resource_names::split_list(text).is_some() || text == PROCESS_SHARE;
        Self::new(vec![if is_plain { escaped } else { escaped.chars().map(escape).collect() }])
    }

    /// These, and all that lies beneath each path among them, which may be a folder. `a/*` asks for
    /// one level alone.
    pub fn with_contents(&self) -> Self {
        let is_path = |text: &&String| text.starts_with(['/', '~', '.']) || text.starts_with("**/");
        let named = self.texts.iter().filter(is_path);
        let folders = named.filter(|text| !text.ends_with("/*") && !text.ends_with("/**"));
        Self::new(
            self.texts.iter().cloned().chain(folders.map(|text| format!("{text}/**"))).collect(),
        )
    }

    pub fn has_wildcard(text: &str) -> bool {
        text.contains(WILDCARDS)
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
        let literal = component.split(WILDCARDS).next()?;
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
        Ok(Self::new(texts))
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
            /// Such as a user's id.
            Number(u32),
            Many(Vec<String>),
        }
        let texts = match Written::deserialize(deserializer)? {
            Written::One(text) => vec![text],
            Written::Number(number) => vec![number.to_string()],
            Written::Many(texts) => texts,
        };
        let trimmed: Vec<String> = texts.iter().map(|text| text.trim().to_owned()).collect();
        trimmed.try_into().map_err(de::Error::custom)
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
        // A redacted argument may have been any word.
        let fits = |word: &Patterns, argument: &String| {
            word.matches(&argument.to_lowercase()) || argument == crate::text::REDACTED
        };
        program.matches(name) && words.iter().all(|word| rest.any(|argument| fits(word, argument)))
    }
}

impl TryFrom<String> for CommandForm {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut words = text.split_whitespace();
        let program = words.next().ok_or("this command is empty; fill it in")?;
        let words = [plain_name(program)].into_iter().chain(words);
        let words = words.map(|word| vec![word.to_lowercase()].try_into());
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
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn words(pieces: &'static [&str]) -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(pieces), 0..5).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(8), ..Default::default() })]
        #[test]
        fn an_outline_never_disagrees_with_its_glob(
            pattern in words(&["a", "é", "/", "/", ".", ",", "*", "**", "?", "[a/]", "]", "{a,}", "{/**,é/}", "\\", "\\*"]),
            texts in prop::collection::vec(words(&["a", "a", "é", "/", "/", ".", ",", "*", "]", "\\"]), 60),
        ) {
            let Ok(patterns) = Patterns::try_from(vec![pattern.clone()]) else { return Ok(()) };
            for text in texts.iter().chain([&pattern, &pattern.replace(WILDCARDS, "")]) {
                prop_assert_eq!(patterns.matches(text), patterns.compiled().is_match(text), "{}", text);
            }
        }
    }

    #[test]
    fn a_list_of_any_length_matches_by_literals_and_globs_alike() {
        for padding in [0, OUTLINED_LIMIT] {
            let texts = ["/a/?/c", "/a/bb/c", "/d"].map(String::from).into_iter();
            let texts: Vec<_> =
                texts.chain((0..padding).map(|number| format!("/{number}"))).collect();
            let patterns = Patterns::try_from(texts).unwrap();
            let found =
                ["/a/b/c", "/a/bb/c", "/d", "/a/bbb/c", "/e"].map(|text| patterns.matches(text));
            assert_eq!(found, [true, true, true, false, false]);
        }
    }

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
