//! From the boot clock, which the probes read, to the time of day.

use nix::time::{ClockId, clock_gettime};
use sensor_model::time::Time;

/// Smaller differences are the noise of reading two clocks in turn.
const STEP_NANOSECONDS: u64 = 50_000_000;

fn read(clock: ClockId) -> i64 {
    // Both clocks exist on every kernel that can load the probes.
    clock_gettime(clock).map_or(0, |time| time.tv_sec() * 1_000_000_000 + time.tv_nsec())
}

pub fn boot_time() -> u64 {
    read(ClockId::CLOCK_BOOTTIME).unsigned_abs()
}

pub fn now() -> Time {
    Time(read(ClockId::CLOCK_REALTIME))
}

pub struct Clock {
    offset: i64,
}

impl Clock {
    pub fn new() -> Self {
        // A thread that is preempted between the two readings only ever finds too large an offset.
        let offsets = (0..3).map(|_| -read(ClockId::CLOCK_BOOTTIME) + now().0);
        Self { offset: offsets.min().unwrap_or_default() }
    }

    /// Follows the time of day where someone has set it.
    pub fn adjust(&mut self) {
        let fresh = Self::new();
        if fresh.offset.abs_diff(self.offset) > STEP_NANOSECONDS {
            *self = fresh;
        }
    }

    pub fn at(&self, boot_time: u64) -> Time {
        Time(self.offset.saturating_add_unsigned(boot_time))
    }
}
