//! An entry's embedding, as it is stored.

pub const WIDTH: usize = 384;

/// A unit vector's parts stay under a third, so this spreads them over a byte.
pub const SCALE: f32 = 400.0;

/// A byte for each dimension, which makes the scan of all entries four times shorter.
pub struct Vector(pub [i8; WIDTH]);
