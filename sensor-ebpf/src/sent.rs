//! Counting the bytes that each session sends through connected sockets.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::LruHashMap};
use sensor_common::Destination;

use crate::{
    kernel::{add_atomically, open_file},
    maps::actor,
    sockets::{peer_of, sock_of},
};

/// The totals only grow. Userspace reads them each second.
#[map]
static SENT: LruHashMap<Destination, i64> = LruHashMap::with_max_entries(4096, 0);

/// VERIFIER: exported, so that it is checked once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_sent(descriptor: u64, bytes: i64) -> i32 {
    count(descriptor as u32, bytes);
    0
}

#[inline(always)]
fn count(descriptor: u32, bytes: i64) -> Option<()> {
    let sock = Some(sock_of(open_file(descriptor))).filter(|sock| !sock.is_null())?;
    let peer = Some(peer_of(sock)).filter(|peer| peer.port != 0)?;
    let destination = Destination { session: actor()?.session, peer };
    if SENT.get_ptr_mut(destination).is_none() {
        // Another CPU may have been first.
        let _ = SENT.insert(destination, 0, BPF_NOEXIST.into());
    }
    // SAFETY: the place is the map's value, which is aligned.
    SENT.get_ptr_mut(destination).map(|total| unsafe { add_atomically(total, bytes) })
}
