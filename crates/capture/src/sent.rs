//! The probes' counts of the bytes that sessions have sent.

use std::net::SocketAddr;

use aya::{
    Ebpf,
    maps::{HashMap, MapData},
};
use sensor_common::{Destination, SessionNumber};
use zerocopy::transmute;

use crate::{CaptureError, decode::sockets::socket_address, maps::take};

type Key = [u8; size_of::<Destination>()];

pub struct SentBytes {
    totals: HashMap<MapData, Key, u64>,
    reported: foldhash::HashMap<Key, u64>,
}

impl SentBytes {
    pub fn take_from(ebpf: &mut Ebpf) -> Result<Self, CaptureError> {
        Ok(Self { totals: take(ebpf, "SENT")?, reported: foldhash::HashMap::default() })
    }

    /// How many more bytes have gone to each address, for the numbers that `session_of` knows.
    pub fn take_increases(
        &mut self,
        session_of: impl Fn(SessionNumber) -> Option<SessionNumber>,
    ) -> Vec<(SessionNumber, SocketAddr, u64)> {
        let (earlier, mut news) = (std::mem::take(&mut self.reported), Vec::new());
        for (key, total) in self.totals.iter().flatten().collect::<foldhash::HashMap<_, _>>() {
            let destination: Destination = transmute!(key);
            let Some(session) = session_of(destination.session) else {
                // The kernel may have evicted it since.
                let _ = self.totals.remove(&key);
                continue;
            };
            // One that was evicted has started again from zero.
            let before = earlier.get(&key).filter(|before| **before <= total).unwrap_or(&0);
            let address = socket_address(&destination.peer).filter(|_| total > *before);
            news.extend(address.map(|address| (session, address, total - before)));
            self.reported.insert(key, total);
        }
        news
    }
}
