//! Matching a path against hundreds of globs in one pass. Every event does that, and a `GlobSet`
//! takes several passes, which would be half of the engine's time.

use std::sync::{Mutex, PoisonError};

use globset::Glob;
use regex_automata::{
    Anchored, MatchKind,
    hybrid::{
        LazyStateID,
        dfa::{Cache, DFA},
    },
    nfa::thompson,
    util::{start, syntax},
};

use crate::portable::Root;

const PROGRAM_BYTES: usize = 64 << 20;
/// The automaton grows as paths need it, and starts afresh at this size.
const CACHE_BYTES: usize = 2 << 20;

#[derive(Debug, Default)]
pub struct Matcher(Option<(DFA, Mutex<Walker>)>);

#[derive(Debug)]
struct Walker {
    cache: Cache,
    /// For each root, the last folder. Files come in runs within one.
    folders: [Option<Folder>; Root::COUNT],
}

#[derive(Debug)]
struct Folder {
    path: String,
    state: LazyStateID,
    /// The state holds only until the cache is next cleared.
    clear_count: usize,
}

impl Walker {
    fn walk(&mut self, automaton: &DFA, from: LazyStateID, text: &str) -> Option<LazyStateID> {
        text.bytes()
            .try_fold(from, |state, byte| automaton.next_state(&mut self.cache, state, byte).ok())
    }

    fn enter(&mut self, automaton: &DFA, root: Root, folder: &str) -> Option<LazyStateID> {
        if let Some(last) = &self.folders[root as usize]
            && (last.clear_count, &*last.path) == (self.cache.clear_count(), folder)
        {
            return Some(last.state);
        }
        let anchored = start::Config::new().anchored(Anchored::Yes);
        let state = automaton.start_state(&mut self.cache, &anchored).ok()?;
        let state = [root.sign(), folder]
            .into_iter()
            .try_fold(state, |from, it| self.walk(automaton, from, it))?;
        let last = &mut self.folders[root as usize];
        let mut path = last.take().map(|it| it.path).unwrap_or_default();
        folder.clone_into(&mut path);
        *last = Some(Folder { path, state, clear_count: self.cache.clear_count() });
        Some(state)
    }
}

impl Matcher {
    /// None where they are too many.
    pub fn new(globs: impl Iterator<Item = Glob>) -> Option<Self> {
        Self::with_cache(globs, CACHE_BYTES)
    }

    fn with_cache(globs: impl Iterator<Item = Glob>, bytes: usize) -> Option<Self> {
        let expressions: Vec<String> = globs.map(|it| it.regex().to_owned()).collect();
        let settings = DFA::config()
            .match_kind(MatchKind::All)
            .cache_capacity(bytes)
            .skip_cache_capacity_check(true);
        let automaton = DFA::builder()
            .configure(settings)
            .syntax(syntax::Config::new().utf8(false).dot_matches_new_line(true))
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(PROGRAM_BYTES)))
            .build_many(&expressions)
            .ok()?;
        let walker = Walker { cache: automaton.create_cache(), folders: Default::default() };
        Some(Self(Some((automaton, Mutex::new(walker)))))
    }

    /// Gives `found` the index of each glob that matches the path beneath that root.
    pub fn each_match(&self, pieces: (Root, &str), found: impl FnMut(usize)) {
        // The automaton fails only where it is told when to give up, and it is not.
        let _ = self.try_each_match(pieces, found);
    }

    fn try_each_match(
        &self,
        (root, rest): (Root, &str),
        mut found: impl FnMut(usize),
    ) -> Option<()> {
        let (automaton, walker) = self.0.as_ref()?;
        let walker = &mut *walker.lock().unwrap_or_else(PoisonError::into_inner);
        let (folder, name) = rest.split_at(rest.bytes().rposition(|it| it == b'/').unwrap_or(0));
        let state = walker.enter(automaton, root, folder)?;
        let (mut state, cache) = (walker.walk(automaton, state, name)?, &mut walker.cache);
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

    use super::Matcher;
    use crate::{config::Sources, portable::Root};

    #[test]
    fn the_shipped_rules_match_as_in_a_glob_set() {
        let config = Sources::default().config().unwrap();
        let set = GlobSet::new(config.paths.iter().flat_map(|it| it.patterns.globs())).unwrap();
        // Its cache is cleared every few paths.
        let cramped =
            Matcher::with_cache(config.paths.iter().flat_map(|it| it.patterns.globs()), 0).unwrap();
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
            ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(8), ..Default::default() };
        let compare = |path: String| {
            let pieces = [Root::Workspace, Root::Home, Root::None]
                .into_iter()
                .find_map(|root| Some((root, path.strip_prefix(root.sign())?)))
                .unwrap();
            // The second time, the folder is known.
            for matcher in [&*config.path_globs, &config.path_globs, &cramped, &cramped] {
                let mut found = Vec::new();
                matcher.each_match(pieces, |it| found.push(it));
                found.sort_unstable();
                matches.set(matches.get() + found.len());
                prop_assert_eq!(found, set.matches(&path));
            }
            Ok(())
        };
        TestRunner::new(settings).run(&prop_oneof![select(whole), made], compare).unwrap();
        assert!(matches.get() > 4000, "{matches:?}");
    }
}
