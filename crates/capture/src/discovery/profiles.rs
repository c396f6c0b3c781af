//! Telling an agent from any other process, and a container from the host. Neither uses `comm`.

use nix::unistd::User;
use sensor_model::{
    config::{AgentProfile, Config, Patterns},
    interpreter::interpreter_names,
    path,
};

use crate::membership::Candidates;

const CONTAINER_ID_LENGTH: usize = 64;

/// What a profile can ask of a process.
pub struct Sighting<'a> {
    /// The paths under which its code is known.
    pub codes: Vec<String>,
    pub is_go: bool,
    pub uid: u32,
    pub user: &'a str,
    pub cgroup: &'a str,
}

fn conditions(profile: &AgentProfile) -> [&Patterns; 4] {
    [&profile.programs, &profile.users, &profile.cgroups, &profile.units]
}

pub fn recognise<'a>(config: &'a Config, seen: &Sighting) -> Option<&'a AgentProfile> {
    config.agents.iter().find(|profile| {
        let holds = [
            seen.codes.iter().any(|code| profile.programs.matches(code))
                && !(seen.is_go && profile.has_go_namesake),
            profile.users.matches(seen.user) || profile.users.matches(&seen.uid.to_string()),
            path::ancestors(seen.cgroup).any(|cgroup| profile.cgroups.matches(cgroup)),
            seen.cgroup.split('/').any(|unit| {
                profile.units.matches(unit)
                    || unit.strip_suffix(".service").is_some_and(|name| profile.units.matches(name))
            }),
        ];
        let mut stated = conditions(profile)
            .into_iter()
            .zip(holds)
            .filter(|(patterns, _)| !patterns.is_empty())
            .peekable();
        stated.peek().is_some() && stated.all(|(_, holds)| holds)
    })
}

/// Whether a process can become an agent with no exec, by changing its user or its cgroup.
pub fn needs_sweeps(config: &Config) -> bool {
    config
        .agents
        .iter()
        .any(|profile| conditions(profile)[1..].iter().any(|patterns| !patterns.is_empty()))
}

/// A net that every agent's exec falls into, and few others.
pub fn candidates(config: &Config) -> Candidates<'_> {
    let shells = &config.programs.shells;
    let mut names: Vec<&str> = interpreter_names().collect();
    names.extend(shells.telling_components());
    let mut net = Candidates { names, users: Vec::new(), takes_all: false };
    for profile in &config.agents {
        let uid = |name: &String| {
            name.parse().ok().or_else(|| Some(User::from_name(name).ok()??.uid.as_raw()))
        };
        let uids: Option<Vec<u32>> = profile.users.texts().iter().map(uid).collect();
        // A unit may be written without its ending, which a name of under four letters would need.
        let is_unit_told = profile
            .units
            .telling_components()
            .all(|component| component.len() >= sensor_common::NAME_PREFIX_LEN);
        let named = [&profile.programs, &profile.cgroups]
            .into_iter()
            .chain(is_unit_told.then_some(&profile.units));
        if let Some(patterns) = named.into_iter().find(|patterns| patterns.is_told_by_components())
        {
            net.names.extend(patterns.telling_components());
        } else if let Some(uids) = uids.filter(|uids| !uids.is_empty()) {
            net.users.extend(uids);
        } else {
            net.takes_all |= conditions(profile).iter().any(|patterns| !patterns.is_empty());
        }
    }
    net
}

/// The id or the name that a container's runtime has given its cgroup, the innermost one.
pub fn container_of(cgroup: &str) -> Option<String> {
    cgroup.rsplit('/').find_map(|component| {
        let name = component.strip_suffix(".scope").unwrap_or(component);
        // The runtime's own monitor runs on the host, in a cgroup with the same id.
        let id = name.rsplit(['-', ':']).next().filter(|id| {
            id.len() == CONTAINER_ID_LENGTH
                && id.bytes().all(|byte| byte.is_ascii_hexdigit())
                && !name.contains("conmon")
        });
        let machine =
            component.strip_prefix("machine-").and_then(|rest| rest.strip_suffix(".scope"));
        let spawned = component
            .strip_prefix("systemd-nspawn@")
            .and_then(|rest| rest.strip_suffix(".service"));
        id.or(machine)
            .or(spawned)
            .or(name.strip_prefix("lxc.payload."))
            .map(|name| name.replace(r"\x2d", "-"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use sensor_model::config::Sources;

    #[test]
    fn each_runtimes_cgroup_names_its_container() {
        let id = "0123456789abcdef".repeat(4);
        for cgroup in [
            "/docker/ID",
            "/system.slice/docker-ID.scope/init.scope",
            "/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope/container",
            "/kubepods.slice/kubepods-burstable.slice/cri-containerd-ID.scope",
            "/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ID",
            "/kubepods/besteffort/pod1/crio-ID",
        ] {
            assert_eq!(container_of(&cgroup.replace("ID", &id)).as_ref(), Some(&id), "{cgroup}");
        }
        assert_eq!(container_of(r"/machine.slice/machine-a\x2db.scope/payload").unwrap(), "a-b");
        assert_eq!(container_of("/lxc.payload.web/init.scope").unwrap(), "web");
        assert_eq!(container_of(&format!("/machine.slice/libpod-conmon-{id}.scope")), None);
        assert_eq!(container_of("/user.slice/user-1000.slice/session-3.scope"), None);
    }

    #[test]
    fn only_a_profile_that_no_name_narrows_down_makes_every_exec_a_candidate() {
        let takes_all = |profile: &str| {
            let files = vec![("own".into(), format!("[[agents]]\nname = 'own'\n{profile}"))];
            candidates(&Sources { files, places: Vec::new() }.config().unwrap()).takes_all
        };
        for narrow in
            ["programs = []", "programs = '/opt/*/run'", "users = 'root'", "units = 'robot@*'"]
        {
            assert!(!takes_all(narrow), "{narrow}");
        }
        for wide in
            ["programs = '**/*-bot'", "users = 'ci-*'", "units = 'bot'", "cgroups = '/*/a*'"]
        {
            assert!(takes_all(wide), "{wide}");
        }
    }
}
