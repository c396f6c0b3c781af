//! Deciding on a process, and gathering what the first event of its session carries.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use nix::unistd::{Uid, User};
use sensor_capture::{Capture, Origin, SurveyScope, links, procfs};
use sensor_host::{host, view::View};
use sensor_model::{
    config::Config,
    event::{Actor, Event, Exec, Start},
    interpreter::is_interpreter,
    program::Program,
    recent::Recent,
    text,
    time::Time,
};

use super::{
    ancestry::RecentNonAgents,
    homes::Homes,
    paths::Scope,
    profiles::{self, Sighting},
};

const ACCOUNT_LIMIT: usize = 1024;
/// For this long, accounts and surveys are not looked at again.
const FRESH_FOR: Duration = Duration::from_secs(5);

/// A process that may be an agent.
pub struct Candidate {
    pub actor: Actor,
    pub exec: Exec,
    pub origin: Origin,
    /// It was running before the sensor looked.
    pub adopted: bool,
}

#[derive(Clone)]
struct Account {
    name: String,
    home: Option<String>,
}

pub struct Describer {
    pub scope: Option<Scope>,
    pub sensor_paths: Vec<String>,
    non_agents: RecentNonAgents,
    accounts: Recent<u32, Account>,
    surveyed: HashSet<SurveyScope>,
    refreshed: Instant,
}

impl Describer {
    pub fn new(scope: Option<Scope>) -> Self {
        Self {
            scope,
            sensor_paths: Vec::new(),
            non_agents: RecentNonAgents::new(),
            accounts: Recent::new(ACCOUNT_LIMIT),
            surveyed: HashSet::new(),
            refreshed: Instant::now(),
        }
    }

    fn account(&mut self, uid: u32) -> Account {
        if self.refreshed.elapsed() > FRESH_FOR {
            (self.accounts, self.refreshed) = (Recent::new(ACCOUNT_LIMIT), Instant::now());
            self.surveyed.clear();
        }
        self.accounts.get(&uid).cloned().unwrap_or_else(|| {
            let user = User::from_uid(Uid::from_raw(uid)).ok().flatten();
            let home = user.as_ref().map(|user| host::canonical(&user.dir));
            let account =
                Account { name: user.map_or_else(|| uid.to_string(), |user| user.name), home };
            self.accounts.insert(uid, account.clone());
            account
        })
    }

    /// The name of the agent that it is, if any.
    pub fn recognise(
        &mut self,
        candidate: &Candidate,
        config: &Config,
        capture: &Capture,
    ) -> Option<String> {
        let Candidate { actor, exec, origin, adopted } = candidate;
        let (program, uid) = (Program::of(exec, config), exec.credentials.uids[0]);
        let view = capture.view(actor.pid, origin.mount_namespace);
        let resolved = program
            .script
            .as_ref()
            .map(|script| text::from_bytes(&view.resolve(b"", script.as_bytes(), true)));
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
        let user = if asks_for_users { self.account(uid).name } else { String::new() };
        let seen = Sighting { codes, is_go: exec.is_go, uid, user: &user, cgroup: &origin.cgroup };
        let agent = profiles::recognise(config, &seen).map(|profile| profile.name.clone());
        if agent.is_none() && !adopted {
            self.non_agents.note(*actor, exec);
        }
        agent
    }

    pub fn user_of(&mut self, candidate: &Candidate) -> String {
        self.account(candidate.exec.credentials.uids[0]).name
    }

    /// Also returns the events that follow `Start`.
    pub fn describe(
        &mut self,
        candidate: &Candidate,
        agent: String,
        (config, capture): (&Config, &Capture),
        time: Time,
    ) -> std::io::Result<(Start, Vec<Event>)> {
        let Candidate { actor, exec, origin, adopted } = candidate;
        let (uid, view) =
            (exec.credentials.uids[0], capture.view(actor.pid, origin.mount_namespace));
        let account = self.account(uid);
        let foreign_pids = origin
            .pid_namespace
            .filter(|namespace| Some(*namespace) != procfs::namespace("self", "pid"));
        let container = profiles::container_of(&origin.cgroup)
            .filter(|_| foreign_pids.is_some() || !view.is_hosts())
            .or_else(|| foreign_pids.map(|inode| format!("pidns:{inode}")));

        let Homes { own: homes, others: other_homes } =
            Homes::of(candidate, account.home.as_deref(), &view, container.is_some());
        let mut sensor_paths = self.sensor_paths.clone();
        if container.is_some() {
            let identity = |view: &View, path: &str| {
                view.status(path).map(|status| (status.st_dev, status.st_ino))
            };
            sensor_paths.retain(|path| {
                identity(&view, path)
                    .is_some_and(|file| identity(&host::own_view(), path) == Some(file))
            });
        }

        // A container's paths mean nothing here, but the host's secrets may be mounted into it.
        let workspace = exec.repository.as_ref().unwrap_or(&exec.cwd);
        let survey_scope = match container {
            Some(_) => SurveyScope {
                homes: account.home.into_iter().collect(),
                workspace: None,
                owner: Some(uid),
            },
            None => SurveyScope {
                homes: homes.clone(),
                workspace: Some(workspace.clone()),
                owner: Some(uid),
            },
        };
        let own_view = host::own_view();
        let network =
            procfs::namespace(actor.pid, "net").or_else(|| procfs::namespace("self", "net"));
        let mut start = Start {
            session_id: host::random_id()?,
            host: host::name(config),
            agent,
            user: account.name,
            uid: Some(uid),
            homes,
            other_homes,
            cwd: exec.cwd.clone(),
            repository: exec.repository.clone(),
            naming: host::naming(if container.is_some() { &view } else { &own_view }, network),
            sensor_paths,
            sensor_pid: std::process::id(),
            launcher_pid: 0,
            container,
            adopted: *adopted,
            ancestry: self.non_agents.ancestry(*actor, self.scope.as_ref(), capture),
            guesses_homes: true,
            links: Vec::new(),
        };
        start.links = links::in_rules(config, &start, &view);
        Ok((start, self.survey(survey_scope, config, capture, time)))
    }

    /// Sessions share their marks, so one survey serves all that start together.
    fn survey(
        &mut self,
        survey_scope: SurveyScope,
        config: &Config,
        capture: &Capture,
        time: Time,
    ) -> Vec<Event> {
        if self.surveyed.insert(survey_scope.clone()) {
            capture.survey(config, &survey_scope, time)
        } else {
            Vec::new()
        }
    }

    pub fn forget_surveys(&mut self) {
        self.surveyed.clear();
    }
}
