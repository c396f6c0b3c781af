//! The probes' own warnings.

use sensor_host::console::say;

/// Shows the probes' own warnings, the first few of them.
pub struct ProbeLog(std::sync::atomic::AtomicU32);

pub static PROBE_LOG: ProbeLog = ProbeLog(std::sync::atomic::AtomicU32::new(0));

impl log::Log for ProbeLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        const LIMIT: u32 = 3;
        use std::sync::atomic::Ordering::Relaxed;
        if self
            .0
            .fetch_update(Relaxed, Relaxed, |shown| (shown < LIMIT).then_some(shown + 1))
            .is_ok()
        {
            // The caller drains the rings, and must not wait for a terminal.
            let message = record.args().to_string();
            let _ = std::thread::Builder::new().spawn(|| say(message));
        }
    }

    fn flush(&self) {}
}
