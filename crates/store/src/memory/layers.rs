//! The three ways to rank entries.

use std::collections::HashMap;

use rusqlite::{Connection, params_from_iter, types::Value};
use sensor_model::{
    json::name_of,
    memory::{Query, SCALE, Vector},
};
use zerocopy::IntoBytes;

use super::{Field, vectors};
use crate::{Problem, Store, StoreError};

/// Rows' numbers with their scores, the best first.
pub type Ranking = Vec<(i64, f64)>;

/// Of a term that so many entries have, only the newest are ranked.
const TERM_DEPTH: usize = 1000;

/// A condition on `memories`, with its parameters.
struct Filter {
    condition: String,
    values: Vec<Value>,
}

impl Filter {
    fn of(query: &Query) -> Self {
        let technique = format!(
            "number IN (SELECT entry FROM memory_terms WHERE term = ? AND field = {})",
            Field::Technique as u8
        );
        let parts = [
            ("engagement = ?", query.engagement.clone().map(Value::from)),
            ("type = ?", query.kind.map(|kind| name_of(kind).into())),
            ("severity = ?", query.severity.map(|severity| (severity as u8).into())),
            (&technique, query.technique.as_ref().map(|technique| technique.to_lowercase().into())),
        ];
        let (conditions, values): (Vec<&str>, _) =
            parts.into_iter().filter_map(|part| Some((part.0, part.1?))).unzip();
        Self { condition: [&["archived = 0"], &*conditions].concat().join(" AND "), values }
    }

    /// What to add to a query on an index, which holds no archived entry.
    fn binding(&self, column: &str) -> String {
        if self.values.is_empty() {
            String::new()
        } else {
            format!("AND {column} IN (SELECT number FROM memories WHERE {})", self.condition)
        }
    }

    /// `first` is the parameter before the filter's.
    fn rank(
        &self,
        connection: &Connection,
        query: &str,
        first: Option<Value>,
    ) -> Result<Ranking, Problem> {
        let (mut query, values) =
            (connection.prepare_cached(query)?, first.iter().chain(&self.values));
        Ok(query
            .query_map(params_from_iter(values), |row| row.try_into())?
            .collect::<Result<_, _>>()?)
    }
}

/// Each word is quoted, so that none is syntax, and an address or a path is a phrase.
fn phrases(words: &[String]) -> Vec<String> {
    let readable = words.iter().filter(|word| word.contains(char::is_alphanumeric));
    readable.map(|word| format!("\"{}\"", word.replace(['"', '\0'], " "))).collect()
}

impl Store {
    /// For each of these entries, the share of the words that it holds. A rare word counts for more.
    pub fn coverage(
        &self,
        words: &[String],
        entries: impl Iterator<Item = i64>,
    ) -> Result<HashMap<i64, f64>, StoreError> {
        let (mut shares, mut total): (HashMap<i64, f64>, _) =
            (entries.map(|entry| (entry, 0.0)).collect(), 0.0);
        self.read(|connection| {
            let all: f64 = connection.query_row(
                "SELECT coalesce(max(number), 1) FROM memories",
                [],
                |row| row.get(0),
            )?;
            let mut query = connection
                .prepare_cached("SELECT rowid FROM memory_text WHERE memory_text MATCH ?1")?;
            for phrase in phrases(words) {
                let holders: Vec<i64> =
                    query.query_map([phrase], |row| row.get(0))?.collect::<Result<_, _>>()?;
                let weight = (1.0 + all / holders.len().max(1) as f64).ln();
                total += weight;
                for number in holders {
                    shares.entry(number).and_modify(|share| *share += weight);
                }
            }
            shares.values_mut().for_each(|share| *share /= total);
            Ok(shares)
        })
    }

    /// By the cosine.
    pub fn rank_by_vector(
        &self,
        vector: &Vector,
        query: &Query,
        depth: usize,
    ) -> Result<Ranking, StoreError> {
        let (filter, square) = (Filter::of(query), f64::from(2.0 * SCALE * SCALE));
        let text = format!(
            "SELECT rowid, distance FROM memory_vectors WHERE vector MATCH vec_int8(?) AND k = {depth} {} ORDER BY distance",
            filter.binding("rowid")
        );
        self.read(|connection| {
            if !vectors::exist(connection)? {
                return Ok(Vec::new());
            }
            let nearest =
                filter.rank(connection, &text, Some(vector.0.as_bytes().to_vec().into()))?;
            Ok(nearest
                .into_iter()
                .map(|(number, distance)| (number, 1.0 - distance * distance / square))
                .collect())
        })
    }

    /// By BM25.
    pub fn rank_by_words(
        &self,
        words: &[String],
        query: &Query,
        depth: usize,
    ) -> Result<Ranking, StoreError> {
        let phrases = phrases(words);
        if phrases.is_empty() {
            return Ok(Vec::new());
        }
        let filter = Filter::of(query);
        // The plus keeps SQLite from running the match once for each row that the filter lets through.
        let text = format!(
            "SELECT rowid, -bm25(memory_text) FROM memory_text WHERE memory_text MATCH ? {} ORDER BY 2 DESC, 1 DESC LIMIT {depth}",
            filter.binding("+rowid")
        );
        self.read(|connection| filter.rank(connection, &text, Some(phrases.join(" OR ").into())))
    }

    /// By the terms that an entry's fields hold. A rare one counts for more.
    pub fn rank_by_terms(
        &self,
        terms: &[String],
        query: &Query,
        depth: usize,
    ) -> Result<Ranking, StoreError> {
        let filter = Filter::of(query);
        let text = format!(
            "SELECT entry, score FROM memory_terms CROSS JOIN memories ON number = entry
             WHERE term = ? AND {} GROUP BY entry ORDER BY entry DESC LIMIT {TERM_DEPTH}",
            filter.condition.replace("number IN", "+number IN")
        );
        self.read(|connection| {
            let mut sums: HashMap<i64, (f64, f64)> = HashMap::new();
            for term in terms {
                let found = filter.rank(connection, &text, Some(term.clone().into()))?;
                let weight = 1.0 / (1.0 + found.len() as f64).ln();
                for (number, score) in found {
                    sums.entry(number).or_insert((0.0, score)).0 += weight;
                }
            }
            let mut ranked: Vec<_> = sums.into_iter().collect();
            ranked.sort_by(|(left, of_left), (right, of_right)| {
                of_right
                    .0
                    .total_cmp(&of_left.0)
                    .then(of_right.1.total_cmp(&of_left.1))
                    .then(right.cmp(left))
            });
            Ok(ranked.into_iter().take(depth).map(|(number, sum)| (number, sum.0)).collect())
        })
    }

    pub fn rank_by_score(&self, query: &Query, depth: usize) -> Result<Ranking, StoreError> {
        let filter = Filter::of(query);
        let text = format!(
            "SELECT number, score FROM memories WHERE {} ORDER BY 2 DESC, 1 DESC LIMIT {depth}",
            filter.condition
        );
        self.read(|connection| filter.rank(connection, &text, None))
    }
}
