//! The watched command: finding it, naming it, and starting it as the right user.

use std::{
    env,
    ffi::{CString, OsStr, OsString},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command},
};

use anyhow::{Context, ensure};
use nix::{
    sys::signal::SigSet,
    unistd::{self, Gid, Uid, User},
};
use sensor_host::host::canonical;
use sensor_model::{config::Config, interpreter::plain_name, text};

/// Whom the command runs as.
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub homes: Vec<String>,
    /// The account's own, where the environment has only that of root.
    new_home: Option<PathBuf>,
    /// Where that is not the caller: the user, the group and the other groups.
    switch: Option<(Uid, Gid, Vec<Gid>)>,
}

impl Account {
    pub fn find(chosen: Option<&str>) -> anyhow::Result<Self> {
        let caller = unistd::geteuid();
        let own = User::from_uid(caller).ok().flatten();
        let user = match chosen {
            Some(name) => {
                let by_number = || User::from_uid(Uid::from_raw(name.parse().ok()?)).ok()?;
                let user = User::from_name(name).ok().flatten().or_else(by_number);
                Some(user.with_context(|| format!("there is no user `{name}`. Give --user an account that `getent passwd` lists"))?)
            }
            None => own.clone(),
        };
        let other = user.as_ref().filter(|user| user.uid != caller);
        ensure!(
            other.is_none() || caller.is_root(),
            "only root can run a command as another user. Leave out --user, or use sudo"
        );
        let switch = match other {
            Some(user) => Some((
                user.uid,
                user.gid,
                unistd::getgrouplist(&CString::new(user.name.as_str())?, user.gid)?,
            )),
            None => None,
        };
        // Root's own $HOME, left in the environment, is not the other user's.
        let is_callers =
            |home: &PathBuf| other.is_some() && own.as_ref().is_some_and(|own| own.dir == *home);
        let chosen_home = env::var_os("HOME")
            .map(PathBuf::from)
            .filter(|home| home.is_absolute() && !is_callers(home));
        let mut homes: Vec<String> = chosen_home
            .iter()
            .chain(user.as_ref().map(|user| &user.dir))
            .map(|home| canonical(home))
            .collect();
        homes.dedup();
        let new_home = other.filter(|_| chosen_home.is_none()).map(|user| user.dir.clone());
        let uid = user.as_ref().map_or(caller, |user| user.uid).as_raw();
        let name = user.map_or_else(|| caller.to_string(), |user| user.name);
        Ok(Self { name, uid, homes, new_home, switch })
    }
}

/// Where a shell would find the program.
pub fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(PathBuf::from(program)).filter(|path| path.try_exists().unwrap_or(true));
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// The known agent that the command runs, or else the name of its script or program.
pub fn agent_name(command: &[OsString], config: &Config) -> String {
    let lists = &config.programs;
    let mut name = String::new();
    for word in command {
        let written = text::from_bytes(word.as_encoded_bytes());
        // Inline code is no name, and may hold a secret.
        if matches!(written.as_str(), "-c" | "-e" | "-lc")
            || written.contains(char::is_whitespace) && !name.is_empty() && locate(word).is_none()
        {
            break;
        }
        // `@scope/package@version`, as a package runner takes it.
        let package = written
            .rsplit_once('@')
            .filter(|(package, _)| !package.is_empty())
            .map_or(&*written, |parts| parts.0);
        let mut forms = vec![format!("/{package}")];
        forms.extend(locate(word).map(|path| canonical(&path)));
        let is_it = |agent: &&sensor_model::config::AgentProfile| {
            forms.iter().any(|form| agent.programs.matches(form))
                || plain_name(package) == agent.name
        };
        if let Some(agent) = config.agents.iter().find(is_it) {
            return agent.name.clone();
        }
        if name.is_empty() || locate(word).is_some() || Path::new(word).is_file() {
            name = plain_name(&written).to_owned();
            let leads_on = [&lists.shells, &lists.launchers, &lists.package_runners]
                .iter()
                .any(|list| list.matches(&name));
            if !leads_on && !sensor_model::interpreter::is_interpreter(&name) {
                break;
            }
        }
    }
    name
}

/// Starts the command with the signal mask that the launcher itself was given.
#[expect(unsafe_code, reason = "the standard library sets neither groups nor a signal mask")]
pub fn spawn(command: &[OsString], account: &Account, mask: SigSet) -> io::Result<Child> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let switch = account.switch.clone();
    let prepare = move || {
        if let Some((uid, gid, groups)) = &switch {
            unistd::setgroups(groups)?;
            unistd::setresgid(*gid, *gid, *gid)?;
            unistd::setresuid(*uid, *uid, *uid)?;
        }
        Ok(mask.thread_set_mask()?)
    };
    let mut command = Command::new(program);
    if let Some(home) = &account.new_home {
        command.env("HOME", home).env("USER", &account.name).env("LOGNAME", &account.name);
    }
    // SAFETY: `prepare` only makes syscalls.
    unsafe { command.pre_exec(prepare) };
    command.args(arguments).spawn()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_is_named_after_what_the_command_leads_to() {
        let config = sensor_model::config::Sources::default().config().unwrap();
        for (command, expected) in [
            (&["claude", "-p", "fix codex"][..], "claude-code"),
            (&["env", "KEY=value", "npx", "-y", "@openai/codex@latest"], "codex"),
            (&["npx", "@anthropic-ai/claude-code"], "claude-code"),
            (&["timeout", "5", "cat", "claude"], "cat"),
            (&["python3", "-u", "Cargo.toml"], "Cargo.toml"),
            (&["/bin/sh", "-c", "TOKEN=secret"], "sh"),
        ] {
            assert_eq!(
                agent_name(&command.iter().map(OsString::from).collect::<Vec<_>>(), &config),
                expected
            );
        }
    }
}
