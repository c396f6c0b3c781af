//! Connects, datagrams, binds and listens.

use sensor_common::{
    call::Operation,
    field::Field,
    record::{SocketInfo, Tag},
};

use crate::{
    kernel::{Object, open_file, read_user, repeat},
    paths::{AT_FDCWD, push_path, push_user_name},
    record::Record,
    syscalls::Syscall,
};

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const FILE_TYPE_MASK: u16 = 0o170_000;
const FILE_TYPE_SOCKET: u16 = 0o140_000;

/// No `sockaddr` is longer.
const ADDRESS_LIMIT: usize = 128;
const UNIX_PATH_OFFSET: u64 = 2;
const MESSAGE_NAME_LENGTH_OFFSET: u64 = 8;
const MULTI_MESSAGE_SIZE: u64 = 64;
const MESSAGE_LIMIT: i64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Local,
    Peer,
}

/// The `struct socket` behind a file, or null.
#[inline(always)]
fn socket_of(file: Object) -> Object {
    let mode: u16 = file.follow(Field::FileInode).get(Field::InodeMode);
    if mode & FILE_TYPE_MASK == FILE_TYPE_SOCKET {
        file.follow(Field::FilePrivate)
    } else {
        Object(0)
    }
}

/// Adds one end of the socket behind a file, as the kernel holds it.
#[inline(never)]
pub fn push_socket(record: &mut Record, file: Object, end: End) {
    let socket = socket_of(file);
    let sock = socket.follow(Field::SocketSock);
    let family = sock.get(Field::SockFamily);
    let (port, version4, version6) = match end {
        End::Local => {
            (sock.get(Field::SockLocalPort), sock.at(Field::SockLocal4), sock.at(Field::SockLocal6))
        }
        End::Peer => (
            u16::from_be(sock.get(Field::SockPeerPort)),
            sock.at(Field::SockPeer4),
            sock.at(Field::SockPeer6),
        ),
    };
    let address =
        crate::kernel::read_kernel(if family == AF_INET6 { version6.0 } else { version4.0 });
    let kind = socket.get::<u16>(Field::SocketType).into();
    record.push(Tag::Socket, SocketInfo { address, port, family, kind });
}

/// Reports both what the kernel holds and what the process passed: a refused connect and a
/// datagram leave no address in the socket.
#[inline(never)]
fn report(record: &mut Record, file: Object, address: u64, length: u64) {
    let sock = socket_of(file).follow(Field::SocketSock);
    let family: u16 = sock.get(Field::SockFamily);
    if !matches!(family, AF_UNIX | AF_INET | AF_INET6) {
        return;
    }
    let operation = record.header().operation;
    let end = if matches!(operation, Operation::Bind | Operation::Listen) {
        End::Local
    } else {
        End::Peer
    };
    record.clear_parts();
    push_socket(record, file, end);
    record.push_user_bytes::<ADDRESS_LIMIT>(Tag::Address, address, length & u64::from(u32::MAX));
    if family == AF_UNIX {
        let named = if end == End::Local { sock } else { sock.follow(Field::UnixPeer) };
        let path = named.at(Field::UnixPath);
        if operation != Operation::Datagram && !path.follow(Field::PathDentry).is_null() {
            push_path(record, path);
        } else {
            // Only the starting folder is of use: the name may lack its NUL.
            push_user_name(record, AT_FDCWD, address.wrapping_add(UNIX_PATH_OFFSET));
        }
    }
    record.submit();
}

#[inline(always)]
pub fn report_address(record: &mut Record, syscall: &Syscall) {
    let address = syscall.argument(1);
    // A send without an address goes where an earlier connect led.
    if address != 0 || !syscall.has_argument(1) {
        report(record, open_file(syscall.argument(0) as u32), address, syscall.argument(2));
    }
}

struct Messages<'a> {
    record: &'a mut Record,
    file: Object,
    headers: u64,
}

#[inline(always)]
pub fn report_messages(record: &mut Record, syscall: &Syscall, count: i64) {
    let file = open_file(syscall.argument(0) as u32);
    let mut messages = Messages { record, file, headers: syscall.argument(1) };
    repeat(count.clamp(1, MESSAGE_LIMIT) as u32, &mut messages, report_message);
}

extern "C" fn report_message(index: u64, messages: &mut Messages) -> u64 {
    let header = messages.headers.wrapping_add(index.wrapping_mul(MULTI_MESSAGE_SIZE));
    let address: u64 = read_user(header);
    if address != 0 {
        let length: u32 = read_user(header.wrapping_add(MESSAGE_NAME_LENGTH_OFFSET));
        report(messages.record, messages.file, address, length.into());
    }
    0
}
