//! Deciding on a process, and gathering what the first event of its session carries.

use std::sync::Arc;

use sensor_host::{host, view::View};
use sensor_model::{event::Start, interpreter::is_interpreter, program::Program};

use super::{
    Candidate, Discovery,
    homes::Homes,
    profiles::{self, Sighting},
};
use crate::{checkout, inspector::Inspector, links, procfs, survey::SurveyScope};

/// For processes whose agent has ended, and whose saved state is lost.
const UNKNOWN_AGENT: &str = "unknown";

/// What is the same for all sessions.
pub struct HostFacts {
    /// Those of all accounts.
    pub homes: Arc<[String]>,
    pub own_files: Arc<[String]>,
}

impl Discovery {
    /// The name of the agent that it is, if any.
    pub fn recognise(&self, candidate: &Candidate, inspector: &Inspector) -> Option<String> {
        let config = inspector.config();
        let Candidate { actor, exec, origin, adopted } = candidate;
        let (program, uid) = (Program::of(exec, config), exec.credentials.uids[0]);
        let view = inspector.view(actor.pid, origin.mount_namespace);
        let resolved = program.script.as_ref().map(|script| view.real_path(script));
        // Node programs overwrite their arguments with a title, and the script's name with them.
        let is_retitled = *adopted && is_interpreter(&program.name) && exec.args.len() == 1;
        let title = exec.args.first().filter(|_| is_retitled).map(|title| format!("/{title}"));
        let mut codes: Vec<String> = [program.known_as, program.exe]
            .iter()
            .map(ToString::to_string)
            .chain(resolved)
            .chain(title)
            .collect();
        if program.is_helper || codes.iter().any(|code| config.daemon.not_agents.matches(code)) {
            codes.clear();
        }
        // Looking up an account can take a network.
        let asks_for_users = config.agents.iter().any(|profile| !profile.users.is_empty());
        let user = if asks_for_users { self.account(uid, inspector).name } else { String::new() };
        let seen = Sighting { codes, is_go: exec.is_go, uid, user: &user, cgroup: &origin.cgroup };
        let agent = profiles::recognise(config, &seen).map(|profile| profile.name.clone());
        if agent.is_none() && !adopted {
            self.lock().non_agents.note(*actor, exec);
        }
        agent
    }

    /// Also returns where to look for its sensitive files.
    pub fn describe(
        &self,
        candidate: &Candidate,
        agent: Option<String>,
        facts: &HostFacts,
        inspector: &Inspector,
    ) -> std::io::Result<(Start, SurveyScope)> {
        let (config, own_view) = (inspector.config(), inspector.own_view());
        let Candidate { actor, exec, origin, adopted } = candidate;
        let (uid, view) =
            (exec.credentials.uids[0], inspector.view(actor.pid, origin.mount_namespace));
        let account = self.account(uid, inspector);
        let home = account.home.map(|home| {
            Some(own_view.real_path(&home)).filter(|home| !home.is_empty()).unwrap_or("/".into())
        });
        let foreign_pids = origin
            .pid_namespace
            .filter(|namespace| Some(*namespace) != procfs::namespace("self", "pid"));
        let container = profiles::container_of(&origin.cgroup)
            .filter(|_| foreign_pids.is_some() || !view.is_hosts())
            .or_else(|| foreign_pids.map(|inode| format!("pidns:{inode}")));

        let Homes { own: homes, others: other_homes } = Homes::of(
            candidate,
            home.as_deref(),
            &facts.homes,
            (inspector, &view),
            container.is_some(),
        );
        let mut sensor_paths = facts.own_files.to_vec();
        if container.is_some() {
            let identity = |view: &View, path: &str| {
                view.status(path).map(|status| (status.st_dev, status.st_ino))
            };
            sensor_paths.retain(|path| {
                identity(&view, path).is_some_and(|file| identity(&own_view, path) == Some(file))
            });
        }

        // A container's paths mean nothing here, but the host's secrets may be mounted into it.
        let workspace = exec.repository.as_ref().unwrap_or(&exec.cwd);
        let survey_scope = match container {
            Some(_) => {
                SurveyScope { homes: home.into_iter().collect(), workspace: None, owner: Some(uid) }
            }
            None => SurveyScope {
                homes: homes.clone(),
                workspace: Some(workspace.clone()),
                owner: Some(uid),
            },
        };
        // The system's own files are on no user's filesystem.
        let system = host::own_view();
        let network =
            procfs::namespace(actor.pid, "net").or_else(|| procfs::namespace("self", "net"));
        let mut start = Start {
            session_id: host::random_id()?,
            host: host::name(config),
            agent: agent.unwrap_or_else(|| UNKNOWN_AGENT.into()),
            user: account.name,
            uid: Some(uid),
            homes,
            other_homes,
            cwd: exec.cwd.clone(),
            repository: exec.repository.clone(),
            naming: host::naming(if container.is_some() { &view } else { &system }, network),
            sensor_paths,
            sensor_pid: std::os::unix::process::parent_id(),
            capture_pid: std::process::id(),
            launcher_pid: 0,
            container,
            adopted: *adopted,
            ancestry: self.ancestry(*actor, inspector),
            guesses_homes: true,
            links: Vec::new(),
            secret_variables: inspector.secret_variables(actor.pid).unwrap_or_default(),
            checkout: exec.repository.as_ref().and_then(|top| checkout::read(top, &view)),
        };
        start.links = links::in_rules(config, &start, &view);
        Ok((start, survey_scope))
    }
}
