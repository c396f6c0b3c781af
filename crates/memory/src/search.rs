//! Asking three layers, and fusing their ranks.

use std::collections::{BTreeMap, HashMap};

use sensor_model::{
    memory::{Entry, Query},
    mentions,
};
use sensor_store::{Ranking, Store};
use serde::Serialize;

use crate::model::Model;

/// Reciprocal rank fusion's constant.
const DAMPING: f64 = 60.0;
const WORD_LIMIT: usize = 32;
/// How many hits a layer gives at least, where it has them.
const DEPTH: usize = 30;

// Fusion counts two poor ranks for more than one first place. So a layer keeps only the hits that
// are nearly as good as its best.
const LEAST_SIMILARITY: f64 = 0.2;
const SEMANTIC_SHARE: f64 = 0.7;
const LEXICAL_SHARE: f64 = 0.6;
const SYMBOLIC_SHARE: f64 = 0.6;
const LEAST_COVERAGE: f64 = 0.4;

const STOP_WORDS: &str = "a about an and any anywhere are as at be been before by can did do does for from had has have how i in into is it its of on or our seen that the their there this to us was we were what when where which who why with";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Layer {
    Semantic,
    Lexical,
    Symbolic,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Hit {
    #[serde(flatten)]
    pub entry: Entry,
    /// The sum of 1 / (60 + rank).
    pub relevance: f64,
    /// Those that found it.
    pub layers: Vec<Layer>,
    /// Its place in each of those, from 1.
    pub ranks: BTreeMap<Layer, usize>,
}

/// The words that tell entries apart.
fn telling_words(text: &str) -> Vec<String> {
    let all: Vec<String> = mentions::words(text).map(str::to_lowercase).collect();
    let is_common = |word: &String| STOP_WORDS.split(' ').any(|stop_word| stop_word == word);
    let keeps_all = all.iter().all(is_common);
    all.into_iter().filter(|word| keeps_all || !is_common(word)).take(WORD_LIMIT).collect()
}

/// What a structured field may be: the whole text, a word or two, or an address without its port.
fn terms(text: &str, words: &[String]) -> Vec<String> {
    let pairs = words.windows(2).map(|pair| pair.join(" "));
    let hosts = words.iter().filter_map(|word| mentions::host(word));
    let mut terms: Vec<String> = words
        .iter()
        .cloned()
        .chain(pairs)
        .chain(hosts)
        .chain([text.trim().to_lowercase()])
        .collect();
    terms.sort();
    terms.dedup();
    terms
}

fn near_best(mut ranking: Ranking, share: f64) -> Ranking {
    let least = ranking.first().map_or(0.0, |best| best.1 * share);
    ranking.retain(|hit| hit.1 >= least);
    ranking
}

pub fn run(store: &Store, model: Option<&Model>, query: &Query) -> anyhow::Result<Vec<Hit>> {
    query.check()?;
    let (words, depth) = (telling_words(&query.text), query.limit.max(DEPTH));
    let mut rankings = Vec::new();
    if query.text.trim().is_empty() {
        rankings.push((Layer::Symbolic, store.rank_by_score(query, depth)?));
    } else {
        if let Some(model) = model {
            let mut ranking = store.rank_by_vector(&model.embed(&query.text)?, query, depth)?;
            ranking.retain(|hit| hit.1 >= LEAST_SIMILARITY);
            rankings.push((Layer::Semantic, near_best(ranking, SEMANTIC_SHARE)));
        }
        rankings.push((
            Layer::Lexical,
            near_best(store.rank_by_words(&words, query, depth)?, LEXICAL_SHARE),
        ));
        let terms = terms(&query.text, &words);
        rankings.push((
            Layer::Symbolic,
            near_best(store.rank_by_terms(&terms, query, depth)?, SYMBOLIC_SHARE),
        ));
    }
    drop_chance_hits(store, &words, &mut rankings)?;
    // To the model all addresses look alike, and one that was never seen must find nothing.
    let is_exact = !words.is_empty() && words.iter().all(|word| mentions::is_identifier(word));
    let mut fused = fuse(&rankings);
    fused.retain(|(_, ranks)| !is_exact || ranks.keys().any(|layer| *layer != Layer::Semantic));
    let mut hits = Vec::new();
    for (number, ranks) in fused.into_iter().take(query.limit) {
        let (relevance, layers) = (relevance(&ranks), ranks.keys().copied().collect());
        hits.extend(store.memory(number)?.map(|entry| Hit { entry, relevance, layers, ranks }));
    }
    Ok(hits)
}

/// A sentence shares some word with many entries. Beside the semantic layer's hits, those of the
/// others count only where they hold much of it.
fn drop_chance_hits(
    store: &Store,
    words: &[String],
    rankings: &mut [(Layer, Ranking)],
) -> anyhow::Result<()> {
    if let [(Layer::Semantic, by_meaning), others @ ..] = rankings
        && !by_meaning.is_empty()
        && words.len() > 2
        && !words.iter().any(|word| mentions::is_identifier(word))
    {
        let shares =
            store.coverage(words, others.iter().flat_map(|ranked| &ranked.1).map(|hit| hit.0))?;
        for (_, ranking) in others {
            ranking.retain(|hit| shares.get(&hit.0).is_some_and(|share| *share >= LEAST_COVERAGE));
        }
    }
    Ok(())
}

fn relevance(ranks: &BTreeMap<Layer, usize>) -> f64 {
    ranks.values().map(|rank| 1.0 / (DAMPING + *rank as f64)).sum()
}

/// A tie goes to the earlier layer's choice.
fn fuse(rankings: &[(Layer, Ranking)]) -> Vec<(i64, BTreeMap<Layer, usize>)> {
    let mut ranks: HashMap<i64, BTreeMap<Layer, usize>> = HashMap::new();
    for (layer, ranking) in rankings {
        for (index, (number, _)) in ranking.iter().enumerate() {
            ranks.entry(*number).or_default().insert(*layer, index + 1);
        }
    }
    let mut fused: Vec<_> = ranks.into_iter().collect();
    fused.sort_by(|left, right| {
        relevance(&right.1).total_cmp(&relevance(&left.1)).then_with(|| left.1.cmp(&right.1))
    });
    fused
}
