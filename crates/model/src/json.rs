//! JSON that stays on one line and is safe to show.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;

use crate::text::is_unprintable;

/// JSON itself lets through characters that some readers take for line ends, and terminals for
/// commands.
struct Escaping;

impl Formatter for Escaping {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        for piece in fragment.split_inclusive(is_unprintable) {
            let plain = piece.trim_end_matches(is_unprintable);
            writer.write_all(plain.as_bytes())?;
            piece[plain.len()..]
                .encode_utf16()
                .try_for_each(|unit| write!(writer, "\\u{unit:04x}"))?;
        }
        Ok(())
    }
}

pub fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Records have string keys only, and a vector takes every write.
    let _ = value.serialize(&mut serde_json::Serializer::with_formatter(&mut bytes, Escaping));
    bytes
}

pub fn to_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = to_bytes(value);
    line.push(b'\n');
    line
}

/// The name that a fieldless enum has in JSON.
pub fn name_of(value: impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_control_is_escaped_and_reads_back() {
        let text = "a\n\u{7f}\u{85}\u{9b}é\u{2028}\u{202e}";
        let json = String::from_utf8(super::to_bytes(&text)).unwrap();
        assert_eq!(json, r#""a\n\u007f\u0085\u009bé\u2028\u202e""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
