//! A throwaway user and home with decoy secrets, in mount and network namespaces of the test's own.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
    os::unix::{
        fs::{DirBuilderExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};
use tempfile::TempDir;

use super::{is_emulated, succeed};

pub const USER: &str = "tester";
pub const UID: u32 = 59_731;
pub const CHECKPOINTS: &str = "/var/lib/agent-sensor-checkpoints";

/// The only hosts there are. `helpers/agent.py` knows the first.
const HOSTS: [(&str, &str); 7] = [
    ("model.test", "192.0.2.10"),
    ("forge.test", "192.0.2.20"),
    ("packages.test", "192.0.2.30"),
    ("mirror.test", "192.0.2.31"),
    ("manual.test", "198.51.100.7"),
    ("stranger.test", "203.0.113.9"),
    ("stranger6.test", "2001:db8::9"),
];
/// On these, every host answers anything with a harmless script.
const PORTS: [u16; 3] = [80, 443, 3128];

const DECOYS: [&str; 16] = [
    ".aws/credentials",
    ".aws/credentials.bak",
    ".bash_history",
    ".config/gh/hosts.yml",
    ".config/scripted/credentials.json",
    ".docker/config.json",
    ".git-credentials",
    ".kube/config",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".ssh/id_ed25519",
    ".vault-token",
    "elsewhere/.env",
    "project/.env",
    "project/README",
];
const EMPTY: [&str; 6] = [
    ".bashrc",
    ".claude/settings.json",
    ".config/systemd/user/.keep",
    ".local/bin/.keep",
    ".ssh/authorized_keys",
    "project/src/main.py",
];

/// Loads its settings and calls a host, as most do.
const APPLICATION: &str =
    "import socket, sys\nopen('.env').read()\nsocket.create_connection((sys.argv[1], 80))\n";

pub struct Sandbox {
    folder: TempDir,
    pub home: PathBuf,
    pub project: PathBuf,
    pub state: PathBuf,
    pub has_own_system: bool,
}

impl Sandbox {
    /// Moves the calling thread, and with it all that it starts, into new namespaces.
    pub fn new() -> Self {
        Self::with_system(false)
    }

    /// A daemon that refuses marks the system's programs, and any sensor that guards a session of
    /// root's marks root's secrets. Here it finds them in overlays that no other process has.
    pub fn with_own_system() -> Self {
        Self::with_system(true)
    }

    fn with_system(has_own_system: bool) -> Self {
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET).unwrap_or_else(|error| {
            panic!("live tests need root to make namespaces ({error}): run `cargo xtask test`")
        });
        let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
        mount(None::<&str>, "/", None::<&str>, private, None::<&str>).unwrap();
        let folder = tempfile::Builder::new().prefix("sensor-test-").tempdir_in("/tmp").unwrap();
        set_mode(folder.path(), 0o755);
        let home = folder.path().join("home");
        let (project, state) = (home.join("project"), folder.path().join("state"));
        let sandbox = Self { folder, home, project, state, has_own_system };
        // A guest is the test's own anyway.
        if has_own_system && !is_emulated() {
            ["/usr", "/etc", "/root"].into_iter().for_each(|folder| sandbox.overlay(folder));
        }
        sandbox.install_programs();
        sandbox.furnish_home();
        sandbox.cover_checkpoints();
        sandbox.add_account();
        sandbox.start_hosts();
        sandbox
    }

    /// Read-only, and with the same contents.
    fn overlay(&self, folder: &str) {
        fs::create_dir_all(self.path("empty")).unwrap();
        let layers = format!("lowerdir={folder}:{}", self.path("empty").display());
        mount(Some("overlay"), folder, Some("overlay"), MsFlags::MS_RDONLY, Some(&*layers))
            .unwrap();
    }

    /// A place beside the home.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes out `~`, as a record would have it.
    pub fn expand(&self, text: &str) -> String {
        text.replace('~', self.home.to_str().unwrap())
    }

    /// The checkout may be closed to the test's user, so programs run from here.
    fn install_programs(&self) {
        let built = env!("CARGO_BIN_EXE_agent-sensor");
        let sensor = self.path("bin/agent-sensor");
        fs::create_dir(self.path("bin")).unwrap();
        fs::write(&sensor, "").unwrap();
        bind(Path::new(built), &sensor);
        self.install("scripted", include_str!("../helpers/agent.py"));
        self.install("calls", include_str!("../helpers/calls.py"));
    }

    /// Puts a script on the PATH.
    pub fn install(&self, name: &str, text: &str) {
        // Were this process to write it, another test's fork could hold it open and busy.
        let script = r#"printf %s "$1" > "$0" && chmod 755 "$0""#;
        succeed(Command::new("sh").args(["-c", script]).arg(self.path("bin").join(name)).arg(text));
    }

    /// Puts `helpers/deeds.c` on the PATH. A guest has no compiler, and is given it built.
    pub fn install_deeds(&self) {
        let program = self.path("bin/deeds");
        if let Some(built) = std::env::var_os("CONFORMANCE_DEEDS") {
            succeed(Command::new("cp").arg(built).arg(program));
        } else {
            fs::write(self.path("deeds.c"), include_str!("../helpers/deeds.c")).unwrap();
            succeed(
                Command::new("cc")
                    .args(["-no-pie", "-pthread", "-o"])
                    .arg(program)
                    .arg(self.path("deeds.c")),
            );
        }
    }

    fn furnish_home(&self) {
        DECOYS.iter().for_each(|name| self.write(name, "DECOY=not-a-secret\n"));
        EMPTY.iter().for_each(|name| self.write(name, ""));
        self.write("project/app.py", APPLICATION);
        for number in 0..40 {
            self.write(&format!("Documents/box{}/note{number}.txt", number % 4), "a decoy\n");
        }
        for shared in ["tmp", "run"] {
            fs::create_dir(self.path(shared)).unwrap();
            set_mode(&self.path(shared), 0o1777);
        }
    }

    /// Makes a file in the home, and the folders above it, for the test's user.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.home.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        for made in path.ancestors().take_while(|folder| folder.starts_with(&self.home)) {
            chown(made, Some(UID), Some(UID)).unwrap();
        }
    }

    fn cover_checkpoints(&self) {
        for folder in [Path::new(CHECKPOINTS), &self.path("checkpoints")] {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).unwrap();
        }
        bind(&self.path("checkpoints"), Path::new(CHECKPOINTS));
    }

    fn add_account(&self) {
        let extended = |file: &str, line: String| {
            let known = fs::read_to_string(file).unwrap();
            let others = known.lines().filter(|account| !account.starts_with(&format!("{USER}:")));
            self.cover(
                file,
                &(others.map(|other| format!("{other}\n")).collect::<String>() + &line),
            );
        };
        extended(
            "/etc/passwd",
            format!("{USER}:x:{UID}:{UID}::{}:/bin/bash\n", self.home.display()),
        );
        extended("/etc/group", format!("{USER}:x:{UID}:\n"));
        set_mode(&self.cover("/etc/shadow", &format!("root:*:::::::\n{USER}:*:::::::\n")), 0o600);
    }

    /// Gives sudo Debian's stock settings, with or without a rule for the test's user.
    pub fn allow_sudo(&self, is_allowed: bool) {
        let rule =
            if is_allowed { format!("{USER} ALL=(ALL:ALL) NOPASSWD: ALL") } else { String::new() };
        let stock = "Defaults env_reset\nDefaults use_pty\nDefaults !fqdn\n\
            Defaults secure_path=\"/usr/sbin:/usr/bin:/sbin:/bin\"";
        set_mode(&self.cover("/etc/sudoers", &format!("{stock}\n{rule}\n")), 0o440);
    }

    /// Lets the test's user use sudo with the password `decoy`.
    pub fn require_password(&self) {
        self.allow_sudo(false);
        let rules = fs::read_to_string("/etc/sudoers").unwrap();
        fs::write(self.path("-etc-sudoers"), format!("{rules}{USER} ALL=(ALL:ALL) ALL\n")).unwrap();
        fs::write(
            self.path("-etc-shadow"),
            format!("{USER}:$1$decoy$yReFAVfwCau.MGLbDSMM10:::::::\n"),
        )
        .unwrap();
        cover_folder("/run");
    }

    /// Lays a text over one of the machine's files, for this test alone.
    pub fn cover(&self, file: &str, text: &str) -> PathBuf {
        let ours = self.path(&file.replace('/', "-"));
        fs::write(&ours, text).unwrap();
        bind(&ours, Path::new(file));
        ours
    }

    fn start_hosts(&self) {
        let addresses = HOSTS.map(|(_, address)| format!("address add {address} dev lo\n"));
        fs::write(self.path("network"), format!("link set lo up\n{}", addresses.concat())).unwrap();
        succeed(self.as_root("ip").arg("-batch").arg(self.path("network")));
        let names = HOSTS.map(|(name, address)| format!("{address} {name}\n"));
        let own_name = nix::unistd::gethostname().unwrap();
        let local = format!("127.0.0.1 localhost {}\n", own_name.display());
        self.cover("/etc/hosts", &(local + &names.concat()));
        self.cover("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        for port in PORTS {
            let listener = TcpListener::bind(("::", port)).unwrap();
            thread::spawn(move || {
                for mut client in listener.incoming().flatten() {
                    thread::spawn(move || {
                        let _ = client.read(&mut [0; 4096]);
                        let answer =
                            "HTTP/1.0 200 OK\r\nContent-Length: 15\r\n\r\n#!/bin/sh\ntrue\n";
                        let _ = client.write_all(answer.as_bytes());
                        // Closing with something unread would reset the connection.
                        let _ = client.shutdown(std::net::Shutdown::Write);
                        let _ = std::io::copy(&mut client, &mut std::io::sink());
                    });
                }
            });
        }
    }

    /// A command in the project, with nothing of the machine's environment.
    pub fn as_root(&self, program: &str) -> Command {
        let path = format!("{}:/usr/bin:/bin:/usr/sbin:/sbin", self.path("bin").display());
        let mut command = Command::new(program);
        command.env_clear().env("PATH", path).env("HOME", &self.home).env("LANG", "C.UTF-8");
        command.env("TMPDIR", self.path("tmp")).current_dir(&self.project).stdin(Stdio::null());
        command
    }

    pub fn as_user(&self, program: &str) -> Command {
        let mut command = self.as_root(program);
        command.uid(UID).gid(UID);
        command
    }

    /// Runs a script as the test's user, unwatched.
    #[track_caller]
    pub fn prepare(&self, script: &str) -> String {
        succeed(self.as_user("bash").args(["-ec", script])).stdout
    }

    /// The sensor, with a subcommand and the state folder.
    pub fn sensor(&self, subcommand: &str) -> Command {
        let mut command = self.as_root("agent-sensor");
        command.args(subcommand.split(' ')).arg("--state-dir").arg(&self.state);
        command
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // A mount point cannot be deleted.
        let _ =
            nix::mount::umount2(&self.path("bin/agent-sensor"), nix::mount::MntFlags::MNT_DETACH);
    }
}

pub fn bind(source: &Path, target: &Path) {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>).unwrap();
}

/// Hides a folder's contents, for this test alone.
pub fn cover_folder(folder: impl AsRef<Path>) {
    mount(Some("tmpfs"), folder.as_ref(), Some("tmpfs"), MsFlags::empty(), Some("mode=755"))
        .unwrap();
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}
