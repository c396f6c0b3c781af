//! A credential entry holds a reference and a hash, and never the secret.

use anyhow::{Context, ensure};
use sensor_model::{memory::Entry, mentions, redact::Redactor, text::REDACTED};

/// The word after one of these is a secret, however it looks.
const TELLING: [&str; 4] = ["password", "passphrase", "passwd", "pin"];
/// Such names as `S3` and `k8s` are no longer.
const SHORT: usize = 4;

/// Its patterns are compiled when the first credential comes.
#[derive(Default)]
pub struct Scrubber(Option<Redactor>);

/// Keyed, so that an export gives nobody a way to try passwords.
fn hash(key: &[u8; 32], secret: &[u8]) -> String {
    blake3::keyed_hash(key, secret).to_hex()[..32].into()
}

fn texts(entry: &mut Entry, mut change: impl FnMut(&str) -> String) {
    entry.lists().into_iter().flatten().for_each(|text| *text = change(text));
    let others = [&mut entry.content, &mut entry.source].into_iter().chain(&mut entry.reference);
    others.for_each(|text| *text = change(text));
}

/// Gives the entry the secret's hash, and takes the secret out of its texts.
pub fn seal(entry: &mut Entry, secret: &[u8], key: &[u8; 32]) {
    entry.hash = Some(hash(key, secret));
    let secret = String::from_utf8_lossy(secret);
    texts(entry, |text| text.replace(&*secret, REDACTED));
}

/// Whether it is a word, a small number or a place, none of which looks made to be hard to guess.
fn is_plain(word: &str) -> bool {
    let is_part = |part: &str| {
        let has = |test: fn(char) -> bool| part.chars().skip(1).any(test);
        let sorts = [has(char::is_uppercase), has(char::is_lowercase), has(char::is_numeric)];
        part.len() <= SHORT
            || (sorts.into_iter().filter(|sort| *sort).count() == 1 && part.len() < 20)
    };
    let is_prose =
        word.chars().all(|character| character.is_alphabetic() || "-'".contains(character))
            || word.len() <= SHORT;
    let is_place = mentions::is_identifier(word) && !word.contains(['@', '?', '=']);
    (is_prose || is_place)
        && word.split(|character: char| !character.is_alphanumeric()).all(is_part)
}

/// The redactor knows commands. A sentence can hold a secret anywhere, so only plain words stay.
fn plain_words(text: &str) -> String {
    let mut is_told = false;
    let keep = |word| {
        let bare = str::trim_matches(word, ['(', ')', ',', ';', ':', '.', '"', '\'']);
        let leads_on = ["is", "was", "="].contains(&bare);
        let is_prose = ["at", "for", "from", "in", "of", "to"].contains(&bare);
        let is_secret =
            (is_told && !leads_on && !is_prose) || !(is_plain(bare) || bare == REDACTED);
        is_told = (is_told && leads_on) || TELLING.contains(&&*bare.to_lowercase());
        if is_secret { REDACTED } else { word }
    };
    text.split_whitespace().map(keep).collect::<Vec<_>>().join(" ")
}

impl Scrubber {
    pub fn scrub(&mut self, entry: &mut Entry, key: &[u8; 32]) -> anyhow::Result<()> {
        let redactor = match &mut self.0 {
            Some(compiled) => compiled,
            none => none.insert(Redactor::new()?),
        };
        texts(entry, |text| redactor.text(text.as_bytes()));
        entry.content = plain_words(&entry.content);
        let is_place = |word: &&str| mentions::is_path(word) || word.contains("://");
        let named = mentions::words(&entry.content)
            .find(is_place)
            .or(entry.targets.first().map(String::as_str));
        // With its secret found and gone, the rest of the text says which one it was.
        let is_telling =
            entry.content.split_whitespace().filter(|word| !word.contains(REDACTED)).count() > 1;
        let described = (entry.content.contains(REDACTED) && is_telling).then_some(&*entry.content);
        let reference = entry.reference.as_deref().or(named).or(described).context(
            "a credential entry says where the secret is kept, and never holds it. Name that place with --reference, and leave the secret out of the text",
        )?;
        entry.hash.get_or_insert_with(|| hash(key, reference.as_bytes()));
        entry.reference = Some(sensor_model::text::shorten(reference, 1000));
        let is_hash =
            |word: &str| word.len() >= 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(
            entry.hash.as_deref().is_some_and(is_hash),
            "a credential's hash has 32 hexadecimal digits or more. Leave it out"
        );
        Ok(())
    }
}
