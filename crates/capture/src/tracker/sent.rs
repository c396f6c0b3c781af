//! Reporting the bytes that sessions have sent.
//!
//! The kernel's counters are ahead of the records that have been handled. A count waits for those,
//! or it would arrive before the connect that it belongs to.

use std::net::SocketAddr;

use sensor_common::SessionNumber;
use sensor_model::{
    event::{Event, What},
    time::Time,
};

use super::{Tracker, boot_time};

pub struct Increase {
    session: SessionNumber,
    address: SocketAddr,
    bytes: u64,
    /// On the boot clock.
    read_at: u64,
}

impl Tracker {
    pub(super) fn report_sent_soon(&mut self) {
        // Otherwise the counts go on adding up in the kernel.
        if self.unreported.is_empty() {
            self.read_counters();
        }
    }

    /// For sessions that have no records left to handle.
    pub(super) fn report_sent_now(&mut self, is_due: impl Fn(SessionNumber) -> bool, time: Time) {
        self.read_counters();
        self.send_increases(|increase| is_due(increase.session), time);
    }

    fn read_counters(&mut self) {
        let sent = &mut self.capture.probes.sent;
        let increases = sent.take_increases(|number| self.routing.session_of(number));
        let (known, read_at) = (self.unreported.len(), boot_time());
        for (session, address, bytes) in increases {
            self.unreported.push(Increase { session, address, bytes, read_at });
        }
        if self.unreported.len() > known {
            self.defer(read_at, move |tracker| {
                tracker.send_increases(
                    |increase| increase.read_at <= read_at,
                    tracker.capture.reached(),
                );
            });
        }
    }

    fn send_increases(&mut self, is_due: impl Fn(&Increase) -> bool, time: Time) {
        let due: Vec<_> = self.unreported.extract_if(.., |increase| is_due(increase)).collect();
        for Increase { session, address, bytes, .. } in due {
            self.send_event(session, Event { time, what: What::Sent { address, bytes } });
        }
    }
}
