//! Starting the sensor, through sudo where the launcher is not root.
//!
//! Stock sudoers close extra descriptors, reset the environment and put a terminal of their own in
//! between. So sudo only runs a step that calls the launcher back, starts the sensor on that
//! connection and exits, before the command takes the terminal.

use std::{
    env,
    io::ErrorKind,
    os::{
        fd::OwnedFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    process::{Child, Command, Stdio},
};

use anyhow::{Context, bail};
use sensor_host::host;

use super::channel::Channel;

const NEEDS_ROOT: &str = "loading eBPF probes needs root";
const REMEDY: &str = "Run as root with --user, or as a user who may use sudo";

/// The sensor's channel, and the sensor itself where it is this process's child.
pub fn start_sensor() -> anyhow::Result<(Channel, Option<Child>)> {
    if !nix::unistd::geteuid().is_root() {
        return Ok((start_through_sudo()?, None));
    }
    let (ours, theirs) = UnixStream::pair()?;
    Ok((Channel::new(ours), Some(spawn_sensor(theirs)?)))
}

fn start_through_sudo() -> anyhow::Result<Channel> {
    let name = format!("agent-sensor-{}", host::random_id()?);
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    // sudo asks for the password on the terminal itself, not through these streams.
    let prompt = "[sudo] password for %p, to load agent-sensor's probes: ";
    let mut sudo = Command::new("sudo");
    // Otherwise sudo would remember the password for this terminal, and so for the agent.
    sudo.arg("--reset-timestamp");
    sudo.args(["--prompt", prompt, "--"]).arg(env::current_exe()?).args(["internal-raise", &name]);
    let output = match sudo.stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("{NEEDS_ROOT}, and sudo is not installed. {REMEDY}")
        }
        output => output.with_context(|| format!("{NEEDS_ROOT}, and sudo cannot be started"))?,
    };
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let reason = said
            .lines()
            .last()
            .unwrap_or("no reason given")
            .trim_start_matches("sudo: ")
            .trim_end_matches('.');
        bail!("{NEEDS_ROOT}, and sudo refused ({reason}). {REMEDY}");
    }
    listener.set_nonblocking(true)?;
    // Anyone can call an abstract socket.
    let mut callers = listener.incoming().map_while(Result::ok).map(Channel::new);
    let sensor = callers.find(|caller| caller.peer().is_ok_and(|peer| peer.uid() == 0));
    sensor.with_context(|| {
        format!("{NEEDS_ROOT}, and sudo did not start the sensor as root. {REMEDY}")
    })
}

/// The step that sudo runs.
pub fn raise(name: &str) -> anyhow::Result<()> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)
        .context("cannot reach the launcher")?;
    let caller = Channel::new(stream.try_clone()?).peer()?.uid().to_string();
    if env::var("SUDO_UID").is_ok_and(|uid| uid != caller) {
        bail!("the launcher belongs to another user than the one who ran sudo");
    }
    spawn_sensor(stream).map(drop)
}

#[expect(unsafe_code, reason = "the standard library cannot start a process in a new session")]
fn spawn_sensor(channel: UnixStream) -> anyhow::Result<Child> {
    use std::os::unix::process::CommandExt;
    let mut command = Command::new(env::current_exe()?);
    command.arg("internal-sense").current_dir("/");
    command.stdin(OwnedFd::from(channel)).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: `setsid` is safe to call between fork and exec.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
    command.spawn().context("cannot start the sensor's own process")
}
