//! Whether an action meets an IOC.

use sensor_model::{action::Action, indicators::Indicator};

use super::Detector;

impl Detector {
    /// An alert's destination counts from the next session on, and not where it is this agent's
    /// routine: a secret can be taken to a forge that everyone uses.
    pub(super) fn meets_indicator(&self, action: &Action) -> bool {
        !self.trusted_run
            && match self.indicators.of(action) {
                None => false,
                Some(Indicator::Given) => true,
                Some(Indicator::Alerted(time)) => {
                    time < self.began
                        && !(self.baseline.fingerprint.mature
                            && self.is_routine_destination(action))
                }
            }
    }
}
