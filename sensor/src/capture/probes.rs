//! Loading the probes, and telling them whom to watch and what is sensitive.

use std::{
    error::Error,
    fs,
    io::{self, ErrorKind},
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
    thread,
};

use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, HashMap, Map, MapData, PerCpuHashMap, PerCpuValues, RingBuf},
    programs::{RawTracePoint, RawTracePointRunOptions, TestRun},
};
use sensor_common::{
    Launcher, Member, NAME_PREFIX_LEN,
    record::{FileInfo, Inode},
};
use zerocopy::{IntoBytes, transmute};

use super::{CaptureError, offsets::Offsets, syscalls};
use crate::{
    config::CaptureSettings,
    console::{PROBE_LOG, ProbeLog},
    event::FileId,
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../probes/probes.o");

const ATTACHMENTS: [(&str, &str); 5] = [
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
    ("on_signal", "signal_generate"),
    ("on_syscall", "sys_exit"),
];
const IDENTIFY_FILE: &str = "identify_file";

/// `run` watches one session, so it needs one number.
const SESSION: u32 = 1;

/// What the thread that drains the probes owns.
pub struct Rings {
    pub priority: RingBuf<MapData>,
    pub bulk: RingBuf<MapData>,
    pub log: aya_log::EbpfLogger<&'static ProbeLog>,
}

/// The attached probes. Dropping this detaches them.
pub struct Probes {
    ebpf: Ebpf,
    launcher: Array<MapData, [u8; size_of::<Launcher>()]>,
    members: HashMap<MapData, u32, [u8; size_of::<Member>()]>,
    lost: PerCpuHashMap<MapData, u32, u64>,
    names: HashMap<MapData, [u8; NAME_PREFIX_LEN], u8>,
    inodes: HashMap<MapData, [u8; size_of::<Inode>()], u8>,
    identified: Array<MapData, [u8; size_of::<FileInfo>()]>,
}

impl Probes {
    pub fn attach(settings: &CaptureSettings) -> Result<(Self, Rings), CaptureError> {
        let (calls, offsets) =
            (syscalls::table(), thread::Builder::new().spawn(Offsets::of_running_kernel));
        // The loader parses the kernel's BTF too, and that is most of the time that a start takes.
        let mut loader = EbpfLoader::new();
        let offsets = offsets.map_err(CaptureError::Thread)?.join();
        let offsets = offsets.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let mut ebpf = loader
            // The object has no relocations for the kernel's types.
            .btf(None)
            .override_global("FIELD_OFFSETS", offsets.fields.as_slice(), true)
            .override_global("REGISTER_OFFSETS", offsets.registers.as_slice(), true)
            .override_global("CALLS", calls.as_bytes(), true)
            .map_max_entries("BULK", settings.bulk_ring_kib.bytes())
            .map_max_entries("PRIORITY", settings.priority_ring_kib.bytes())
            .load(OBJECT)
            .map_err(|error| refusal("the probes' maps", &error))?;
        let log = aya_log::EbpfLogger::init_with_logger(&mut ebpf, &PROBE_LOG)
            .map_err(|error| refusal("the probes' log", &error))?;
        load(&mut ebpf, IDENTIFY_FILE)?;
        for (name, tracepoint) in ATTACHMENTS {
            load(&mut ebpf, name)?.attach(tracepoint).map_err(|error| refusal(name, &error))?;
        }
        let rings =
            Rings { priority: take(&mut ebpf, "PRIORITY")?, bulk: take(&mut ebpf, "BULK")?, log };
        let probes = Self {
            launcher: take(&mut ebpf, "LAUNCHER")?,
            members: take(&mut ebpf, "MEMBERS")?,
            lost: take(&mut ebpf, "LOST")?,
            names: take(&mut ebpf, "SENSITIVE_NAMES")?,
            inodes: take(&mut ebpf, "SENSITIVE_INODES")?,
            identified: take(&mut ebpf, "IDENTIFIED")?,
            ebpf,
        };
        Ok((probes, rings))
    }

    /// Watches the next process that `pid` forks, and all its descendants.
    pub fn watch_next_child(&mut self, pid: u32) -> Result<(), CaptureError> {
        let failed = |error: &(dyn Error + 'static)| refusal("the session", error);
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| failed(&error))?;
        let zeros = PerCpuValues::try_from(vec![0; cpus]).map_err(|error| failed(&error))?;
        self.lost.insert(SESSION, zeros, 0).map_err(|error| failed(&error))?;

        let namespace = fs::metadata("/proc/self/ns/pid").map_err(|error| failed(&error))?;
        let launcher = Launcher {
            namespace_device: namespace.dev(),
            namespace_inode: namespace.ino(),
            pid,
            session: SESSION,
        };
        let launcher: [u8; size_of::<Launcher>()] = transmute!(launcher);
        self.launcher.set(0, launcher, 0).map_err(|error| failed(&error))
    }

    pub fn follows_nobody(&self) -> bool {
        self.members.keys().next().is_none()
    }

    /// How many records the kernel has had no room for.
    pub fn lost(&self) -> u64 {
        self.lost.get(&SESSION, 0).map_or(0, |counts| counts.iter().sum())
    }

    /// Sends opens of paths with a component that starts like this one to the priority ring.
    pub fn prioritise_name(&mut self, component: &str) {
        let mut prefix = [0; NAME_PREFIX_LEN];
        prefix.iter_mut().zip(component.bytes()).for_each(|(place, byte)| *place = byte);
        // Where the map is full, such opens still arrive, on the bulk ring.
        let _ = self.names.insert(prefix, 1, 0);
    }

    /// Moves opens of this file to the priority ring, or back.
    pub fn prioritise_file(&mut self, file: FileId, sensitive: bool) {
        let inode = Inode { number: file.inode, device: file.device, generation: file.generation };
        let key: [u8; size_of::<Inode>()] = transmute!(inode);
        // As above; and a file that was never added needs no removing.
        let _ = if sensitive { self.inodes.insert(key, 1, 0) } else { self.inodes.remove(&key) };
    }

    /// The file behind one of the sensor's own descriptors, as the probes would report it.
    pub fn identify(&self, descriptor: BorrowedFd) -> Option<FileInfo> {
        let program: &RawTracePoint = self.ebpf.program(IDENTIFY_FILE)?.try_into().ok()?;
        let mut options = RawTracePointRunOptions::new();
        options.args[0] = descriptor.as_raw_fd().try_into().ok()?;
        program.test_run(options).ok()?;
        Some(transmute!(self.identified.get(&0, 0).ok()?))
    }
}

fn load<'a>(ebpf: &'a mut Ebpf, name: &'static str) -> Result<&'a mut RawTracePoint, CaptureError> {
    let program = ebpf.program_mut(name).ok_or(CaptureError::BrokenObject(name))?;
    let program: &mut RawTracePoint =
        program.try_into().map_err(|_| CaptureError::BrokenObject(name))?;
    program.load().map_err(|error| refusal(name, &error))?;
    Ok(program)
}

fn take<T: TryFrom<Map>>(ebpf: &mut Ebpf, name: &'static str) -> Result<T, CaptureError> {
    ebpf.take_map(name).and_then(|map| map.try_into().ok()).ok_or(CaptureError::BrokenObject(name))
}

/// Tells a lack of privilege (EPERM) from a kernel that cannot run the probes.
fn refusal(part: &'static str, error: &(dyn Error + 'static)) -> CaptureError {
    let causes = || std::iter::successors(Some(error), |it| (*it).source());
    let system = causes().find_map(|cause| cause.downcast_ref::<io::Error>());
    if system.is_some_and(|it| {
        it.kind() == ErrorKind::PermissionDenied && it.raw_os_error() == Some(nix::libc::EPERM)
    }) {
        return CaptureError::NoPrivilege;
    }
    // A verifier's log is long, and ends with the reason and a line of statistics.
    let text = error.to_string();
    let lines: Vec<&str> = text.trim().lines().collect();
    let mut cause = lines[lines.len().saturating_sub(3)..].join("; ");
    if let Some(system) = system {
        cause = format!("{cause}: {system}");
    }
    CaptureError::Refused { part, cause }
}
