//! Memory across sessions: what sensors and people have noted, and a search through it.
//!
//! ```no_run
//! use agent_sensor::memory::{Entry, Kind, Memory, Query};
//!
//! let mut memory = Memory::open("state")?;
//! memory.load_model("state/model")?;
//! memory.add(Entry::new(Kind::Note, "leak", "The build server uploads its logs each night"))?;
//! for hit in memory.search(&Query::new("nightly transfer"))? {
//!     println!("{} {:?}", hit.entry.content, hit.layers);
//! }
//! # Ok::<(), agent_sensor::memory::Error>(())
//! ```

pub use sensor_memory::{Error, Hit, Layer, Memory};
pub use sensor_model::{
    memory::{Consolidation, Entry, Kind, Origin, Query, Stats},
    verdict::Severity,
};
