//! The commands that read a session's checkpoint. They start as root, since nobody else can enter
//! the checkpoints' folder, and go on as the session's user.

pub mod diff;
pub mod undo;

use std::{
    convert::Infallible,
    env,
    os::unix::process::CommandExt,
    path::{self, Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail};
use clap::Args;
use nix::unistd::{geteuid, getuid};
use sensor_host::console;
use sensor_model::{
    config::expand_home,
    text::{self, shorten},
    workspace::CHECKPOINT_FOLDER,
};
use sensor_workspace::store::{self, Checkpoint, Header};

#[derive(Args)]
pub struct CheckpointSelector {
    /// The session's id, its first few characters, or `latest`, which within a workspace is the latest there
    session: String,
    /// Only among the sessions of this state folder
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Only among this user's sessions. Set where this command has raised itself through sudo
    #[arg(long, hide = true)]
    of_uid: Option<u32>,
}

impl CheckpointSelector {
    /// From here on this process has the rights of the session's user, and another working folder.
    fn open(&self) -> anyhow::Result<Checkpoint> {
        if !geteuid().is_root() {
            return Err(rerun_with_sudo());
        }
        let (uid, header) = self.find()?;
        store::enter(uid)?;
        let checkpoint = Checkpoint::open(header).context("cannot open the checkpoint")?;
        checkpoint
            .await_copies(|| console::say("waiting for the repository's history to be copied"))?;
        Ok(checkpoint)
    }

    fn find(&self) -> anyhow::Result<(u32, Header)> {
        let mut all = store::list().with_context(|| format!("cannot read {CHECKPOINT_FOLDER}"))?;
        let folder = self.state_dir.as_deref().map(|folder| spellings(&expand_home(folder)));
        all.retain(|(uid, header)| {
            self.of_uid.is_none_or(|wanted| wanted == *uid)
                && folder.as_ref().is_none_or(|names| names.contains(&header.state_folder))
        });
        let (id, shown) = (self.session.trim().to_lowercase(), shorten(&self.session, 60));
        let remedy = "Checkpoints are on under `run`, and for the `agents` under [checkpoints]; old ones are removed";
        if id == "latest" {
            all.retain(|(_, header)| header.undo_of.is_none());
            let cwd = text::from_path(&env::current_dir().unwrap_or_default());
            let is_here = |(_, header): &(u32, Header)| {
                header.problem.is_none()
                    && sensor_model::path::beneath(&cwd, &header.workspace).is_some()
            };
            let latest = all.iter().rfind(|session| is_here(session)).or(all.last()).cloned();
            return latest.with_context(|| format!("no session has a checkpoint. {remedy}"));
        }
        all.retain(|(_, header)| !id.is_empty() && header.id.starts_with(&id));
        match (all.pop(), all.len()) {
            (Some(only), 0) => Ok(only),
            (Some(_), more) => {
                bail!("{} sessions have ids that begin with `{shown}`. Give more of it", more + 1)
            }
            (None, _) => {
                bail!("no session with a checkpoint has an id that begins with `{shown}`. {remedy}")
            }
        }
    }
}

/// The session may have deleted the folder, which then cannot be resolved.
fn spellings(folder: &Path) -> Vec<String> {
    let names = [path::absolute(folder), folder.canonicalize()].into_iter().flatten();
    names.map(|name| text::from_path(&name.components().collect::<PathBuf>())).collect()
}

/// Runs this same command through sudo. It returns only where that fails.
fn rerun_with_sudo() -> anyhow::Error {
    let run = || {
        let mut arguments = env::args_os().skip(1);
        let mut sudo = Command::new("sudo");
        // Otherwise sudo would remember the password for this terminal, and so for an agent.
        sudo.args([
            "--reset-timestamp",
            "--prompt",
            "[sudo] password for %p, to open the checkpoint: ",
            "--",
        ]);
        sudo.arg(env::current_exe()?).args(arguments.next());
        Err::<Infallible, _>(sudo.arg(format!("--of-uid={}", getuid())).args(arguments).exec())
    };
    let Err(error) = run();
    anyhow::Error::from(error)
        .context("only root can open checkpoints, and sudo cannot be started. Run this as root")
}

/// What the checkpoint lacks goes to standard error, so that a patch stays a patch.
fn say_left_out(reasons: &[String]) {
    reasons.iter().for_each(|reason| console::say(format_args!("not in the checkpoint: {reason}")));
}
