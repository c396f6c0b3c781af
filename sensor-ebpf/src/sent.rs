//! Counting the bytes that each session sends through connected sockets.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::LruHashMap};
use sensor_common::{Destination, field::Field, record::SocketInfo};

use crate::{
    kernel::{add_atomically, open_file, read_kernel},
    maps::actor,
    sockets::{AF_INET6, peer_port, sock_of},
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
    let port = Some(peer_port(sock)).filter(|port| *port != 0)?;
    let family = sock.get(Field::SockFamily);
    let mut peer = SocketInfo { address: [0; 16], port, family, kind: 0 };
    if family == AF_INET6 {
        peer.address = read_kernel(sock.at(Field::SockPeer6).0);
    } else {
        peer.address[..4].copy_from_slice(&sock.get::<u32>(Field::SockPeer4).to_ne_bytes());
    }
    let destination = Destination { session: actor()?.session, peer };
    if SENT.get_ptr_mut(destination).is_none() {
        // Another CPU may have been first.
        let _ = SENT.insert(destination, 0, BPF_NOEXIST.into());
    }
    // SAFETY: the place is the map's value, which is aligned.
    SENT.get_ptr_mut(destination).map(|total| unsafe { add_atomically(total, bytes) })
}
