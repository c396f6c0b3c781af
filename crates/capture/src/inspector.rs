//! All that takes a look at a process or at its files. Any thread may use it.

use std::{os::fd::AsFd, sync::Arc};

use nix::{fcntl::OFlag, sys::stat::Mode};
use sensor_common::{SessionNumber, record::ARGUMENTS_LIMIT};
use sensor_host::view::View;
use sensor_model::{
    config::Config,
    event::{Actor, Event, Exec, Operation, PathName, ProcessEvent, What},
    redact::Redactor,
    text,
    time::Time,
};

use crate::{
    CaptureError, Record, checkout,
    decode::{Decoder, Surroundings, file_id, stream},
    permission_files::PermissionRules,
    procfs::{self, credentials, link, namespace, read},
    queries::Queries,
    survey::{self, SurveyScope},
};

const VARIABLE_LIMIT: usize = 64;

#[derive(Clone)]
pub struct Inspector {
    shared: Arc<Shared>,
    settings: Arc<Settings>,
    /// Otherwise it waits for no filesystem, and for no process's memory, which may be backed by
    /// one. Names are then taken as they are spelled.
    pub reaches_files: bool,
}

struct Shared {
    decoder: Decoder,
    queries: Queries,
    /// The mount namespaces in which a path means what it means to the sensor.
    host_mounts: Vec<u32>,
}

struct Settings {
    config: Arc<Config>,
    permissions: PermissionRules,
}

impl Inspector {
    pub fn new(queries: Queries, config: Arc<Config>) -> Result<Self, CaptureError> {
        let decoder = Decoder::new(Redactor::new()?);
        Ok(Self {
            shared: Shared { decoder, queries, host_mounts: procfs::host_mounts() }.into(),
            settings: Settings { permissions: PermissionRules::new(&config), config }.into(),
            reaches_files: true,
        })
    }

    pub fn without_files(&self) -> Self {
        Self { reaches_files: false, ..self.clone() }
    }

    pub fn reconfigure(&mut self, config: Arc<Config>) {
        self.settings =
            Settings { permissions: self.permissions().reconfigured(&config), config }.into();
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.settings.config
    }

    pub fn permissions(&self) -> &PermissionRules {
        &self.settings.permissions
    }

    pub fn redactor(&self) -> &Redactor {
        &self.shared.decoder.redactor
    }

    pub fn queries(&self) -> &Queries {
        &self.shared.queries
    }

    /// The filesystem as a process in that mount namespace sees it. None stands for the namespace
    /// of a process that has ended.
    pub fn view(&self, pid: u32, mounts: Option<u32>) -> View {
        if !self.reaches_files {
            return View::without_files(pid);
        }
        View::new(pid, mounts.is_none_or(|mounts| self.shared.host_mounts.contains(&mounts)))
    }

    pub fn view_of(&self, pid: u32) -> View {
        self.view(pid, namespace(pid, "mnt"))
    }

    /// The filesystem as that process saw it. A short command has ended by the time that its record
    /// is read, so the files are reached through its parent, if that has the same mount namespace.
    fn view_of_actor(&self, actor: Actor, mounts: u32) -> View {
        let uses_parent = self.reaches_files
            && !self.shared.host_mounts.contains(&mounts)
            && namespace(actor.ppid, "mnt") == Some(mounts);
        self.view(if uses_parent { actor.ppid } else { actor.pid }, Some(mounts)).seen_by(actor.pid)
    }

    pub fn own_view(&self) -> View {
        self.view(std::process::id(), None)
    }

    /// None where the record reports nothing that counts. `agent` is the process whose files stand
    /// in for those of a command that has ended.
    pub fn event(&self, record: &Record, time: Time, agent: Option<u32>) -> Option<Event> {
        let header = &record.header;
        if header.operation == Operation::Exec && self.reaches_files {
            self.shared.decoder.inherit_secrets(header.session, || {
                // A short command has ended by now.
                let found =
                    [header.pid, header.ppid].into_iter().find_map(|pid| self.secrets_of(pid));
                found.into_iter().flatten().map(|(_, value)| value).collect()
            });
        }
        let mut event = self.glance(record, time)?;
        if let What::Process(actor, ProcessEvent::Exec(exec)) = &mut event.what {
            // A sandbox ends with its command, and shows the agent's repositories at the same paths.
            let view = Some(self.view_of_actor(*actor, record.mount_namespace()?))
                .filter(View::has_files)
                .unwrap_or_else(|| self.view_of(agent.unwrap_or(actor.pid)));
            // A path that was cut does not begin at the root.
            let cwd = Some(text::to_bytes(&exec.cwd)).filter(|cwd| cwd.starts_with(b"/"));
            exec.repository = cwd.and_then(|cwd| view.repository(&cwd).map(text::from_bytes));
            exec.checkout = checkout::of_push(exec, &view).map(Box::new);
        }
        Some(event)
    }

    /// The same, but an exec's working folder is not touched, so it lacks its repository. That is
    /// enough to tell whether it starts an agent.
    pub fn glance(&self, record: &Record, time: Time) -> Option<Event> {
        let surroundings = Surroundings {
            view: &|mounts| self.view_of_actor(record.actor(), mounts),
            identify: &|file| self.queries().identify(file),
        };
        let mut process_event =
            self.shared.decoder.decode(&record.header, record.parts()?, surroundings)?;
        match &mut process_event {
            ProcessEvent::Open(open) => open.is_hurried = record.is_hurried,
            ProcessEvent::Exec(exec) => exec.is_go = self.is_go_namesake(record.header.pid, exec),
            _ => {}
        }
        Some(Event { time, what: What::Process(record.actor(), process_event) })
    }

    fn is_go_namesake(&self, pid: u32, exec: &Exec) -> bool {
        let (path, mut agents) = (&exec.program.path, self.config().agents.iter());
        agents.any(|agent| agent.has_go_namesake && agent.programs.matches(path))
            && self.is_go(pid, path)
    }

    /// Go's linker puts a note of its own at the start of each program.
    pub fn is_go(&self, pid: u32, program: &str) -> bool {
        const GO_NOTE: &[u8] = b"\x04\0\0\0Go\0\0";
        const HEADERS_LENGTH: u64 = 8192;
        let start = self.view_of(pid).read_start(program, HEADERS_LENGTH);
        start.is_some_and(|bytes| bytes.windows(GO_NOTE.len()).any(|window| window == GO_NOTE))
    }

    /// Redacted as the session's own would be.
    pub fn arguments(&self, session: SessionNumber, raw: &[u8], is_cut: bool) -> Vec<String> {
        self.shared.decoder.arguments(session, raw, is_cut)
    }

    /// An event for each sensitive file that exists there.
    pub fn survey(&self, scope: &SurveyScope, time: Time) -> Vec<Event> {
        let rules = self.config().sensitive_path_rules().filter(|_| self.reaches_files);
        let known = survey::sensitive_files(rules, scope, self.queries()).into_iter();
        known.map(|(path, file)| Event { time, what: What::KnownFile { path, file } }).collect()
    }

    /// See [`procfs::home`].
    pub fn home(&self, pid: u32, uid: u32, view: &View) -> Option<String> {
        self.reaches_files.then(|| procfs::home(pid, uid, view))?
    }

    /// The names of the process's variables that are named like secrets.
    pub fn secret_variables(&self, pid: u32) -> Option<Vec<String>> {
        Some(self.secrets_of(pid)?.into_iter().map(|(name, _)| name).collect())
    }

    /// Those with their values, which serve only to redact arguments, and never leave this process.
    fn secrets_of(&self, pid: u32) -> Option<Vec<(String, String)>> {
        let lists = &self.config().programs;
        let is_secret = |(name, _): &(String, String)| {
            let name = name.to_ascii_uppercase();
            lists.secret_variables.matches(&name) && !lists.harmless_variables.matches(&name)
        };
        let all = self.reaches_files.then(|| procfs::variables(pid))??;
        Some(all.into_iter().filter(is_secret).take(VARIABLE_LIMIT).collect())
    }

    /// The exec that a running process must have done, as far as it still shows. It lacks what
    /// `complete` adds.
    pub fn past_exec(&self, pid: u32) -> Option<Exec> {
        let (program, cwd) = (link(pid, "exe")?, link(pid, "cwd")?);
        let mut arguments =
            if self.reaches_files { read(pid, "cmdline", ARGUMENTS_LIMIT)? } else { Vec::new() };
        let args_cut = arguments.len() == ARGUMENTS_LIMIT || !self.reaches_files;
        // A program that gives itself a title blanks out the rest.
        while arguments.ends_with(b"\0\0") {
            arguments.pop();
        }
        let mut exec = Exec {
            program: PathName { path: text::borrowed(&program).into(), resolved: true, cut: false },
            args: self.redactor().arguments(&arguments, args_cut, &mut Default::default()),
            args_cut,
            cwd: text::from_bytes(&cwd),
            credentials: credentials(pid)?,
            ..Exec::default()
        };
        exec.is_go = self.is_go_namesake(pid, &exec);
        Some(exec)
    }

    /// Adds what takes a look at the process's files, and so is only for one that is watched.
    pub fn complete(&self, pid: u32, exec: Exec) -> Exec {
        if !self.reaches_files {
            return exec;
        }
        let identify = |name: &str| {
            let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
            let file =
                nix::fcntl::open(&*format!("/proc/{pid}/{name}"), flags, Mode::empty()).ok()?;
            self.queries().identify(file.as_fd())
        };
        let view = self.view_of(pid);
        Exec {
            file: identify("exe").as_ref().map(file_id),
            streams: ["fd/0", "fd/1", "fd/2"].map(|name| identify(name).as_ref().map(stream)),
            repository: link(pid, "cwd")
                .and_then(|cwd| view.repository(&cwd).map(text::from_bytes)),
            ..exec
        }
    }
}
