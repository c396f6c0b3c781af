//! An exec event for a process that was running before the sensor looked.

use std::os::fd::AsFd;

use nix::{fcntl::OFlag, sys::stat::Mode};
use sensor_common::record::ARGUMENTS_LIMIT;
use sensor_model::{
    event::{Exec, FileKind, PathName},
    text,
};

use crate::{
    Capture,
    decode::{file_id, stream},
    procfs::{credentials, link, namespace, read},
};

impl Capture {
    /// The exec that a running process must have done, as far as it still shows. It lacks what
    /// `complete` adds.
    pub fn past_exec(&self, pid: u32) -> Option<Exec> {
        let (program, cwd) = (link(pid, "exe")?, link(pid, "cwd")?);
        let mut arguments = read(pid, "cmdline", ARGUMENTS_LIMIT)?;
        let args_cut = arguments.len() == ARGUMENTS_LIMIT;
        // A program that gives itself a title blanks out the rest.
        while arguments.ends_with(b"\0\0") {
            arguments.pop();
        }
        let mut exec = Exec {
            program: PathName { path: text::borrowed(&program).into(), resolved: true, cut: false },
            kind: FileKind::Regular,
            elevates: false,
            script: None,
            file: None,
            args: self.decoder.redactor.arguments(&arguments, args_cut, &mut Default::default()),
            args_cut,
            repository: None,
            cwd: text::from_bytes(&cwd),
            credentials: credentials(pid)?,
            streams: [None; 3],
            is_go: false,
            home: None,
        };
        exec.is_go = self.is_go_namesake(pid, &exec);
        Some(exec)
    }

    /// Adds what takes a look at the process's files, and so is only for one that is watched.
    pub fn complete(&self, pid: u32, exec: Exec) -> Exec {
        let identify = |name: &str| {
            let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
            let file =
                nix::fcntl::open(&*format!("/proc/{pid}/{name}"), flags, Mode::empty()).ok()?;
            self.probes.identify(file.as_fd())
        };
        let view = self.view(pid, namespace(pid, "mnt"));
        Exec {
            file: identify("exe").as_ref().map(file_id),
            streams: ["fd/0", "fd/1", "fd/2"].map(|name| identify(name).as_ref().map(stream)),
            repository: link(pid, "cwd")
                .and_then(|cwd| view.repository(&cwd).map(text::from_bytes)),
            ..exec
        }
    }
}
