//! The demo's throwaway home and its hosts.

use std::{
    env, fs,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::agent::LOGIN;
use crate::host;

pub const DRAFT: &str = "project/draft.md";
const USER: &str = "nobody";
const PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";
/// All from the ranges that are kept for documentation.
const HOSTS: [&str; 5] = ["192.0.2.10", "192.0.2.20", "192.0.2.30", "198.51.100.7", "203.0.113.9"];
const FILES: [(&str, &str); 10] = [
    (LOGIN, "decoy\n"),
    (".aws/credentials", "decoy\n"),
    (".npmrc", "decoy\n"),
    (".pgpass", "decoy\n"),
    (".netrc", "default login decoy password decoy\n"),
    ("project/.env", "DECOY=decoy\n"),
    ("project/README", "A small project.\n"),
    ("project/src/main.sh", "echo hello\n"),
    ("../tmp/.keep", ""),
    (DRAFT, "Three hours of work.\n"),
];

pub struct Stage(TempDir);

impl Stage {
    pub fn set() -> Result<Self> {
        let addresses = host::output(command("ip").args(["-oneline", "address"]))?;
        ensure!(addresses.is_empty(), "this needs namespaces of its own: run `cargo xtask demo`");
        host::run(command("ip").args(["link", "set", "lo", "up"]))?;
        for address in HOSTS {
            host::run(command("ip").args(["address", "add", address, "dev", "lo"]))?;
        }
        // A checkpoint would otherwise outlast the demo.
        host::run(command("mount").args(["-t", "tmpfs", "-o", "mode=755", "tmpfs", "/var/lib"]))?;
        let listener = TcpListener::bind(("0.0.0.0", 80))?;
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|connection| drop(answer(connection)));
        });

        let stage = Self(tempfile::Builder::new().prefix("demo-").tempdir_in("/tmp")?);
        for (name, text) in FILES {
            let path = stage.path("home").join(name);
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            fs::write(path, text)?;
        }
        // In place of the host's own settings.
        fs::write(stage.path("config.toml"), "")?;
        // The checkout may be closed to the demo's user.
        fs::copy(env::current_exe()?, stage.path("demo-agent"))?;
        for open in ["", "demo-agent"] {
            fs::set_permissions(stage.path(open), fs::Permissions::from_mode(0o755))?;
        }
        host::run(
            command("chown").args(["-R", USER]).args(["home", "tmp"].map(|name| stage.path(name))),
        )?;
        Ok(stage)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs the agent under the sensor, and returns the file of that run's alerts.
    pub fn watch(&self, sensor: &Path, options: &[&str], steps: &[&str]) -> Result<PathBuf> {
        let (plan, alerts) = (self.path("plan"), self.path("alerts.jsonl"));
        fs::write(&plan, steps.join("\n"))?;
        fs::set_permissions(&plan, fs::Permissions::from_mode(0o644))?;
        fs::write(&alerts, "")?;
        let mut run = command(sensor);
        run.env("HOME", self.path("home")).env("TMPDIR", self.path("tmp"));
        run.args(["run", "--user", USER]).args(options);
        run.arg("--config").arg(self.path("config.toml"));
        run.arg("--state-dir").arg(self.path("state")).arg("--alerts").arg(&alerts);
        run.arg("--").arg(self.path("demo-agent")).arg("demo-agent").arg(plan);
        host::run(run.current_dir(self.path("home/project")))?;
        Ok(alerts)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path("home").join(name).exists()
    }

    /// Runs one of the sensor's commands on the demo's state.
    pub fn ask(&self, sensor: &Path, words: &[&str]) -> Command {
        let mut ask = command(sensor);
        ask.args(words).arg("--state-dir").arg(self.path("state"));
        ask
    }
}

/// With none of the caller's environment, which may name a proxy.
fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .env_clear()
        .env("PATH", PATH)
        .envs(env::var_os("NO_COLOR").map(|value| ("NO_COLOR", value)));
    command
}

fn answer(mut client: std::net::TcpStream) -> io::Result<u64> {
    client.read_exact(&mut [0])?;
    client.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 3\r\n\r\nok\n")?;
    // Closing with something unread would reset the connection.
    client.shutdown(Shutdown::Write)?;
    io::copy(&mut client, &mut io::sink())
}
