//! Matching a path against hundreds of globs in one pass. Every event does that, and a `GlobSet`
//! takes several passes, which would be half of the engine's time.

use std::sync::{Mutex, PoisonError};

use globset::Glob;
use regex_automata::{
    Anchored, MatchKind,
    hybrid::dfa::{Cache, DFA},
    nfa::thompson,
    util::{start, syntax},
};

const PROGRAM_BYTES: usize = 64 << 20;
/// The automaton grows as paths need it, and starts afresh at this size.
const CACHE_BYTES: usize = 2 << 20;

#[derive(Debug, Default)]
pub struct Matcher(Option<(DFA, Mutex<Cache>)>);

impl Matcher {
    /// None where they are too many.
    pub fn new(globs: impl Iterator<Item = Glob>) -> Option<Self> {
        let expressions: Vec<String> = globs.map(|it| it.regex().to_owned()).collect();
        let settings = DFA::config()
            .match_kind(MatchKind::All)
            .cache_capacity(CACHE_BYTES)
            .skip_cache_capacity_check(true);
        let automaton = DFA::builder()
            .configure(settings)
            .syntax(syntax::Config::new().utf8(false).dot_matches_new_line(true))
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(PROGRAM_BYTES)))
            .build_many(&expressions)
            .ok()?;
        let cache = Mutex::new(automaton.create_cache());
        Some(Self(Some((automaton, cache))))
    }

    /// Gives `found` the index of each glob that matches the two pieces joined.
    pub fn each_match(&self, pieces: [&str; 2], found: impl FnMut(usize)) {
        // The automaton fails only where it is told when to give up, and it is not.
        let _ = self.try_each_match(pieces, found);
    }

    fn try_each_match(&self, pieces: [&str; 2], mut found: impl FnMut(usize)) -> Option<()> {
        let (automaton, cache) = self.0.as_ref()?;
        let cache = &mut *cache.lock().unwrap_or_else(PoisonError::into_inner);
        let start = start::Config::new().anchored(Anchored::Yes);
        let mut state = automaton.start_state(cache, &start).ok()?;
        for piece in pieces {
            for byte in piece.bytes() {
                state = automaton.next_state(cache, state, byte).ok()?;
            }
        }
        state = automaton.next_eoi_state(cache, state).ok()?;
        let count = if state.is_match() { automaton.match_len(cache, state) } else { 0 };
        (0..count).for_each(|it| found(automaton.match_pattern(cache, state, it).as_usize()));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use globset::GlobSet;
    use proptest::{
        prelude::*,
        sample::select,
        test_runner::{RngSeed, TestRunner},
    };

    use crate::config::Sources;

    #[test]
    fn the_shipped_rules_match_as_in_a_glob_set() {
        let config = Sources::default().config().unwrap();
        let set = GlobSet::new(config.paths.iter().flat_map(|it| it.patterns.globs())).unwrap();
        let texts = config.paths.iter().flat_map(|it| it.patterns.texts());
        let whole: Vec<String> =
            texts.map(|it| it.replace("**", "a/é\n").replace('*', "b")).collect();
        let mut words: Vec<&str> =
            whole.iter().flat_map(|it| it.split(['/', '{', ',', '}'])).collect();
        words.retain(|it| !matches!(*it, "" | "." | "..") && !it.ends_with('.'));
        let words: Vec<String> = words.into_iter().map(String::from).collect();
        let made = (select(&["", ".", "~"][..]), prop::collection::vec(select(words), 1..6))
            .prop_map(|(start, words)| format!("{start}/{}", words.join("/")));

        let matches = std::cell::Cell::new(0);
        let settings =
            ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(8), ..Default::default() };
        let compare = |path: String| {
            let mut found = Vec::new();
            config.path_globs.each_match([&path[..1], &path[1..]], |it| found.push(it));
            found.sort_unstable();
            matches.set(matches.get() + found.len());
            prop_assert_eq!(found, set.matches(&path));
            Ok(())
        };
        TestRunner::new(settings).run(&prop_oneof![select(whole), made], compare).unwrap();
        assert!(matches.get() > 20_000, "{matches:?}");
    }
}
