//! Held listens, connects and datagrams, with the DNS questions in them.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{MutexGuard, PoisonError},
};

use nix::libc;
use sensor_common::{DNS_PORT, call::Shape};
use sensor_model::{
    event::{Endpoint, Lookup, Operation, ProcessEvent, Socket},
    recent::Recent,
    text,
};

use super::{
    CallKind, GuardedSession, SensitiveCall, caller::Caller, files::Target, filter::QUESTION_BYTES,
};
use crate::{
    decode::{dns, held_sends::send_to, sockets::passed_address},
    parts::until_nul,
    procfs,
};

const ADDRESS_LIMIT: u64 = 128;
/// As many as the kernel takes in one call.
const MESSAGE_LIMIT: u64 = 1024;
/// The size of a `struct mmsghdr`.
const HEADER_WORDS: usize = 8;

/// Where a call has one datagram's address and data: each a start and a length.
pub struct Message {
    address: (u64, u64),
    data: Vec<(u64, u64)>,
}

/// Each socket's name in `/proc`, and its address if that is an IP address.
pub type BoundSockets = Recent<Vec<u8>, Option<SocketAddr>>;

fn socket_of(caller: &Caller) -> Option<Vec<u8>> {
    procfs::link(caller.thread, &format!("fd/{}", caller.argument(0)? as i32))
}

/// The start and the length of the address that a call names among its arguments.
fn address_argument(caller: &Caller) -> Option<(u64, u64)> {
    Some((caller.argument(1)?, caller.argument(2)? & u64::from(u32::MAX)))
}

pub fn messages_of(caller: &Caller) -> Option<Vec<Message>> {
    let from_headers = |count: u64| {
        let mut words = caller.words(caller.argument(1)?, HEADER_WORDS * count as usize);
        // A `struct msghdr` is a word shorter, and may end its page.
        words.push(0);
        let messages = words.as_chunks::<HEADER_WORDS>().0.iter().map(|header| {
            let [name, length, vectors, count, ..] = *header;
            let vectors =
                caller.words(vectors, 2 * count.min((*QUESTION_BYTES.end()).into()) as usize);
            let data = vectors.as_chunks().0.iter().map(|[start, length]| (*start, *length));
            Message { address: (name, length & u64::from(u32::MAX)), data: data.collect() }
        });
        Some(messages.collect())
    };
    let data = || caller.at(1).zip(caller.at(2)).into_iter().collect();
    match caller.call.shape {
        Shape::Message => from_headers(1),
        Shape::Messages => from_headers((caller.at(2)? & u64::from(u32::MAX)).min(MESSAGE_LIMIT)),
        Shape::Data => Some(vec![Message { address: (0, 0), data: data() }]),
        _ => {
            let address = address_argument(caller)?;
            let data =
                if caller.call.operation == Operation::Connect { Vec::new() } else { data() };
            Some(vec![Message { address, data }])
        }
    }
}

impl GuardedSession {
    /// None where the judge has no need to see it.
    pub(super) fn describe_socket_call(&self, caller: &Caller) -> Option<SensitiveCall> {
        match caller.call.operation {
            Operation::Bind => {
                self.note_bind(caller);
                None
            }
            Operation::Listen => self.describe_listen(caller),
            _ => self.describe_send(caller),
        }
    }

    fn bound_sockets(&self) -> MutexGuard<'_, BoundSockets> {
        self.bound_sockets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A `listen` names no address, and this process may not take the socket to ask for it.
    fn note_bind(&self, caller: &Caller) -> Option<()> {
        let (start, length) = address_argument(caller)?;
        let address =
            passed_address(&caller.bytes(start, length.min(ADDRESS_LIMIT) as usize), None);
        self.bound_sockets().insert(socket_of(caller)?, address);
        Some(())
    }

    /// None where only this host can reach it.
    fn describe_listen(&self, caller: &Caller) -> Option<SensitiveCall> {
        let bound = self.bound_sockets().get(&socket_of(caller)?).copied();
        // With no bind, it listens on every address.
        let address = bound.unwrap_or(Some((Ipv4Addr::UNSPECIFIED, 0).into()))?;
        let listen = send_to(Operation::Listen, Endpoint::Inet(address));
        (!address.ip().is_loopback()).then(|| SensitiveCall::about(listen, CallKind::Send))
    }

    /// None where it goes to a peer that has been judged, and asks for no name.
    fn describe_send(&self, caller: &Caller) -> Option<SensitiveCall> {
        let operation = match caller.call.operation {
            Operation::Connect => Operation::Connect,
            _ => Operation::Datagram,
        };
        let (mut process_events, mut last) = (Vec::new(), None);
        for Message { address: (start, length), data } in messages_of(caller)? {
            let passed = if start == 0 {
                Vec::new()
            } else {
                caller.bytes(start, length.min(ADDRESS_LIMIT) as usize)
            };
            let endpoint = self.endpoint(caller, &passed, operation);
            let server = match &endpoint {
                Some(Endpoint::Inet(address)) => (address.port() == DNS_PORT).then(|| address.ip()),
                Some(_) => None,
                // The connect to any other server was judged as a send to that.
                None => self.start.naming.resolvers.first().copied(),
            };
            let lookup = server.and_then(|server| self.lookup(caller, &data, server));
            let is_new = last.replace(passed.clone()).is_none_or(|last| last != passed);
            let socket = endpoint.filter(|_| is_new).map(|endpoint| send_to(operation, endpoint));
            // The question comes first, since its name tells the user more than the server does.
            process_events.extend(lookup.map(ProcessEvent::Lookup).into_iter().chain(socket));
        }
        (!process_events.is_empty())
            .then_some(SensitiveCall { kind: CallKind::Send, process_events })
    }

    fn endpoint(&self, caller: &Caller, passed: &[u8], operation: Operation) -> Option<Endpoint> {
        let (family, rest) = passed.split_first_chunk()?;
        if i32::from(u16::from_ne_bytes(*family)) != libc::AF_UNIX {
            // A connect to no family undoes the last one, but UDP sends to such an address.
            let unspecified = (operation == Operation::Datagram).then_some(libc::AF_INET);
            return passed_address(passed, unspecified).map(Endpoint::Inet);
        }
        if let Some(name) = rest.strip_prefix(b"\0") {
            return Some(Endpoint::Abstract(text::from_bytes(name).trim_end_matches('\0').into()));
        }
        let view = self.inspector.view_of(caller.thread);
        let target = Target::at(caller.resolve(None, until_nul(rest), true, &view)?, &view);
        target.status.map(|_| Endpoint::Unix(target.name()))
    }

    /// None where the data is no DNS question.
    fn lookup(&self, caller: &Caller, data: &[(u64, u64)], server: IpAddr) -> Option<Lookup> {
        let total = data.iter().fold(0, |total: u64, (_, length)| total.saturating_add(*length));
        u32::try_from(total).ok().filter(|total| QUESTION_BYTES.contains(total))?;
        let message: Vec<u8> = data
            .iter()
            .flat_map(|(start, length)| caller.bytes(*start, *length as usize))
            .collect();
        let name = dns::question_in(&message, self.inspector.redactor())?;
        Some(Lookup { name, server, network_namespace: procfs::namespace(caller.thread, "net")? })
    }
}

/// The address of a connect or a datagram.
pub fn address_in(process_event: &ProcessEvent) -> Option<(Operation, SocketAddr)> {
    match process_event {
        ProcessEvent::Socket(Socket { operation, endpoint: Endpoint::Inet(address), .. }) => {
            Some((*operation, *address))
        }
        _ => None,
    }
}
