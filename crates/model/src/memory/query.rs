//! A search of memory.

use anyhow::ensure;

use super::Kind;
use crate::{mentions, verdict::Severity};

const HIT_LIMIT: usize = 1000;
const QUERY_BYTES: usize = 4096;

/// The filters bind every layer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Query {
    /// Plain text. Where it is empty, the filters alone choose.
    pub text: String,
    pub engagement: Option<String>,
    pub kind: Option<Kind>,
    pub severity: Option<Severity>,
    /// Also matches its sub-techniques.
    pub technique: Option<String>,
    pub limit: usize,
}

impl Query {
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            engagement: None,
            kind: None,
            severity: None,
            technique: None,
            limit: 10,
        }
    }

    #[doc(hidden)]
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(self.text.len() <= QUERY_BYTES, "a query may take 4 KiB. Shorten it");
        ensure!(
            (1..=HIT_LIMIT).contains(&self.limit),
            "a search gives from 1 to {HIT_LIMIT} hits. Ask for so many"
        );
        if let Some(id) = &self.technique {
            mentions::given_technique(id)?;
        }
        Ok(())
    }
}
