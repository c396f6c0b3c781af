//! Holding the connects of the daemon's guarded sessions, which have no seccomp filter.
//!
//! A probe cannot wait. So a TCP connect is held by dropping its SYN, which TCP repeats until the
//! verdict is in.

use aya_ebpf::{
    EbpfContext,
    bindings::{
        BPF_SOCK_OPS_RTO_CB, BPF_SOCK_OPS_RTO_CB_FLAG, BPF_SOCK_OPS_STATE_CB,
        BPF_SOCK_OPS_STATE_CB_FLAG, BPF_SOCK_OPS_TCP_CONNECT_CB, BPF_SOCK_OPS_TIMEOUT_INIT,
    },
    helpers::generated,
    macros::{cgroup_skb, map, sock_ops},
    maps::{HashMap, LruHashMap},
    programs::{SkBuffContext, SockOpsContext},
};
use sensor_common::{
    ConnectHold, Member, SessionNumber,
    call::Operation,
    connect,
    field::Field,
    record::{SocketInfo, Tag},
};

use crate::{
    datagrams,
    kernel::{Object, loaded},
    maps::{confirmed_as, current_tgid, member},
    pid_filter::{self, calls},
    record::Record,
    sockets::{TCP_SYN_SENT, peer_of},
};

const SOCK_STREAM: u16 = 1;
pub const SOCK_DGRAM: u16 = 2;
const IPPROTO_TCP: i32 = 6;
const TCP_SYNCNT: i32 = 7;
const TCP_USER_TIMEOUT: i32 = 18;
/// Until a held SYN is first repeated. Each further wait is twice as long.
const FIRST_REPEAT_JIFFIES: u32 = 2;
/// With so short a first wait, it takes so many repeats to give a slow peer its usual two minutes.
const SYN_REPEATS: u32 = 15;

/// What a probe on a cgroup's packets returns.
pub mod fate {
    pub const FAIL: i32 = 0;
    pub const PASS: i32 = 1;
    /// As if it were lost on the way.
    pub const LOSE: i32 = 2;
}

/// A process's connects to one peer, since its session last opened a secret.
#[repr(C)]
#[derive(Clone, Copy)]
struct Route {
    start: u64,
    pid: u32,
    hold_generation: u32,
    peer: SocketInfo,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct HeldConnect {
    route: Route,
    /// That of its record. A socket can connect again, and must not get an earlier verdict.
    time: u64,
    own_timeout: u64,
}

// Userspace sets the sizes of these maps.

#[map]
static GUARDED_SESSIONS: HashMap<SessionNumber, ConnectHold> = HashMap::with_max_entries(1, 0);

/// When each guarded session last opened a secret. Only the probes write the time, so that no
/// verdict from before an open can erase it.
#[map]
static SECRET_OPENS: HashMap<SessionNumber, u64> = HashMap::with_max_entries(1, 0);

/// By the socket's cookie.
#[map]
static HELD_CONNECTS: HashMap<u64, HeldConnect> = HashMap::with_max_entries(1, 0);

/// By that cookie and the time of the record, which is zero for a connect that found no room above.
#[map]
static CONNECT_VERDICTS: LruHashMap<[u64; 2], u8> = LruHashMap::with_max_entries(1, 0);

#[map]
static ALLOWED_ROUTES: LruHashMap<Route, u8> = LruHashMap::with_max_entries(1, 0);

/// The current process. Linux 6.1 does not let these probes ask for its cgroup, as `actor` does.
#[inline(always)]
pub fn sender() -> Option<Member> {
    member(Some(current_tgid()).filter(|tgid| pid_filter::passes(*tgid) != calls::NONE)?)
}

#[inline(always)]
pub fn hold_generation(number: SessionNumber) -> Option<u32> {
    let session = confirmed_as(number)?;
    // SAFETY: both maps are preallocated, so the entries stay readable.
    let (hold, opened_at) = unsafe { (GUARDED_SESSIONS.get(session)?, SECRET_OPENS.get(session)) };
    let (opened_at, generation) = (opened_at.map_or(0, loaded), loaded(&hold.generation));
    let waits = generation != 0 || opened_at > hold.judged_until;
    // Adding the open's time voids earlier verdicts also where userspace has not seen that open.
    Some(if waits { (opened_at as u32).wrapping_add(generation).max(1) } else { 0 })
}

/// An open goes on with no verdict where the capture process stalls. So the open itself has the
/// session's connects held, until a later call has had its verdict.
#[inline(always)]
pub fn note_secret_open(record: &mut Record) -> Option<()> {
    let entry = SECRET_OPENS.get_ptr_mut(confirmed_as(record.header().session)?)?;
    // SAFETY: the map is preallocated, so the entry stays writable.
    unsafe { entry.write_volatile(record.header().time) };
    Some(())
}

#[inline(always)]
fn cookie_of(context: &impl EbpfContext) -> u64 {
    // SAFETY: the verifier checks that this is the probe's own context.
    unsafe { generated::bpf_get_socket_cookie(context.as_ptr()) }
}

#[inline(always)]
fn set_option(context: &SockOpsContext, option: i32, mut value: u32) {
    // SAFETY: the value has the size that is passed.
    unsafe {
        generated::bpf_setsockopt(context.as_ptr(), IPPROTO_TCP, option, (&raw mut value).cast(), 4)
    };
}

/// Zero where the kernel does not tell.
#[inline(always)]
fn option(context: &SockOpsContext, option: i32) -> u32 {
    let mut value = 0_u32;
    // SAFETY: as in `set_option`.
    unsafe {
        generated::bpf_getsockopt(context.as_ptr(), IPPROTO_TCP, option, (&raw mut value).cast(), 4)
    };
    value
}

#[sock_ops]
pub fn hold_connect(context: SockOpsContext) -> u32 {
    match context.op() {
        // Only this one is sure to run in the caller's context. It comes before the first SYN.
        BPF_SOCK_OPS_TCP_CONNECT_CB => report_connect(&context),
        BPF_SOCK_OPS_TIMEOUT_INIT => HELD_CONNECTS
            .get_ptr(cookie_of(&context))
            .map(|_| context.set_reply(FIRST_REPEAT_JIFFIES)),
        BPF_SOCK_OPS_RTO_CB => apply_verdict(&context),
        BPF_SOCK_OPS_STATE_CB => release(&context),
        _ => None,
    };
    1
}

/// Each connect is reported as it begins, so that a secret's opening can be judged with it in place.
#[inline(always)]
fn report_connect(context: &SockOpsContext) -> Option<()> {
    let sock = Object(context.as_ptr() as u64).follow(Field::OperationSock);
    let member = sender()?;
    let (start, pid) = (member.start, member.pid);
    let mut route = Route {
        start,
        pid,
        hold_generation: hold_generation(member.session)?,
        peer: peer_of(sock),
    };
    if route.hold_generation == 0 || ALLOWED_ROUTES.get_ptr(route).is_some() {
        submit_connect(&member, &route, 0);
        // A secret that was opened meanwhile may have been judged without that record.
        route.hold_generation = hold_generation(member.session)
            .filter(|now| *now != 0 && *now != route.hold_generation)?;
    }
    let (cookie, own_timeout) = (cookie_of(context), option(context, TCP_USER_TIMEOUT).into());
    if HELD_CONNECTS.insert(cookie, HeldConnect { route, time: 0, own_timeout }, 0).is_err() {
        // Filling the map must gain nothing, so this one is refused with no verdict.
        set_option(context, TCP_USER_TIMEOUT, 1);
        return CONNECT_VERDICTS.insert([cookie, 0], connect::REFUSED, 0).ok();
    }
    // So it fails in time even if the sensor has gone.
    set_option(context, TCP_USER_TIMEOUT, connect::WAIT_MILLISECONDS);
    set_option(context, TCP_SYNCNT, SYN_REPEATS);
    let callbacks = context.cb_flags() | BPF_SOCK_OPS_RTO_CB_FLAG | BPF_SOCK_OPS_STATE_CB_FLAG;
    context.set_cb_flags(callbacks as i32).ok()?;
    let time = submit_connect(&member, &route, cookie);
    // SAFETY: the map is preallocated, and the socket is locked.
    HELD_CONNECTS.get_ptr_mut(cookie).map(|held| unsafe { (*held).time = time })
}

/// The cookie is zero where the connect does not wait. Returns the record's time.
#[inline(never)]
fn submit_connect(member: &Member, route: &Route, cookie: u64) -> u64 {
    let mut time = 0;
    Record::lend(member, Operation::Hold, |record| {
        (record.header().detail, time) = (cookie, record.header().time);
        record.push(Tag::Socket, route.peer);
        record.submit();
    });
    time
}

/// It runs just before each repeat of the SYN.
#[inline(always)]
fn apply_verdict(context: &SockOpsContext) -> Option<()> {
    let cookie = cookie_of(context);
    // SAFETY: both maps are preallocated, so the entries stay readable.
    let (held, verdict) = unsafe {
        let held = HELD_CONNECTS.get(cookie)?;
        (held, *CONNECT_VERDICTS.get([cookie, held.time])?)
    };
    if verdict != connect::ALLOWED {
        // A probe cannot close a socket, but it can have it time out.
        set_option(context, TCP_USER_TIMEOUT, 1);
        return None;
    }
    // The map makes room by itself.
    let _ = ALLOWED_ROUTES.insert(held.route, 1, 0);
    release(context)
}

#[inline(always)]
fn release(context: &SockOpsContext) -> Option<()> {
    let cookie = cookie_of(context);
    // SAFETY: as in `apply_verdict`.
    set_option(context, TCP_USER_TIMEOUT, unsafe { HELD_CONNECTS.get(cookie) }?.own_timeout as u32);
    HELD_CONNECTS.remove(cookie).ok()
}

#[inline(always)]
fn is_connecting(sock: Object) -> bool {
    u32::from(sock.get::<u8>(Field::SockState)) == TCP_SYN_SENT
}

#[inline(always)]
fn is_held(cookie: u64) -> bool {
    HELD_CONNECTS.get_ptr(cookie).is_some() || CONNECT_VERDICTS.get_ptr([cookie, 0]).is_some()
}

#[cgroup_skb(egress)]
pub fn drop_held(context: SkBuffContext) -> i32 {
    let packet = Object(context.as_ptr() as u64);
    let sock = packet.follow(Field::PacketSock);
    match sock.get(Field::SockType) {
        SOCK_STREAM if is_connecting(sock) && is_held(cookie_of(&context)) => fate::FAIL,
        SOCK_DGRAM => datagrams::fate_of(packet, sock).unwrap_or(fate::PASS),
        _ => fate::PASS,
    }
}
