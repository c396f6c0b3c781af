//! A shell word without its quotes, and the way back from each of its bytes to the script.

use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quote {
    None,
    Single,
    Double,
    /// `$'…'`
    Escaped,
}

/// Where one byte of a word's value is written.
#[derive(Clone)]
struct Origin {
    source: Range<usize>,
    quote: Quote,
    /// It is a `$` that the shell expands.
    expands: bool,
}

#[derive(Clone, Default)]
pub struct Word {
    /// Expansions stand in it as they are written.
    pub value: String,
    /// Its place in the script, with its quotes.
    pub source: Range<usize>,
    /// The places in `value` of each `$(…)`, `<(…)` and `` `…` ``.
    pub substitutions: Vec<Range<usize>>,
    /// One for each byte of `value`. Empty where that is written as it is.
    origins: Vec<Origin>,
}

impl Word {
    /// Text that has no quoting: an argument, or a here-document.
    pub fn literal(text: &str, source: Range<usize>) -> Self {
        let value = text.get(source.clone()).unwrap_or_default().to_owned();
        Self { value, source, ..Self::default() }
    }

    /// `substitutions` are places in the script, and quotes within them are not this word's.
    pub fn unquoted(script: &str, source: Range<usize>, substitutions: &[Range<usize>]) -> Self {
        let mut word = Self { source: source.clone(), ..Self::default() };
        let (mut position, mut quote) = (source.start, Quote::None);
        while let Some(rest) = script.get(position..source.end) {
            let mut characters = rest.chars();
            let (Some(first), second) = (characters.next(), characters.next()) else { break };
            let substitution = substitutions.iter().find(|place| place.start == position);
            if let Some(text) = substitution.and_then(|place| rest.get(..place.len())) {
                let start = word.value.len();
                for (offset, character) in text.char_indices() {
                    let at = position + offset;
                    word.push(character, at..at + character.len_utf8(), quote);
                }
                word.substitutions.push(start..word.value.len());
                position += text.len().max(1);
                continue;
            }
            let (value, takes_second, next_quote) = read(quote, first, second);
            let taken = second.filter(|_| takes_second).map_or(0, char::len_utf8);
            let end = position + first.len_utf8() + taken;
            if let Some(character) = value {
                word.push(character, position..end, quote);
            }
            (position, quote) = (end, next_quote);
        }
        word
    }

    fn push(&mut self, character: char, source: Range<usize>, quote: Quote) {
        let expands =
            character == '$' && source.len() == 1 && matches!(quote, Quote::None | Quote::Double);
        self.value.push(character);
        self.origins.resize(self.value.len(), Origin { source, quote, expands });
    }

    /// Whether the value has a `$` there that is neither quoted nor escaped.
    pub fn expands_at(&self, index: usize) -> bool {
        self.origins.get(index).is_some_and(|origin| origin.expands)
    }

    /// The variables whose whole values it expands to, as in `$A`, `${A}` and `${A:-b}`.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let signs = self.value.match_indices('$').filter(|(index, _)| self.expands_at(*index));
        signs.filter_map(|(index, _)| {
            let rest = &self.value[index + 1..];
            let inner = rest.strip_prefix('{').unwrap_or(rest);
            let is_end = |character: char| !character.is_ascii_alphanumeric() && character != '_';
            let (name, after) = inner.split_at(inner.find(is_end).unwrap_or(inner.len()));
            let is_whole = inner.len() == rest.len()
                || after.starts_with(['}', '-'])
                || after.starts_with(":-");
            (is_whole && !name.is_empty()).then_some(name)
        })
    }

    /// The scripts in its `$(…)`, `<(…)` and `` `…` ``.
    pub fn inner_scripts(&self) -> impl Iterator<Item = &str> {
        self.substitutions.iter().filter_map(|place| {
            let text = self.value.get(place.clone())?;
            text.get(if text.starts_with('`') { 1 } else { 2 }..text.len().checked_sub(1)?)
        })
    }

    /// The places in the script that hold this part of the value. Each starts and ends within
    /// the same kind of quotes, so the script still parses when they are replaced.
    pub fn sources_of(&self, part: Range<usize>) -> Vec<Range<usize>> {
        let Some(mut rest) = self.origins.get(part.clone()) else {
            let source = self.source.start + part.start..self.source.start + part.end;
            return vec![source];
        };
        let mut places = Vec::new();
        while let Some(first) = rest.first() {
            let last = rest.iter().rposition(|origin| origin.quote == first.quote).unwrap_or(0);
            places.push(first.source.start..rest[last].source.end);
            rest = &rest[last + 1..];
        }
        places
    }
}

/// One step of unquoting: the character that it yields, whether it uses up the second character
/// too, and the quotes that are open after it.
fn read(quote: Quote, first: char, second: Option<char>) -> (Option<char>, bool, Quote) {
    match (quote, first, second) {
        (Quote::None, '\'', _) => (None, false, Quote::Single),
        (Quote::None, '"', _) => (None, false, Quote::Double),
        (Quote::None, '$', Some('\'')) => (None, true, Quote::Escaped),
        (Quote::Single | Quote::Escaped, '\'', _) | (Quote::Double, '"', _) => {
            (None, false, Quote::None)
        }
        (Quote::None | Quote::Double, '\\', Some('\n')) => (None, true, quote),
        (Quote::Escaped, '\\', Some('n')) => (Some('\n'), true, quote),
        (Quote::Escaped, '\\', Some('t')) => (Some('\t'), true, quote),
        (Quote::None, '\\', Some(escaped))
        | (Quote::Double, '\\', Some(escaped @ ('$' | '`' | '"' | '\\')))
        | (Quote::Escaped, '\\', Some(escaped @ ('\'' | '"' | '\\'))) => {
            (Some(escaped), true, quote)
        }
        _ => (Some(first), false, quote),
    }
}
