//! Lists as they are stored: JSON, deflated.

use std::io::{BufWriter, Read, Write};

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use serde::{Serialize, de::DeserializeOwned};

use crate::Problem;

/// More than the actions of one snapshot can be.
const UNPACKED_LIMIT: u64 = 256 << 20;

/// It is costly to make, and so is used for many lists.
pub struct Packer(BufWriter<DeflateEncoder<Vec<u8>>>);

impl Default for Packer {
    fn default() -> Self {
        Self(BufWriter::with_capacity(
            1 << 16,
            DeflateEncoder::new(Vec::new(), Compression::fast()),
        ))
    }
}

impl Packer {
    pub fn pack(&mut self, list: &impl Serialize) -> Result<Vec<u8>, Problem> {
        serde_json::to_writer(&mut self.0, list)?;
        self.0.flush()?;
        Ok(self.0.get_mut().reset(Vec::new())?)
    }
}

pub fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Result<Vec<T>, Problem> {
    let mut text = Vec::new();
    let mut source = DeflateDecoder::new(packed).take(UNPACKED_LIMIT);
    source.read_to_end(&mut text).map_err(serde_json::Error::io)?;
    Ok(serde_json::from_slice(&text)?)
}
