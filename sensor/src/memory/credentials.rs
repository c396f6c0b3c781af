//! A credential entry holds a reference and a hash, and never the secret.

use anyhow::{Context, ensure};
use regex::bytes::{Regex, RegexBuilder};

use super::{Entry, mentions};
use crate::capture::redact::Redactor;

const MARK: &str = "[redacted]";
/// The redactor knows commands, and this a sentence.
const TOLD: &str = r"(?i)\b(pass(?:word|phrase|wd)|secret|token|key|pin)(\s+(?:is|was)\s+|\s+)(\S*[0-9!@#$%^&*]\S*)";

/// Its patterns are compiled when the first credential comes.
#[derive(Default)]
pub struct Scrubber(Option<(Redactor, Regex)>);

/// Keyed, so that an export gives nobody a way to try passwords.
fn hash(key: &[u8; 32], secret: &[u8]) -> String {
    blake3::keyed_hash(key, secret).to_hex()[..32].into()
}

fn texts(entry: &mut Entry, mut change: impl FnMut(&str) -> String) {
    entry.lists().into_iter().flatten().for_each(|it| *it = change(it));
    let others = [&mut entry.content, &mut entry.source].into_iter().chain(&mut entry.reference);
    others.for_each(|it| *it = change(it));
}

/// Gives the entry the secret's hash, and takes the secret out of its texts.
pub fn seal(entry: &mut Entry, secret: &[u8], key: &[u8; 32]) {
    entry.hash = Some(hash(key, secret));
    let secret = String::from_utf8_lossy(secret);
    texts(entry, |text| text.replace(&*secret, MARK));
}

impl Scrubber {
    pub fn scrub(&mut self, entry: &mut Entry, key: &[u8; 32]) -> anyhow::Result<()> {
        let (redactor, told) = match &mut self.0 {
            Some(compiled) => compiled,
            none => {
                none.insert((Redactor::new()?, RegexBuilder::new(TOLD).unicode(false).build()?))
            }
        };
        let hide = |found: &regex::bytes::Captures| match str::from_utf8(&found[3]) {
            Ok(word) if mentions::words(word).all(mentions::is_identifier) => found[0].to_vec(),
            _ => [&found[1], &found[2], MARK.as_bytes()].concat(),
        };
        texts(entry, |text| {
            redactor.arguments(&told.replace_all(text.as_bytes(), &hide)).join(" ")
        });
        let is_place = |it: &&str| mentions::is_path(it) || it.contains("://");
        let named = mentions::words(&entry.content)
            .find(is_place)
            .or(entry.targets.first().map(String::as_str));
        // With its secret found and gone, the rest of the text says which one it was.
        let described = entry.content.contains(MARK).then_some(&*entry.content);
        let reference = entry.reference.as_deref().or(named).or(described).context(
            "a credential entry says where the secret is kept, and never holds it. Name that place with --reference, and leave the secret out of the text",
        )?;
        entry.hash.get_or_insert_with(|| hash(key, reference.as_bytes()));
        entry.reference = Some(crate::text::shorten(reference, 1000));
        let is_hash = |it: &str| it.len() >= 32 && it.bytes().all(|it| it.is_ascii_hexdigit());
        ensure!(
            entry.hash.as_deref().is_some_and(is_hash),
            "a credential's hash has 32 hexadecimal digits or more. Leave it out"
        );
        Ok(())
    }
}
