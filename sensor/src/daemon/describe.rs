//! Deciding on a process, and gathering what the first event of its session carries.

use std::{
    collections::HashSet,
    os::fd::AsFd,
    path::Path,
    time::{Duration, Instant},
};

use nix::unistd::{Uid, User};

use super::{
    place::Scope,
    profiles::{self, Sighting},
};
use crate::{
    capture::{Capture, Ground, Origin, View, host, procfs},
    config::Config,
    event::{Actor, Event, Exec, ProcessRecord, Start},
    lineage::{Program, is_interpreter},
    path,
    recent::Recent,
    text,
    time::Time,
};

const ANCESTRY_LIMIT: usize = 16;
const PASSER_LIMIT: usize = 512;
const ACCOUNT_LIMIT: usize = 1024;
/// For this long, accounts and surveys are not looked at again.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// What a home holds, and a project does not.
const SIGNS_OF_A_HOME: [&str; 5] = [".ssh", ".aws", ".bashrc", ".profile", ".claude.json"];

/// A process that may be an agent.
pub struct Suspect<'a> {
    pub actor: Actor,
    pub exec: &'a Exec,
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
    /// The candidates that were no agents. One may have started an agent, and ended since.
    passers: Recent<u32, (Actor, ProcessRecord)>,
    accounts: Recent<u32, Account>,
    surveyed: HashSet<Ground>,
    refreshed: Instant,
}

impl Describer {
    pub fn new(scope: Option<Scope>) -> Self {
        Self {
            scope,
            sensor_paths: Vec::new(),
            passers: Recent::new(PASSER_LIMIT),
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
            let home = user.as_ref().map(|it| host::canonical(&it.dir));
            let account =
                Account { name: user.map_or_else(|| uid.to_string(), |it| it.name), home };
            self.accounts.insert(uid, account.clone());
            account
        })
    }

    /// The name of the agent that it is, if any.
    pub fn recognise(
        &mut self,
        suspect: &Suspect,
        config: &Config,
        capture: &Capture,
    ) -> Option<String> {
        let Suspect { actor, exec, origin, adopted } = suspect;
        let (program, uid) = (Program::of(exec, config), exec.credentials.uids[0]);
        let view = capture.view(actor.pid, origin.mount_namespace);
        let resolved = program
            .script
            .as_ref()
            .map(|it| text::from_bytes(&view.resolve(b"", it.as_bytes(), true)));
        // Node programs overwrite their arguments with a title, and the script's name with them.
        let is_retitled = *adopted && is_interpreter(&program.name) && exec.args.len() == 1;
        let title = exec.args.first().filter(|_| is_retitled).map(|it| format!("/{it}"));
        let codes = [program.known_as, program.exe].into_iter().chain(resolved).chain(title);
        let codes = if program.is_helper { Vec::new() } else { codes.collect() };
        let seen = Sighting { codes, uid, user: &self.account(uid).name, cgroup: &origin.cgroup };
        let agent = profiles::recognise(config, &seen).map(|it| it.name.clone());
        if agent.is_none() && !adopted {
            self.passers.insert(actor.pid, (*actor, record(actor.pid, exec)));
        }
        agent
    }

    pub fn user_of(&mut self, suspect: &Suspect) -> String {
        self.account(suspect.exec.credentials.uids[0]).name
    }

    /// Also returns the events that follow `Start`.
    pub fn describe(
        &mut self,
        suspect: &Suspect,
        agent: String,
        (config, capture): (&Config, &Capture),
        time: Time,
    ) -> std::io::Result<(Start, Vec<Event>)> {
        let Suspect { actor, exec, origin, adopted } = suspect;
        let (uid, view) =
            (exec.credentials.uids[0], capture.view(actor.pid, origin.mount_namespace));
        let account = self.account(uid);
        let foreign_pids =
            origin.pid_namespace.filter(|it| Some(*it) != procfs::namespace("self", "pid"));
        let container = profiles::container_of(&origin.cgroup)
            .filter(|_| foreign_pids.is_some() || !view.is_hosts())
            .or_else(|| foreign_pids.map(|inode| format!("pidns:{inode}")));

        let (mut homes, mut other_homes) = (Vec::from_iter(home_around(exec, &view)), Vec::new());
        if container.is_some() {
            let inner_uid = procfs::uid_inside(actor.pid, uid).unwrap_or(0);
            let accounts = host::homes(&view);
            let accounts = if accounts.is_empty() { vec![(0, "/root".into())] } else { accounts };
            for (uid, home) in accounts {
                if uid == inner_uid { &mut homes } else { &mut other_homes }.push(home);
            }
        }
        homes.extend(account.home.clone());
        homes.dedup();
        other_homes.extend(host::homes(&host::own_view()).into_iter().map(|(_, home)| home));
        other_homes.retain(|home| !homes.contains(home));

        // A container's paths mean nothing here, but the host's secrets may be mounted into it.
        let workspace = exec.repository.as_ref().unwrap_or(&exec.cwd);
        let ground = match container {
            Some(_) => Ground {
                homes: account.home.into_iter().collect(),
                workspace: None,
                owner: Some(uid),
            },
            None => Ground {
                homes: homes.clone(),
                workspace: Some(workspace.clone()),
                owner: Some(uid),
            },
        };
        let start = Start {
            session_id: host::random_id()?,
            host: config.host.clone().unwrap_or_else(host::name),
            agent,
            user: account.name,
            homes,
            other_homes,
            cwd: exec.cwd.clone(),
            repository: exec.repository.clone(),
            resolvers: host::resolvers(&if container.is_some() { view } else { host::own_view() }),
            sensor_paths: self.sensor_paths.clone(),
            sensor_pid: std::process::id(),
            launcher_pid: 0,
            container,
            adopted: *adopted,
            ancestry: self.ancestry(*actor, capture),
            guesses_homes: true,
        };
        Ok((start, self.survey(ground, config, capture, time)))
    }

    /// Sessions share their marks, so one survey serves all that start together.
    fn survey(
        &mut self,
        ground: Ground,
        config: &Config,
        capture: &Capture,
        time: Time,
    ) -> Vec<Event> {
        if self.surveyed.insert(ground.clone()) {
            capture.survey(config, &ground, time)
        } else {
            Vec::new()
        }
    }

    pub fn forget_surveys(&mut self) {
        self.surveyed.clear();
    }

    /// The outermost first. It ends at the scope's edge.
    fn ancestry(&self, agent: Actor, capture: &Capture) -> Vec<ProcessRecord> {
        let before = self.passers.get(&agent.pid).filter(|(it, _)| it.start == agent.start);
        let parents = std::iter::successors(self.parent_of(agent, capture), |(child, _)| {
            self.parent_of(*child, capture)
        });
        let mut ancestry: Vec<_> = before
            .cloned()
            .into_iter()
            .chain(parents)
            .take(ANCESTRY_LIMIT)
            .map(|it| it.1)
            .collect();
        ancestry.reverse();
        ancestry
    }

    fn parent_of(&self, child: Actor, capture: &Capture) -> Option<(Actor, ProcessRecord)> {
        let pid = child.ppid;
        let running = || {
            let is_in_scope =
                self.scope.as_ref().is_none_or(|it| it.holds(&procfs::origin(pid).cgroup));
            let member =
                capture.probes.inspect(procfs::open(pid).filter(|_| is_in_scope)?.as_fd())?;
            Some((
                Actor { pid, start: member.start, ppid: member.ppid },
                record(pid, &capture.past_exec(pid)?),
            ))
        };
        let is_older = |(parent, _): &(Actor, ProcessRecord)| parent.start <= child.start;
        running().filter(is_older).or_else(|| self.passers.get(&pid).cloned().filter(is_older))
    }
}

fn record(pid: u32, exec: &Exec) -> ProcessRecord {
    ProcessRecord { pid, exe: exec.program.path.clone(), args: exec.args.clone() }
}

/// The folder around the agent's work that looks like a home, which its `$HOME` may well name.
fn home_around(exec: &Exec, view: &View) -> Option<String> {
    let is_outside = |folder: &&str| {
        exec.repository.as_ref().is_none_or(|it| path::beneath(folder, it).is_none())
    };
    let is_home = |folder: &&str| {
        SIGNS_OF_A_HOME
            .iter()
            .any(|sign| view.reach(format!("{folder}/{sign}").as_bytes()).is_some())
    };
    let is_listed =
        |folder: &&str| *folder == "/root" || Path::new(folder).parent() == Some("/home".as_ref());
    let found = path::ancestors(&exec.cwd).filter(is_outside).find(is_home);
    found.filter(|it| !is_listed(it) && !matches!(*it, "/" | "/tmp")).map(str::to_owned)
}
