//! The kernel's tables of the clients that hand work over, and of the servers that they have reached.

use aya::{
    Ebpf,
    maps::{HashMap, MapData},
};
use sensor_common::handover::{
    CONTAINER_CLIENT, CONTAINER_RUNTIME, GENERATION_LIMIT, NAME_LENGTH, OTHER_CLIENT, Server,
};
use sensor_model::config::Config;
use zerocopy::transmute;

use crate::{
    CaptureError,
    maps::{refusal, take},
};

/// By `comm`. tmux renames itself before it connects, and keys are run by a shell's descendants.
const PROGRAMS: [(&str, u8); 7] = [
    ("tmux: client", GENERATION_LIMIT),
    ("systemd-run", 1),
    ("containerd-shim", CONTAINER_RUNTIME),
    ("conmon", CONTAINER_RUNTIME),
    ("runc", CONTAINER_RUNTIME),
    ("crun", CONTAINER_RUNTIME),
    ("youki", CONTAINER_RUNTIME),
];

pub struct Servers {
    programs: HashMap<MapData, [u8; NAME_LENGTH], u8>,
    marked: HashMap<MapData, u32, [u8; size_of::<Server>()]>,
}

impl Servers {
    pub fn take_from(ebpf: &mut Ebpf) -> Result<Self, CaptureError> {
        Ok(Self { programs: take(ebpf, "HANDOVER_NAMES")?, marked: take(ebpf, "SERVERS")? })
    }

    pub fn name_programs(&mut self, config: &Config) -> Result<(), CaptureError> {
        let failed = |error| refusal("the table of container clients", &error);
        for name in self.programs.keys().flatten().collect::<Vec<_>>() {
            self.programs.remove(&name).map_err(failed)?;
        }
        let clients = config.programs.container_clients.texts().iter();
        let all = PROGRAMS.into_iter().chain(clients.map(|name| (name.as_str(), CONTAINER_CLIENT)));
        for (name, role) in all.filter(|_| config.capture.follow_handovers) {
            let mut key = [0; NAME_LENGTH];
            key[..NAME_LENGTH - 1]
                .iter_mut()
                .zip(name.bytes())
                .for_each(|(place, byte)| *place = byte);
            self.programs.insert(key, role, 0).map_err(failed)?;
        }
        Ok(())
    }

    /// Unmarks the servers that no client has reached since this boot time.
    pub fn unmark_before(&mut self, time: u64) {
        let is_old = |(key, server): &(u32, [u8; size_of::<Server>()])| {
            let server: Server = transmute!(*server);
            *key != OTHER_CLIENT && server.time < time
        };
        for (key, _) in self.marked.iter().flatten().filter(is_old).collect::<Vec<_>>() {
            // Nothing else removes it.
            let _ = self.marked.remove(&key);
        }
    }
}
