//! One record of a ring.

use sensor_common::record::Header;

use crate::parts::Parts;

/// A record as it came off a ring.
pub struct Record {
    pub header: Header,
    pub(crate) bytes: Vec<u8>,
    /// Its session has much more waiting behind it.
    pub(crate) is_hurried: bool,
}

impl Record {
    pub(crate) fn parts(&self) -> Option<Parts<'_>> {
        Parts::of(&self.bytes).map(|(_, parts)| parts)
    }
}
