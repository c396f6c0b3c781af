//! The parts of NATS subjects.

use crate::text::shorten;

pub const SUBJECT_PREFIX: &str = "agent-sensor.v1";
const TOKEN_WIDTH: usize = 100;

/// Percent-encodes all that NATS could take for a separator or a wildcard.
pub fn token(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    if text.is_empty() {
        "%".into()
    } else {
        shorten(text, TOKEN_WIDTH).bytes().map(escape).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_token_is_one_token() {
        assert_eq!(super::token("a.b *>\r\n%é-_"), "a%2Eb%20%2A%3E%0D%0A%25%C3%A9-_");
        assert_eq!(super::token(""), "%");
    }
}
