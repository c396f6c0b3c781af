//! Questions to port 53 and its answers: the only traffic that the probes read.

use sensor_common::{
    DNS_PORT,
    call::{Operation, Shape},
    field::Field,
    record::Tag,
};

use crate::{
    arguments::Syscall,
    kernel::{Memory, Object, open_file, read_user},
    maps::{MEMBERS, current_tgid},
    messages::read_word,
    pid_filter::{self, calls},
    record::Record,
    sockets::{AF_INET6, Address, End, is_inet, peer_port, push_socket, sock_of},
};

const MESSAGE_LIMIT: usize = 4096;
const HEADER_LENGTH: u64 = 12;
/// Over TCP, this many bytes give a message's length.
const PREFIX_LENGTH: u64 = 2;
/// `MSG_TRUNC` and `MSG_ERRQUEUE`: with these, what a receive leaves is not what a server sent.
const MISLEADING_FLAGS: u64 = 0x20 | 0x2000;

/// Bytes in the process's memory.
pub struct Data {
    start: u64,
    length: u64,
}

impl Data {
    /// The first `iovec` that holds more than a length, as far as `transferred` has filled it.
    #[inline(always)]
    pub fn in_vectors(vectors: u64, count: u64, word: u64, transferred: u64) -> Self {
        let skips = count > 1 && read_word(vectors + word, word) == PREFIX_LENGTH;
        let (vector, skipped) =
            if skips { (vectors + 2 * word, PREFIX_LENGTH) } else { (vectors, 0) };
        let length = read_word(vector + word, word).min(transferred.saturating_sub(skipped));
        Self { start: read_word(vector, word), length }
    }
}

#[inline(always)]
fn note_speaker() {
    let tgid = current_tgid();
    if let Some(member) = MEMBERS.get_ptr_mut(tgid) {
        pid_filter::set(tgid, calls::ALL);
        // SAFETY: the map is preallocated, and threads that race here write the same value.
        unsafe { (*member).speaks_dns = 1 };
    }
}

#[inline(always)]
pub fn note_socket(sock: Object) {
    if peer_port(sock) == DNS_PORT {
        note_speaker();
    }
}

/// Whether the other end is port 53: that of the call where it names one, or else the socket's.
#[inline(never)]
pub fn is_conversation(sock: Object, address: &Address) -> bool {
    let named = || u16::from_be(read_user(address.start + 2));
    is_inet(sock) && DNS_PORT == if address.start == 0 { peer_port(sock) } else { named() }
}

/// After a `connect` or a `sendto`.
#[inline(always)]
pub fn follow_address(record: &mut Record, syscall: &Syscall) {
    let sock = sock_of(open_file(syscall.argument(0) as u32));
    note_socket(sock);
    let address = Address::of_user(syscall.argument(1), syscall.argument(2) as u32);
    if syscall.has_argument(3) && syscall.result > 0 && is_conversation(sock, &address) {
        let data = Data { start: syscall.argument(3), length: syscall.result as u64 };
        report(record, syscall, sock, &address, &data);
    }
}

/// After a read or a write of any kind.
#[inline(always)]
pub fn report_data(record: &mut Record, syscall: &Syscall) {
    if syscall.result < HEADER_LENGTH as i64 {
        return;
    }
    let (sock, source) = (sock_of(open_file(syscall.argument(0) as u32)), syscall.argument(3));
    let address =
        Address::of_user(source, if read_user::<u16>(source) == AF_INET6 { 24 } else { 8 });
    if is_conversation(sock, &address) {
        let (start, size, length) =
            (syscall.argument(1), syscall.argument(2), syscall.result as u64);
        let data = match syscall.shape() {
            Shape::Vectors => Data::in_vectors(start, size, syscall.word, length),
            _ => Data { start, length: length.min(size) },
        };
        report(record, syscall, sock, &address, &data);
    }
}

#[inline(never)]
pub fn report(
    record: &mut Record,
    syscall: &Syscall,
    sock: Object,
    address: &Address,
    data: &Data,
) {
    let asks = matches!(syscall.operation(), Operation::Datagram | Operation::Lookup);
    if data.length < HEADER_LENGTH || (!asks && syscall.detail() & MISLEADING_FLAGS != 0) {
        return;
    }
    note_speaker();
    record.begin_again(if asks { Operation::Lookup } else { Operation::Answer });
    record.header().detail = sock.follow(Field::SockNetwork).get::<u32>(Field::NetworkInode).into();
    push_socket(record, sock, End::Peer);
    address.push(record);
    record.push_bytes::<MESSAGE_LIMIT>(Tag::Message, Memory::User, data.start, data.length);
    record.submit();
}
