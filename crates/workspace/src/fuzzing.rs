//! The way in for the fuzzer: a checkpoint's records once they are inflated, git's index, the
//! log of its stash, and a file of settings.

use borsh::BorshDeserialize;
use gix::hash::Kind;

use crate::{
    follow::holders::setting_values,
    git,
    store::{Header, Journal, Manifest},
};

/// Returns whether the bytes are any of those.
pub fn read(bytes: &[u8]) -> bool {
    let counts = [
        Manifest::try_from_slice(bytes).ok().map(|manifest| manifest.ids().count()),
        Journal::try_from_slice(bytes).ok().map(|journal| journal.ids().count()),
        serde_json::from_slice::<Header>(bytes).ok().map(|_| 1),
        Some(setting_values(bytes).len()).filter(|count| *count > 0),
        git::parse_index(bytes, Kind::Sha1).map(|index| {
            index.entries().iter().filter(|entry| !entry.path(&index).is_empty()).count()
        }),
    ];
    let stashes = git::Stash::parse_log(bytes);
    let is_whole = |stash: &git::Stash| stash.time() > 0 && !stash.message().is_empty();
    counts.iter().any(Option::is_some) || stashes.iter().filter(|stash| is_whole(stash)).count() > 0
}
