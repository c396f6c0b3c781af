//! The benchmarks' files, their cgroup and their processes.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::host;

/// In folders of a thousand.
pub const FILES: u64 = 500_000;
const CACHE_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";
const COMMIT_SOURCES: &str = "git config --global user.name tester
    git config --global user.email tester@example.test
    printf 'tree\n*.o\n' > .gitignore; git init -q; git add -A; git commit -qm Start";
pub const CHECKPOINTS: &str = "/var/lib/agent-sensor-checkpoints";
pub const FOR_EVER: &str = "1000000000000";
/// That of `/proc/PID/stat`, on every Linux for x86_64.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Stage {
    folder: TempDir,
    pub sensor: PathBuf,
    pub cgroup: PathBuf,
}

/// A process that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let program = command.get_program().display().to_string();
        Ok(Self(command.spawn().with_context(|| format!("cannot start `{program}`"))?))
    }

    /// Starts one that lingers, and returns it with its first line.
    pub fn start_and_hear(command: &mut Command) -> Result<(Self, String)> {
        let (mut process, mut line) =
            (Self::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?, String::new());
        BufReader::new(process.0.stdout.as_mut().context("it has no output")?)
            .read_line(&mut line)?;
        ensure!(!line.is_empty(), "{command:?} has ended early");
        Ok((process, line.trim().into()))
    }

    /// Its folder in `/proc`, and those of its children: the daemon is two processes.
    pub fn folders(&self) -> Result<Vec<PathBuf>> {
        let pid = self.0.id().to_string();
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
        let pids = children.split_whitespace().chain([pid.as_str()]);
        Ok(pids.map(|pid| Path::new("/proc").join(pid)).collect())
    }

    /// The text of a file of `/proc/PID`, for it and for each child.
    pub fn read(&self, name: &str) -> Result<Vec<String>> {
        self.folders()?.iter().map(|folder| Ok(fs::read_to_string(folder.join(name))?)).collect()
    }

    fn each(&self, name: &str) -> Result<impl Iterator<Item = PathBuf> + use<>> {
        let listings = self.folders()?.into_iter().map(|folder| fs::read_dir(folder.join(name)));
        let listings = listings.collect::<Result<Vec<_>, _>>()?;
        Ok(listings.into_iter().flatten().flatten().map(|entry| entry.path()))
    }

    /// Of the living threads, to the nanosecond.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let of_thread = |task: PathBuf| {
            fs::read_to_string(task.join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
        };
        let exact: f64 = self.each("task")?.filter_map(of_thread).sum();
        if exact > 0.0 {
            return Ok(exact / 1e9);
        }
        // A kernel may keep no such statistics.
        let ticks = |status: &String| -> f64 {
            let fields = status.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
            fields.filter_map(|field| field.parse::<f64>().ok()).sum()
        };
        Ok(self.read("stat")?.iter().map(ticks).sum::<f64>() / TICKS_PER_SECOND)
    }

    /// A figure of `/proc/PID/status`, in MB, summed over the processes.
    pub fn memory(&self, name: &str) -> Result<f64> {
        let statuses = self.read("status")?;
        let kibibytes: Option<f64> = statuses.iter().map(|status| figure(status, name)).sum();
        Ok(kibibytes.context("the kernel gives no such figure")? * 1024.0 / 1e6)
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(self.each("fd")?.count())
    }

    /// Sums a figure of `/proc/PID/fdinfo` over the BPF objects of a kind that it holds.
    pub fn bpf_total(&self, kind: &str, name: &str) -> Result<f64> {
        let texts = self.each("fdinfo")?.filter_map(|file| fs::read_to_string(file).ok());
        let objects = texts.filter_map(|text| {
            Some((figure(&text, &format!("{kind}_id"))? as u64, figure(&text, name)?))
        });
        Ok(objects.collect::<std::collections::BTreeMap<_, _>>().values().sum())
    }
}

fn figure(text: &str, name: &str) -> Option<f64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended.
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds()? {
        ensure!(Instant::now() < deadline, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

impl Stage {
    pub fn set(sensor: &Path, sources: &Path) -> Result<Self> {
        let addresses = host::output(Command::new("ip").args(["-oneline", "address"]))?;
        ensure!(addresses.is_empty(), "this needs namespaces of its own: run `cargo xtask bench`");
        host::run(Command::new("ip").args(["link", "set", "lo", "up"]))?;
        host::run(Command::new("mount").args(["-t", "bpf", "bpf", "/sys/fs/bpf"]))?;
        let folder = tempfile::Builder::new().prefix("bench-").tempdir_in("/tmp")?;
        let mounts =
            host::output(Command::new("findmnt").args(["-no", "TARGET", "-t", "cgroup2"]))?;
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let own = own
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))
            .context("cgroup v2 is not in use")?;
        let cgroup = Path::new(mounts.lines().next().unwrap_or_default())
            .join(own)
            .join(folder.path().file_name().unwrap_or_default());
        fs::create_dir(&cgroup)?;
        let stage = Self { folder, sensor: sensor.to_owned(), cgroup };
        fs::create_dir(stage.daemon_cgroup())?;

        // The host's own checkpoints stay out of it.
        fs::create_dir_all(stage.path("lib/agent-sensor-checkpoints"))?;
        host::run(Command::new("mount").arg("--bind").arg(stage.path("lib")).arg("/var/lib"))?;

        // In memory, an open is at its cheapest and so the watcher's share at its largest.
        let project = stage.project();
        fs::create_dir_all(&project)?;
        host::run(
            Command::new("mount").args(["-t", "tmpfs", "-o", "nr_inodes=0", "tmpfs"]).arg(&project),
        )?;
        for number in 0..FILES {
            let folder = project.join(format!("tree/{}", number / 1000));
            if number % 1000 == 0 {
                fs::create_dir_all(&folder)?;
            }
            File::create(folder.join((number % 1000).to_string()))?;
        }
        fs::create_dir(project.join("made"))?;
        File::create(project.join(".env"))?;
        fs::write(project.join("script"), "#!/bin/sh\n")?;
        fs::set_permissions(project.join("script"), fs::Permissions::from_mode(0o755))?;
        fs::create_dir(stage.path("home/.ssh"))?;
        // By two such files the daemon knows a home.
        for name in [".ssh/authorized_keys", ".bashrc"] {
            File::create(stage.path("home").join(name))?;
        }
        host::run(Command::new("cp").arg("-r").arg(sources).arg(project.join("ring")))?;
        // Checkpoints cover those sources, which are committed, and skip the tree as generated.
        fs::write(project.join("tree/CACHEDIR.TAG"), CACHE_TAG)?;
        host::run(stage.command("sh").args(["-ec", COMMIT_SOURCES]))?;
        fs::write(stage.path("work.c"), include_str!("work.c"))?;
        host::run(
            Command::new("cc")
                .args(["-O2", "-o"])
                .args(["workload", "work.c"].map(|name| stage.path(name))),
        )?;
        // Under this name it is no agent.
        fs::copy(stage.path("workload"), stage.path("bystander"))?;
        Ok(stage)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn project(&self) -> PathBuf {
        self.path("home/project")
    }

    /// With none of the caller's environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin")
            .env("HOME", self.path("home"));
        command.env("FILES", FILES.to_string()).current_dir(self.project());
        command
    }

    /// Runs what is added as arguments within the cgroup.
    pub fn within(&self) -> Command {
        self.in_cgroup(&self.cgroup)
    }

    /// Beside the workloads' cgroup.
    pub fn daemon_cgroup(&self) -> PathBuf {
        self.cgroup.with_extension("daemon")
    }

    pub fn in_cgroup(&self, cgroup: &Path) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(cgroup);
        command
    }

    /// A workload within the cgroup.
    pub fn work(&self, words: &[&str]) -> Command {
        let mut command = self.within();
        command.arg(self.path("workload")).args(words);
        command
    }

    /// Kills all that runs in the cgroup.
    pub fn clear(&self) -> Result<()> {
        kill_all(&self.cgroup)
    }
}

fn kill_all(cgroup: &Path) -> Result<()> {
    fs::write(cgroup.join("cgroup.kill"), "1")?;
    wait_until("the killed processes have ended", || {
        Ok(fs::read(cgroup.join("cgroup.procs"))?.is_empty())
    })
}

impl Drop for Stage {
    fn drop(&mut self) {
        // There is nothing more to do about a failure here.
        let _ = (
            self.clear(),
            // Workspace helpers outlive their daemon.
            kill_all(&self.daemon_cgroup()),
            fs::remove_dir(&self.cgroup),
            fs::remove_dir(self.daemon_cgroup()),
            Command::new("umount").arg(self.project()).status(),
        );
    }
}

/// Runs a timed workload, and returns how many deeds it did and how many nanoseconds that took.
pub fn timed(command: &mut Command) -> Result<(f64, f64)> {
    let output = host::output(command)?;
    let (deeds, time) = output
        .lines()
        .last()
        .and_then(|line| line.split_once(' '))
        .context("the workload gave no time")?;
    Ok((deeds.parse()?, time.parse()?))
}
