//! Bytes from a watched process, as text that loses nothing and commands nothing.

use std::{
    borrow::Cow,
    fmt::{self, Write},
};

/// What stands in place of a secret.
pub const REDACTED: &str = "[redacted]";

/// Turns bytes into a string, writing each byte that is not UTF-8 as `\xNN`.
///
/// A backslash that could be taken for such an escape becomes `\x5c`, so that two different names
/// never give the same text.
pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        let mut pieces = chunk.valid().split('\\');
        text.push_str(pieces.next().unwrap_or_default());
        for piece in pieces {
            text.push_str(if looks_escaped(piece.as_bytes()) { "\\x5c" } else { "\\" });
            text.push_str(piece);
        }
        for byte in chunk.invalid() {
            text.push_str(&format!("\\x{byte:02x}"));
        }
    }
    text
}

/// The bytes that `from_bytes` has made this text of.
pub fn to_bytes(text: &str) -> Vec<u8> {
    let mut pieces = text.split('\\');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        let digits = piece.get(1..3).filter(|_| looks_escaped(piece.as_bytes()));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[3..])),
            None => bytes.extend(b"\\".iter().chain(piece.as_bytes())),
        }
    }
    bytes
}

/// As `from_bytes`, with no copy where there is nothing to escape.
pub fn borrowed(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\\') => text.into(),
        _ => from_bytes(bytes).into(),
    }
}

fn looks_escaped(after_backslash: &[u8]) -> bool {
    matches!(
        after_backslash,
        [b'x', b'5', b'c', ..] | [b'x', b'8'..=b'9' | b'a'..=b'f', b'0'..=b'9' | b'a'..=b'f', ..]
    )
}

pub fn from_path(path: &std::path::Path) -> String {
    from_bytes(path.as_os_str().as_encoded_bytes())
}

/// Whether a character can move a terminal's cursor, break a line or reorder what is shown.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Shows text on one line of a terminal or a log.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|character| {
            if is_unprintable(character) {
                write!(formatter, "{}", character.escape_default())
            } else {
                formatter.write_char(character)
            }
        })
    }
}

/// The text, with its middle left out where it has more than `limit` characters.
pub fn shorten(text: &str, limit: usize) -> String {
    let length = text.chars().count();
    if length <= limit {
        return text.to_owned();
    }
    let head = text.chars().take(limit / 2);
    head.chain(['…']).chain(text.chars().skip(length - limit / 2)).collect()
}

/// A word as a shell would take it.
pub fn quoted(word: &str) -> String {
    let is_plain =
        |character: char| character.is_alphanumeric() || "%+,-./:=@_".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else if word.contains('\'') && !word.contains(['"', '$', '`', '\\', '!']) {
        format!("\"{word}\"")
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// It names the program that ran, whatever that was told to call itself.
pub fn command_line(exe: &str, args: &[String]) -> String {
    let words =
        [crate::path::file_name(exe)].into_iter().chain(args.iter().skip(1).map(String::as_str));
    words.map(quoted).collect::<Vec<_>>().join(" ")
}

/// `2026-01-31T12:00:00Z`, from a record's time.
pub fn second_of(time: &str) -> String {
    format!("{}Z", time.get(..19).unwrap_or_default())
}

/// `12:00:00`, from a record's time.
pub fn clock_of(time: &str) -> &str {
    time.get(11..19).unwrap_or_default()
}

/// "12,345".
pub fn grouped(count: u64) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", grouped(count / 1000), count % 1000)
    }
}

/// "1 turn", "2 turns".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// "512 B", "1.5 kB", "20 MB".
pub fn size(bytes: u64) -> String {
    let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units
        .into_iter()
        .map(|(unit, name)| (bytes as f64 / unit, name))
        .find(|(count, _)| *count >= 1.0)
    {
        Some((count, name)) => format!("{count:.*} {name}", usize::from(count < 10.0)),
        None => format!("{bytes} B"),
    }
}

/// "a, b and 3 more", for the first of `total` names.
pub fn first_of(names: impl IntoIterator<Item = impl AsRef<str>>, total: u64) -> String {
    const SHOWN: usize = 4;
    const WIDTH: usize = 120;
    let names: Vec<String> =
        names.into_iter().take(SHOWN).map(|name| shorten(name.as_ref(), WIDTH)).collect();
    match total.saturating_sub(names.len() as u64) {
        0 => names.join(", "),
        more => format!("{} and {} more", names.join(", "), grouped(more)),
    }
}

/// As much of a long id as people usually show.
pub fn short_id(id: &str) -> String {
    if id.len() >= 32 { id.chars().take(12).collect() } else { id.to_owned() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_invalid_bytes_and_their_lookalikes_are_escaped() {
        assert_eq!(from_bytes(b"a\xffb"), r"a\xffb");
        assert_eq!(from_bytes(br"a\xffb"), r"a\x5cxffb");
        assert_eq!(from_bytes("é\n\\d\\x41".as_bytes()), "é\n\\d\\x41");
    }

    #[test]
    fn printable_text_has_no_controls() {
        let shown = Printable("a\n\x1b[2J\u{9b}\u{202e}é").to_string();
        assert_eq!(shown, r"a\n\u{1b}[2J\u{9b}\u{202e}é");
    }

    fn awkward_bytes() -> impl Strategy<Value = Vec<u8>> {
        let pieces: &[&[u8]] = &[b"\\", b"x", b"ff", b"5c", b"\xff", b"\\xff", b"\\x5c"];
        prop::collection::vec(prop::sample::select(pieces), 0..4).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]
        #[test]
        fn different_bytes_give_different_text(left in awkward_bytes(), right in awkward_bytes()) {
            prop_assert_eq!(left == right, from_bytes(&left) == from_bytes(&right));
            prop_assert_eq!(to_bytes(&from_bytes(&left)), left);
        }
    }
}
