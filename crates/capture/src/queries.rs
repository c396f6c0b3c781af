//! Asking the kernel about a process or a file, through probes that are run on request.

use std::{
    os::fd::{AsRawFd, BorrowedFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use aya::{
    Ebpf,
    maps::{Array, MapData},
    programs::{ProgramError, RawTracePoint, RawTracePointRunOptions, TestRun},
};
use sensor_common::{Member, NO_SESSION, SessionNumber, record::FileInfo};
use zerocopy::transmute;

use crate::{CaptureError, maps::take};

pub const IDENTIFY_FILE: &str = "identify_file";
pub const INSPECT_PROCESS: &str = "inspect_process";

/// The loaded object, and the maps in which those probes leave their answers.
pub struct Loaded {
    pub ebpf: Ebpf,
    inspected: Array<MapData, [u8; size_of::<Member>()]>,
    identified: Array<MapData, [u8; size_of::<FileInfo>()]>,
}

impl Loaded {
    pub fn new(mut ebpf: Ebpf) -> Result<Self, CaptureError> {
        Ok(Self {
            inspected: take(&mut ebpf, "INSPECTED")?,
            identified: take(&mut ebpf, "IDENTIFIED")?,
            ebpf,
        })
    }
}

pub fn lock(loaded: &Mutex<Loaded>) -> MutexGuard<'_, Loaded> {
    loaded.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It keeps no probe attached, so a thread that hangs with it does not either.
#[derive(Clone)]
pub struct Queries(Weak<Mutex<Loaded>>);

impl Queries {
    pub fn new(loaded: &Arc<Mutex<Loaded>>) -> Self {
        Self(Arc::downgrade(loaded))
    }

    /// The process behind a pidfd, and its session where it has one. None where it has ended.
    pub fn inspect(&self, process: BorrowedFd) -> Option<Member> {
        self.adopt(process, NO_SESSION)
    }

    /// Makes a running process a member. None where it has ended, or finds no room.
    pub fn adopt(&self, process: BorrowedFd, session: SessionNumber) -> Option<Member> {
        let loaded = self.0.upgrade()?;
        let loaded = lock(&loaded);
        run(&loaded.ebpf, INSPECT_PROCESS, [number_of(process), session]).ok()?;
        Some(transmute!(loaded.inspected.get(&0, 0).ok()?))
            .filter(|member: &Member| member.pid != 0)
    }

    /// The file behind one of the sensor's own descriptors, as the probes would report it.
    pub fn identify(&self, descriptor: BorrowedFd) -> Option<FileInfo> {
        let loaded = self.0.upgrade()?;
        let loaded = lock(&loaded);
        run(&loaded.ebpf, IDENTIFY_FILE, [number_of(descriptor), 0]).ok()?;
        Some(transmute!(loaded.identified.get(&0, 0).ok()?))
    }
}

pub fn run(ebpf: &Ebpf, name: &str, arguments: [u64; 2]) -> Result<(), ProgramError> {
    let program: &RawTracePoint = ebpf.program(name).ok_or(ProgramError::NotLoaded)?.try_into()?;
    let mut options = RawTracePointRunOptions::new();
    options.args[..2].copy_from_slice(&arguments);
    program.test_run(options).map(drop)
}

fn number_of(descriptor: BorrowedFd) -> u64 {
    descriptor.as_raw_fd().unsigned_abs().into()
}
