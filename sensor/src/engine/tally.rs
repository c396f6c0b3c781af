//! What the engine has handled since its start.

use sensor_model::capability::Capability;

#[derive(Default)]
pub struct Tally {
    pub events: u64,
    /// By capability.
    pub actions: [u64; Capability::COUNT],
    /// By band.
    pub verdicts: [u64; 3],
    /// Revisions too, by severity.
    pub alerts: [u64; 4],
    pub shadow_alerts: u64,
}
