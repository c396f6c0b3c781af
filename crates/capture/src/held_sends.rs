//! The probes that hold the sends of the daemon's guarded sessions, and their maps.

use std::{
    fs::File,
    io,
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, bail};
use aya::{
    Ebpf,
    maps::{HashMap, MapData},
    programs::{CgroupSkb, ProgramError, SockOps},
};
use nix::{
    errno::Errno,
    libc,
    sys::statfs::{CGROUP2_SUPER_MAGIC, statfs},
};
use sensor_common::{
    ConnectHold, Destination, MEMBER_CAPACITY, NUMBER_LIMIT, SessionNumber, connect,
    record::SocketInfo,
};
use sensor_model::event::Actor;
use zerocopy::transmute;

use crate::{
    CaptureError, Scope,
    maps::{refusal, take},
};

/// Each has one entry unless sends are to be held.
pub const MAP_SIZES: [(&str, u32); 8] = [
    ("GUARDED_SESSIONS", NUMBER_LIMIT),
    ("SECRET_OPENS", NUMBER_LIMIT),
    ("HELD_CONNECTS", 32_768),
    ("CONNECT_VERDICTS", 4096),
    ("ALLOWED_ROUTES", 4096),
    ("NO_DATAGRAMS", MEMBER_CAPACITY),
    ("RESTRICTED_SESSIONS", NUMBER_LIMIT),
    ("ALLOWED_DESTINATIONS", 16_384),
];
const CONNECT_PROBE: &str = "hold_connect";
const PACKET_PROBE: &str = "drop_held";
/// Where systemd mounts version 2: alone, or beside version 1.
const CGROUP_MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

const BPF_NOEXIST: u64 = 1;
const BPF_LINK_CREATE: u32 = 28;
const BPF_CGROUP_INET_EGRESS: u32 = 1;
const BPF_CGROUP_SOCK_OPS: u32 = 3;

/// A socket's cookie, and the time of its connect's record.
pub type ConnectKey = [u64; 2];

struct Maps {
    sessions: HashMap<MapData, SessionNumber, [u8; size_of::<ConnectHold>()]>,
    secret_opens: HashMap<MapData, SessionNumber, u64>,
    verdicts: HashMap<MapData, ConnectKey, u8>,
    no_datagrams: HashMap<MapData, [u64; 2], u8>,
    restricted_sessions: HashMap<MapData, SessionNumber, u64>,
    allowed_destinations: HashMap<MapData, [u8; size_of::<Destination>()], u8>,
}

pub struct HeldSends {
    maps: Mutex<Maps>,
    _connect_link: OwnedFd,
    /// Whoever keeps this keeps the held connects from going through.
    pub packet_link: OwnedFd,
}

pub fn load(ebpf: &mut Ebpf) -> anyhow::Result<()> {
    let broken = CaptureError::BrokenObject;
    let connects: &mut SockOps =
        ebpf.program_mut(CONNECT_PROBE).ok_or(broken(CONNECT_PROBE))?.try_into()?;
    check(CONNECT_PROBE, connects.load())?;
    let packets: &mut CgroupSkb =
        ebpf.program_mut(PACKET_PROBE).ok_or(broken(PACKET_PROBE))?.try_into()?;
    check(PACKET_PROBE, packets.load())
}

fn check(probe: &'static str, loaded: Result<(), ProgramError>) -> anyhow::Result<()> {
    match loaded.map_err(|error| refusal(probe, &error)) {
        Err(CaptureError::NoPrivilege) => bail!("the sensor lacks CAP_NET_ADMIN"),
        loaded => Ok(loaded?),
    }
}

impl HeldSends {
    pub fn attach(ebpf: &mut Ebpf, scope: Option<&Scope>) -> anyhow::Result<Self> {
        load(ebpf)?;
        let is_version_2 = |folder: &&Path| {
            statfs(*folder).is_ok_and(|status| status.filesystem_type() == CGROUP2_SUPER_MAGIC)
        };
        let root = || CGROUP_MOUNTS.into_iter().map(Path::new).find(is_version_2);
        let folder = scope.map(|scope| scope.folder.as_path()).or_else(root);
        let cgroup =
            File::open(folder.context("no cgroup of version 2 is mounted in /sys/fs/cgroup")?)?;
        let attach = |name: &'static str, place| {
            let program = ebpf.program(name).ok_or(CaptureError::BrokenObject(name))?.fd()?;
            link(program.as_fd(), cgroup.as_fd(), place)
                .context("the cgroup takes no further probe")
        };
        let packet_link = attach(PACKET_PROBE, BPF_CGROUP_INET_EGRESS)?;
        let connect_link = attach(CONNECT_PROBE, BPF_CGROUP_SOCK_OPS)?;
        let maps = Maps {
            sessions: take(ebpf, "GUARDED_SESSIONS")?,
            secret_opens: take(ebpf, "SECRET_OPENS")?,
            verdicts: take(ebpf, "CONNECT_VERDICTS")?,
            no_datagrams: take(ebpf, "NO_DATAGRAMS")?,
            restricted_sessions: take(ebpf, "RESTRICTED_SESSIONS")?,
            allowed_destinations: take(ebpf, "ALLOWED_DESTINATIONS")?,
        };
        Ok(Self { maps: maps.into(), _connect_link: connect_link, packet_link })
    }

    fn maps(&self) -> MutexGuard<'_, Maps> {
        self.maps.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `hold` is none where the session is not guarded any more.
    pub fn set_session(&self, session: SessionNumber, hold: Option<ConnectHold>) {
        let Maps { sessions, secret_opens, .. } = &mut *self.maps();
        // The maps have room for every session, and one that is not in them needs no removing.
        let _ = match hold {
            Some(hold) => {
                let entry: [u8; size_of::<ConnectHold>()] = transmute!(hold);
                [secret_opens.insert(session, 0, BPF_NOEXIST), sessions.insert(session, entry, 0)]
            }
            None => [sessions.remove(&session), secret_opens.remove(&session)],
        };
    }

    pub fn decide(&self, key: ConnectKey, allows: bool) {
        let verdict = if allows { connect::ALLOWED } else { connect::REFUSED };
        // The map makes room by itself.
        let _ = self.maps().verdicts.insert(key, verdict, 0);
    }

    /// With a key, its datagrams go only to the destinations that are allowed under that.
    pub fn restrict(&self, session: SessionNumber, key: Option<u64>) {
        let sessions = &mut self.maps().restricted_sessions;
        // As in `set_session`.
        let _ = match key {
            Some(key) => sessions.insert(session, key, 0),
            None => sessions.remove(&session),
        };
    }

    pub fn allow_destination(&self, key: u64, destination: SocketAddr) {
        let mut peer = SocketInfo { port: destination.port(), ..SocketInfo::default() };
        match destination.ip() {
            IpAddr::V4(address) => {
                peer.family = libc::AF_INET as u16;
                peer.address[..4].copy_from_slice(&address.octets());
            }
            IpAddr::V6(address) => {
                (peer.family, peer.address) = (libc::AF_INET6 as u16, address.octets());
            }
        }
        let entry: [u8; size_of::<Destination>()] = transmute!(Destination { session: key, peer });
        // As in `decide`.
        let _ = self.maps().allowed_destinations.insert(entry, 1, 0);
    }

    pub fn allow_datagrams(&self, process: Actor) {
        // It may have ended.
        let _ = self.maps().no_datagrams.remove(&[process.start, process.pid.into()]);
    }

    /// Also those of all that it forks from now on.
    pub fn refuse_datagrams(&self, process: Actor) {
        // As in `decide`.
        let _ = self.maps().no_datagrams.insert([process.start, process.pid.into()], 1, 0);
    }
}

#[expect(unsafe_code, reason = "aya does not give out a link's descriptor")]
fn link(program: BorrowedFd, cgroup: BorrowedFd, attach_type: u32) -> io::Result<OwnedFd> {
    let request =
        [program.as_raw_fd().cast_unsigned(), cgroup.as_raw_fd().cast_unsigned(), attach_type, 0];
    // SAFETY: the kernel only reads the request, which has the size that is passed.
    let number = unsafe {
        libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, request.as_ptr(), size_of_val(&request))
    };
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(Errno::result(number).map(|number| unsafe { OwnedFd::from_raw_fd(number as RawFd) })?)
}
