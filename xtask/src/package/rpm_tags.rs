//! Adding the tags that rpmlint asks for and that cargo-generate-rpm cannot write.
//!
//! An rpm is a lead, a header of digests, the main header and the payload.

use std::{collections::BTreeMap, fs, path::Path, process::Command, time::UNIX_EPOCH};

use anyhow::{Context, Result};

use crate::host;

const LEAD_LENGTH: usize = 96;
const MAGIC: [u8; 8] = [0x8e, 0xad, 0xe8, 1, 0, 0, 0, 0];
const ENTRY_LENGTH: usize = 16;

const DIGESTS_REGION: u32 = 62;
const MAIN_REGION: u32 = 63;
const HEADER_SHA256: u32 = 273;
const DESCRIPTION: u32 = 1005;
const BUILD_HOST: u32 = 1007;
const PACKAGER: u32 = 1015;
const GROUP: u32 = 1016;
const CHANGELOG_TIME: u32 = 1080;
const CHANGELOG_NAME: u32 = 1081;
const CHANGELOG_TEXT: u32 = 1082;

const INT16: u32 = 3;
const INT32: u32 = 4;
const INT64: u32 = 5;
const STRING: u32 = 6;
const BYTES: u32 = 7;
const STRINGS: u32 = 8;
const TRANSLATED: u32 = 9;

struct Value {
    kind: u32,
    count: u32,
    bytes: Vec<u8>,
}

type Header = BTreeMap<u32, Value>;

fn text(kind: u32, text: &str) -> Value {
    Value { kind, count: 1, bytes: format!("{text}\0").into_bytes() }
}

/// Also the alignment.
fn width(kind: u32) -> usize {
    match kind {
        INT16 => 2,
        INT32 => 4,
        INT64 => 8,
        _ => 1,
    }
}

/// Returns the header without its region, and its length.
fn parse(bytes: &[u8]) -> Option<(Header, usize)> {
    let word = |index: usize| Some(u32::from_be_bytes(*bytes.get(4 * index..)?.first_chunk()?));
    let (entries, length) = (word(2)? as usize, word(3)? as usize);
    let store = ENTRY_LENGTH * (1 + entries);
    let header = (2..=entries).map(|entry| {
        let [tag, kind, offset, count] = [0, 1, 2, 3].map(|field| word(4 * entry + field));
        let (kind, count, rest) = (kind?, count?, bytes.get(store + offset? as usize..)?);
        let length = match kind {
            STRING | STRINGS | TRANSLATED => {
                rest.split_inclusive(|byte| *byte == 0).take(count as usize).map(<[u8]>::len).sum()
            }
            _ => width(kind) * count as usize,
        };
        Some((tag?, Value { kind, count, bytes: rest.get(..length)?.to_vec() }))
    });
    Some((header.collect::<Option<_>>()?, store + length))
}

fn write(header: &Header, region: u32) -> Vec<u8> {
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<u8>>();
    let (mut index, mut store, entries) = (Vec::new(), Vec::new(), header.len() as u32 + 1);
    for (tag, Value { kind, count, bytes }) in header {
        store.resize(store.len().next_multiple_of(width(*kind)), 0);
        index.extend(words(&[*tag, *kind, store.len() as u32, *count]));
        store.extend(bytes);
    }
    // The region's entry comes first, and points at a trailer that says how far back the index goes.
    let region = |offset| words(&[region, BYTES, offset, ENTRY_LENGTH as u32]);
    let first = region(store.len() as u32);
    store.extend(region((entries * ENTRY_LENGTH as u32).wrapping_neg()));
    [MAGIC.to_vec(), words(&[entries, store.len() as u32]), first, index, store].concat()
}

pub fn complete(file: &Path, maintainer: &str, description: &str) -> Result<()> {
    let (bytes, version) = (fs::read(file)?, env!("CARGO_PKG_VERSION"));
    let parts = || {
        let start = LEAD_LENGTH + parse(bytes.get(LEAD_LENGTH..)?)?.1.next_multiple_of(8);
        let (header, length) = parse(bytes.get(start..)?)?;
        Some((header, bytes.get(start + length..)?))
    };
    let (mut header, payload) = parts().context("cargo-generate-rpm has written a faulty rpm")?;
    let now = (UNIX_EPOCH.elapsed()?.as_secs() as u32).to_be_bytes().to_vec();
    header.extend([
        (DESCRIPTION, text(TRANSLATED, description.trim())),
        (BUILD_HOST, text(STRING, "unnamed")),
        (PACKAGER, text(STRING, maintainer)),
        (GROUP, text(TRANSLATED, "System/Monitoring")),
        (CHANGELOG_TIME, Value { kind: INT32, count: 1, bytes: now }),
        (CHANGELOG_NAME, text(STRINGS, &format!("{maintainer} - {version}-1"))),
        (CHANGELOG_TEXT, text(STRINGS, &format!("- Release {version}."))),
    ]);
    let header = write(&header, MAIN_REGION);
    fs::write(file, &header)?;
    let sum = host::output(Command::new("sha256sum").stdin(fs::File::open(file)?))?;
    let sum = text(STRING, sum.split(' ').next().unwrap_or_default());
    let mut digests = write(&Header::from([(HEADER_SHA256, sum)]), DIGESTS_REGION);
    digests.resize(digests.len().next_multiple_of(8), 0);
    fs::write(file, [&bytes[..LEAD_LENGTH], &digests, &header, payload].concat())?;
    host::run(Command::new("rpm").args(["--checksig", "--quiet"]).arg(file))
}
