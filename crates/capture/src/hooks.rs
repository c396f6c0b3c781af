//! Attaching the hooks, where the kernel takes them. It is asked by trying, never by its version.

use std::error::Error;

use aya::{
    Btf, BtfError, Ebpf,
    maps::{Array, MapData},
    programs::{FExit, Lsm, ProgramError, links::FdLink},
};
use sensor_common::switch;
use sensor_model::config::ProbeChoice;

use crate::{
    CaptureError,
    maps::{refusal, take},
};

const OPEN_PROBE: &str = "hook_open";
/// The names that its function has had.
const OPEN_FUNCTIONS: [&str; 2] = ["do_filp_open", "do_file_open"];

const REPORTERS: [(&str, &str); 10] = [
    ("hook_connect", "socket_connect"),
    ("hook_send", "socket_sendmsg"),
    ("hook_receive", "file_receive"),
    ("hook_unlink", "path_unlink"),
    ("hook_rmdir", "path_rmdir"),
    ("hook_mkdir", "path_mkdir"),
    ("hook_symlink", "path_symlink"),
    ("hook_link", "path_link"),
    ("hook_rename", "path_rename"),
    ("hook_chmod", "path_chmod"),
];
const REFUSALS: [(&str, &str); 5] = [
    ("refuse_exec", "bprm_check_security"),
    ("refuse_open", "file_open"),
    ("refuse_signal", "task_kill"),
    ("refuse_trace", "ptrace_access_check"),
    ("refuse_bpf", "bpf"),
];

/// None of them is ever pinned, so all go with the sensor.
pub struct Hooks {
    pub switches: Array<MapData, u32>,
    choice: ProbeChoice,
    links: Vec<FdLink>,
    refuses: bool,
    /// Why not all of the refusing ones are attached, though they are wanted.
    pub no_refusals: Option<String>,
    /// Why they are not in use.
    pub absence: Option<String>,
}

impl Hooks {
    /// `btf` is none where the settings rule the hooks out.
    pub fn try_out(
        ebpf: &mut Ebpf,
        choice: ProbeChoice,
        btf: Option<Result<Btf, BtfError>>,
    ) -> Result<Self, CaptureError> {
        let switches = take(ebpf, "SWITCHES")?;
        let mut hooks = Self {
            switches,
            choice,
            links: Vec::new(),
            refuses: false,
            no_refusals: None,
            absence: None,
        };
        let attached = match btf {
            None => Err("the settings ask for tracepoints".into()),
            Some(btf) => {
                btf.map_err(|error| error.to_string()).and_then(|btf| hooks.attach(ebpf, &btf))
            }
        };
        match attached {
            Ok(()) => hooks.set_switch(true)?,
            Err(reason) => hooks.give_up(reason)?,
        }
        Ok(hooks)
    }

    pub fn are_in_use(&self) -> bool {
        self.absence.is_none()
    }

    fn attach(&mut self, ebpf: &mut Ebpf, btf: &Btf) -> Result<(), String> {
        let open: &mut FExit = program(ebpf, OPEN_PROBE)?;
        let [older, newer] = OPEN_FUNCTIONS;
        let loaded = match open.load(older, btf) {
            Err(ProgramError::Btf(_)) => open.load(newer, btf),
            loaded => loaded,
        };
        let link = loaded.and_then(|()| open.attach()).and_then(|id| open.take_link(id));
        self.links.push(link.map_err(|error| reason("fexit", &error))?.into());
        self.attach_lsm(ebpf, btf, &REPORTERS)
    }

    fn attach_lsm(
        &mut self,
        ebpf: &mut Ebpf,
        btf: &Btf,
        hooks: &[(&str, &'static str)],
    ) -> Result<(), String> {
        for (name, hook) in hooks {
            let probe: &mut Lsm = program(ebpf, name)?;
            let link = probe
                .load(hook, btf)
                .and_then(|()| probe.attach())
                .and_then(|id| probe.take_link(id));
            self.links.push(link.map_err(|error| reason(hook, &error))?.into());
        }
        Ok(())
    }

    pub fn attach_refusals(&mut self, ebpf: &mut Ebpf) {
        if self.are_in_use() && !self.refuses {
            let btf = Btf::from_sys_fs().map_err(|error| error.to_string());
            // A program is loaded once, so there is no second try.
            self.refuses = true;
            self.no_refusals = btf.and_then(|btf| self.attach_lsm(ebpf, &btf, &REFUSALS)).err();
        }
    }

    /// Leaves everything to the tracepoints, unless the settings insist on hooks.
    pub fn give_up(&mut self, reason: String) -> Result<(), CaptureError> {
        if self.choice == ProbeChoice::Hooks {
            return Err(CaptureError::NoHooks(reason));
        }
        self.set_switch(false)?;
        (self.links, self.absence) = (Vec::new(), Some(reason));
        Ok(())
    }

    fn set_switch(&mut self, is_on: bool) -> Result<(), CaptureError> {
        self.switches
            .set(switch::HOOKS, u32::from(is_on), 0)
            .map_err(|error| refusal("a switch", &error))
    }
}

fn program<'a, T>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut T, String>
where
    &'a mut T: TryFrom<&'a mut aya::programs::Program>,
{
    let found = ebpf.program_mut(name).and_then(|program| program.try_into().ok());
    found.ok_or_else(|| format!("this build's probe object lacks {name}"))
}

fn reason(part: &'static str, error: &(dyn Error + 'static)) -> String {
    match refusal(part, error) {
        CaptureError::Refused { cause, .. } => format!("the kernel refused {part}: {cause}"),
        // The tracepoints have loaded, so this is no lack of privilege.
        _ => format!("the kernel's policy forbids {part}"),
    }
}
