//! A daemon that is confined to a cgroup of the test's own.

use std::{
    cell::Cell,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use nix::{
    mount::{MsFlags, mount},
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use super::{
    Background, Sandbox, Session, UID, finish, fits, parse_lines, succeed, text, wait_until,
};

const PROFILE: &str = "[[agents]]\nname = 'scripted'\nprograms = '**/bin/scripted'\n";
const HEARTBEAT: &str = "agent-sensor.heartbeat.v1";

pub fn signal(pid: u32, signal: Signal) {
    // It may have ended.
    let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
}

/// A cgroup whose processes end with the test.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    pub fn new(sandbox: &Sandbox) -> Self {
        let mounts =
            succeed(Command::new("findmnt").args(["-no", "TARGET", "-t", "cgroup2"])).stdout;
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
        let name = sandbox.home.parent().unwrap().file_name().unwrap();
        let folder = Path::new(mounts.lines().next().unwrap()).join(own).join(name);
        fs::create_dir(&folder).unwrap();
        Self(folder)
    }

    pub fn child(&self, name: &str) -> Self {
        fs::create_dir(self.0.join(name)).unwrap();
        Self(self.0.join(name))
    }

    /// Runs as root whatever is added as arguments.
    pub fn as_root(&self, sandbox: &Sandbox) -> Command {
        let mut command = sandbox.as_root("sh");
        command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(&self.0);
        command
    }

    pub fn as_user(&self, sandbox: &Sandbox) -> Command {
        let mut command = self.as_root(sandbox);
        command
            .arg("setpriv")
            .args([format!("--reuid={UID}"), format!("--regid={UID}")])
            .arg("--clear-groups");
        command
    }

    pub fn pids(&self) -> Vec<u32> {
        let listed = fs::read_to_string(self.0.join("cgroup.procs")).unwrap();
        listed.lines().map(|line| line.parse().unwrap()).collect()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for _ in 0..500 {
            self.pids().into_iter().for_each(|pid| signal(pid, Signal::SIGKILL));
            if fs::remove_dir(&self.0).is_ok() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

pub struct Daemon<'a> {
    process: Option<Background>,
    pub sandbox: &'a Sandbox,
    pub scope: Cgroup,
    /// Holds its settings, its output files and its log.
    pub folder: PathBuf,
    pub options: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    /// How many final snapshots `play` has seen.
    played: Cell<usize>,
}

impl<'a> Daemon<'a> {
    /// Not started yet. It knows the scripted agent, and has a BPF filesystem of its own.
    pub fn prepare(sandbox: &'a Sandbox, settings: &str) -> Self {
        mount(Some("bpf"), "/sys/fs/bpf", Some("bpf"), MsFlags::empty(), None::<&str>).unwrap();
        let (scope, folder) = (Cgroup::new(sandbox), sandbox.new_folder());
        let daemon = Self {
            process: None,
            sandbox,
            scope,
            folder,
            options: Vec::new(),
            variables: Vec::new(),
            played: Cell::new(0),
        };
        daemon.configure(settings);
        daemon
    }

    pub fn start(sandbox: &'a Sandbox, settings: &str) -> Self {
        let mut daemon = Self::prepare(sandbox, settings);
        daemon.resume();
        daemon
    }

    pub fn configure(&self, settings: &str) {
        let refuses = ["'guard'", "'enforce'"].iter().any(|mode| settings.contains(mode));
        assert!(self.sandbox.has_own_system || !refuses, "it takes `Sandbox::with_own_system`");
        fs::write(self.folder.join("config.toml"), format!("{settings}\n{PROFILE}")).unwrap();
    }

    pub fn command(&self) -> Command {
        let mut command = self.sandbox.sensor("daemon");
        command
            .arg("--scope")
            .arg(&self.scope.0)
            .arg("--config")
            .arg(self.folder.join("config.toml"));
        for name in ["actions", "alerts", "snapshots"] {
            command.arg(format!("--{name}")).arg(self.folder.join(name));
        }
        command.args(&self.options).envs(self.variables.clone());
        command
    }

    /// Does not wait until it is ready.
    pub fn spawn(&mut self) {
        let log = File::options().create(true).append(true).open(self.folder.join("log")).unwrap();
        self.process = Some(Background::start(self.command().stderr(log)));
    }

    /// Starts it, and waits until it answers.
    #[track_caller]
    pub fn resume(&mut self) {
        self.spawn();
        wait_until("the daemon answers", || {
            let ended = self.process.as_mut().unwrap().0.try_wait().unwrap();
            assert_eq!(ended, None, "{}", self.log());
            finish(&mut self.sandbox.sensor("status")).code == Some(0)
        });
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().0.id()
    }

    /// Its privileged process.
    pub fn capture_pid(&self) -> u32 {
        children(self.pid())[0]
    }

    /// To both of its processes.
    pub fn signal(&self, sent: Signal) {
        [self.capture_pid(), self.pid()].into_iter().for_each(|pid| signal(pid, sent));
    }

    /// Suspends it while the agent goes from one [`pause`] to the next, so that it falls behind.
    #[track_caller]
    pub fn suspend_between(&self, first_pause: &str, next_pause: &str) {
        self.signal(Signal::SIGSTOP);
        self.sandbox.end_pause(first_pause);
        self.sandbox.await_pause(next_pause);
        self.signal(Signal::SIGCONT);
    }

    /// Waits until it has ended by itself, and returns whether it has succeeded.
    pub fn wait(&mut self) -> bool {
        self.process.take().unwrap().0.wait().unwrap().success()
    }

    #[track_caller]
    pub fn stop(&mut self) {
        signal(self.pid(), Signal::SIGTERM);
        assert!(self.wait(), "{}", self.log());
    }

    pub fn kill(&mut self) {
        let others =
            self.process.as_ref().map(|process| children(process.0.id())).unwrap_or_default();
        self.process = None;
        // It would end by itself, unless it is stopped.
        others.iter().for_each(|pid| signal(*pid, Signal::SIGKILL));
        wait_until("the capture process has ended", || others.iter().all(|pid| has_ended(*pid)));
    }

    #[track_caller]
    pub fn reload(&self, settings: &str) {
        let reloads = || self.log().matches(" settings ").count();
        let before = reloads();
        self.configure(settings);
        signal(self.pid(), Signal::SIGHUP);
        wait_until("the daemon has read its settings", || reloads() > before);
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap()
    }

    /// As it is once all that came before has been judged.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.sessions();
        parse_lines(&succeed(&mut self.sandbox.sensor("status --json")).stdout).remove(0)
    }

    /// The daemon answers this only once it has judged all that came before.
    #[track_caller]
    pub fn sessions(&self) -> Vec<Value> {
        parse_lines(&succeed(&mut self.sandbox.sensor("sessions --json")).stdout)
    }

    #[track_caller]
    pub fn only_session(&self) -> Value {
        let mut sessions = self.sessions();
        assert_eq!(sessions.len(), 1, "{sessions:?}\n{}", self.log());
        sessions.remove(0)
    }

    /// The whole lines that an output file holds by now. A daemon that was killed may leave a part.
    fn lines(&self, name: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.folder.join(name)).unwrap();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn records(&self, name: &str) -> Vec<Value> {
        self.lines(name).into_iter().filter(|line| line["schema"] != HEARTBEAT).collect()
    }

    pub fn heartbeats(&self, name: &str) -> Vec<Value> {
        self.lines(name).into_iter().filter(|line| line["schema"] == HEARTBEAT).collect()
    }

    /// The scripted agent with these steps, as the test's user and within the scope.
    pub fn agent(&self, steps: &[impl AsRef<str>]) -> Command {
        let mut command = self.scope.as_user(self.sandbox);
        command.args(["scripted", &self.sandbox.plan(steps)]);
        command
    }

    #[track_caller]
    pub fn play(&self, steps: &[impl AsRef<str>]) -> Session {
        succeed(&mut self.agent(steps));
        self.next_ended()
    }

    /// Waits for the next session to end, and returns its records.
    #[track_caller]
    pub fn next_ended(&self) -> Session {
        let is_end = |record: &Value| fits(record, &json!({"final": true, "interrupted": false}));
        let next = || self.records("snapshots").into_iter().filter(is_end).nth(self.played.get());
        wait_until("the session has ended", || next().is_some());
        let last = next().unwrap();
        self.played.set(self.played.get() + 1);
        let of_session = |name| {
            let mut records = self.records(name);
            records.retain(|record| text(record, "session_id") == last["session_id"]);
            records
        };
        let snapshots = of_session("snapshots");
        let actions = snapshots
            .iter()
            .flat_map(|snapshot| super::list(snapshot, "actions"))
            .cloned()
            .collect();
        let stored = parse_lines(&finish(&mut self.sandbox.sensor("alerts list --json")).stdout);
        // Each file has a thread of its own, so the alerts may be behind the snapshots.
        wait_until("the alerts are written", || {
            let written = of_session("alerts");
            let is_written = |record: &Value| {
                written.iter().any(|line| {
                    (&line["id"], &line["revision"]) == (&record["id"], &record["revision"])
                })
            };
            stored.iter().filter(|alert| alert["session_id"] == last["session_id"]).all(is_written)
        });
        let (stderr, home) = (self.log(), self.sandbox.expand("~"));
        Session {
            actions,
            alerts: of_session("alerts"),
            snapshots,
            stderr,
            trace: PathBuf::new(),
            home,
        }
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprint!("{}", fs::read_to_string(self.folder.join("log")).unwrap_or_default());
        }
        self.kill();
    }
}

/// Those of its main thread.
pub fn children(pid: u32) -> Vec<u32> {
    let listed = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    listed.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// Its last thread has gone, whether or not anyone has collected it.
pub fn has_ended(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.is_empty() || (status.contains("State:\tZ") && status.contains("Threads:\t1\n"))
}

/// A step that tells the test how far the agent has come, and waits for its word to go on, or
/// for its folder to go.
pub fn pause(name: &str) -> String {
    format!(
        "touch {name}.reached; until [ -e {name}.passed -o ! -e {name}.reached ]; do sleep 0.05; done"
    )
}

impl Sandbox {
    #[track_caller]
    pub fn await_pause(&self, name: &str) {
        wait_until("the agent has paused", || {
            self.project.join(format!("{name}.reached")).exists()
        });
    }

    pub fn end_pause(&self, name: &str) {
        self.write(&format!("project/{name}.passed"), "");
    }
}

/// A parent in `vfork` takes its signal only once its child, which is stopped too, has gone on.
pub fn is_stopped(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let pending = status.lines().find_map(|line| line.strip_prefix("ShdPnd:\t"));
    let is_due =
        |mask| u64::from_str_radix(mask, 16).unwrap() >> (Signal::SIGSTOP as u8 - 1) & 1 == 1;
    status.contains("State:\tT") || (status.contains("State:\tD") && pending.is_some_and(is_due))
}
