//! The identifiers in a text: addresses, host names, paths, CVE ids and techniques.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context;

use crate::text::shorten;

/// More often a file's ending than a domain's.
const FILE_ENDINGS: [&str; 16] = [
    "conf", "env", "gz", "js", "json", "lock", "log", "md", "pem", "py", "sh", "tgz", "toml",
    "txt", "yaml", "yml",
];

/// Without the punctuation around each.
pub fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
    let pieces = text.split(|character: char| {
        character.is_whitespace() || character.is_control() || ",;()\"'`<>".contains(character)
    });
    let trimmed = pieces.map(|word| word.trim_end_matches(['.', '!', '?']));
    trimmed
        .map(|word| if word.ends_with("::") { word } else { word.trim_end_matches(':') })
        .filter(|word| !word.is_empty())
}

fn is_number(text: &str, lengths: std::ops::RangeInclusive<usize>) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// In its usual spelling.
pub fn technique(word: &str) -> Option<String> {
    let number = word.strip_prefix(['T', 't'])?;
    let (main, sub) = number.split_once('.').unwrap_or((number, "000"));
    (is_number(main, 4..=4) && is_number(sub, 3..=3)).then(|| format!("T{number}"))
}

/// For a word that was given as one.
pub fn given_technique(word: &str) -> anyhow::Result<String> {
    technique(word).with_context(|| {
        format!("`{}` is no ATT&CK technique. Write one as T1048 or T1552.001", shorten(word, 60))
    })
}

pub fn cve(word: &str) -> Option<String> {
    let id = word.to_ascii_uppercase();
    let (year, number) = id.strip_prefix("CVE-")?.split_once('-')?;
    (is_number(year, 4..=4) && is_number(number, 4..=19)).then_some(id)
}

/// `HOST` of `HOST:PORT` or of a URL, in lower case. Reports write `drop[.]example`.
pub fn host(word: &str) -> Option<String> {
    let word = word.replace("[.]", ".").to_lowercase();
    let place = word
        .split_once("://")
        .map_or(&*word, |parts| parts.1.split(['/', '?', '#']).next().unwrap_or_default());
    let address = place.parse::<SocketAddr>().map(|address| address.ip());
    if let Ok(address) = address.or_else(|_| place.trim_matches(['[', ']']).parse::<IpAddr>()) {
        return Some(address.to_string());
    }
    let name = place
        .rsplit_once(':')
        .filter(|parts| is_number(parts.1, 1..=5))
        .map_or(place, |parts| parts.0);
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let ending = name.rsplit_once('.')?.1;
    (name.split('.').all(is_label)
        && ending.len() > 1
        && ending.bytes().all(|byte| byte.is_ascii_alphabetic()))
    .then(|| name.into())
}

pub fn is_path(word: &str) -> bool {
    word.len() > 2 && ["/", "~/", "./"].iter().any(|start| word.starts_with(start))
}

pub fn is_identifier(word: &str) -> bool {
    is_path(word)
        || host(word).is_some()
        || word.parse::<ipnet::IpNet>().is_ok()
        || technique(word).is_some()
        || cve(word).is_some()
}

/// What an IOC that names no target is about: the places in its text, or its only word.
pub fn indicators(text: &str) -> Vec<String> {
    let text = text.replace("[.]", ".");
    let all: Vec<&str> = words(&text).collect();
    let is_file =
        |word: &str| word.rsplit_once('.').is_some_and(|parts| FILE_ENDINGS.contains(&parts.1));
    let place = |word: &&str| match host(word) {
        Some(name) if word.contains("://") => Some(name),
        Some(_) if !is_file(word) => Some(word.to_string()),
        _ => (is_path(word) || all.len() == 1 || word.parse::<ipnet::IpNet>().is_ok())
            .then(|| word.to_string()),
    };
    all.iter().filter_map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_indicators_text_gives_its_places() {
        for (text, expected) in [
            ("Beacon to 203.0.113.9:443, see notes.md (e.g. v1.2).", vec!["203.0.113.9:443"]),
            (
                "fetches https://Drop.example/a.sh and runs /tmp/.x/kworker.",
                vec!["drop.example", "/tmp/.x/kworker"],
            ),
            (
                "drop[.]example and 2001:db8:: in 198.51.100.0/24",
                vec!["drop.example", "2001:db8::", "198.51.100.0/24"],
            ),
            ("xmrig", vec!["xmrig"]),
            ("a strange miner", vec![]),
        ] {
            assert_eq!(indicators(text), expected);
        }
    }
}
