//! From events to verdicts: lineage, classification and detection. It does no I/O and reads no
//! clock, so a trace replays to the same verdicts.

pub mod classify;
pub mod detect;
pub mod lineage;
pub mod session;
