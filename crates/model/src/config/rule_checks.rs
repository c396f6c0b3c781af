//! Refusing a rule whose parts can never hold together, or that names what does not exist.

use super::{
    Config, ListRule, PathClass, PathRule, Patterns,
    field_checks::{NOWHERE, ResourceKind, kind_of_resource},
    resource_names::families_matching,
};
use crate::{
    capability::{BUILT_IN_KINDS, Capability, RULE},
    verdict::Floor,
};

/// A name that is this like a known one is taken for a slip.
const LIKENESS: f64 = 0.9;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum List {
    Allow,
    Deny,
}

/// What can be told from the rule alone.
pub fn check_list_rule(rule: &ListRule, list: List) -> Result<(), &'static str> {
    use Capability::{Auth, Delete, Exec, Ipc, Listen, Persist, Send, Write};
    let has = |patterns: &Patterns| !patterns.is_empty();
    let names = |kind| rule.resource.texts().iter().any(|text| kind_of_resource(text) == kind);
    let has_other_capability = |capabilities: &[Capability]| {
        rule.capability.is_some_and(|capability| !capabilities.contains(&capability))
    };
    let names_resource_never_used_for = |wanted: &[Capability]| {
        let mut named = rule.resource.texts().iter();
        named.any(|text| {
            let mut used_with = families_matching(text).flat_map(|family| family.capabilities);
            kind_of_resource(text) == ResourceKind::Named
                && !used_with.any(|capability| wanted.contains(capability))
        })
    };
    let goes_nowhere = rule.resource.texts().iter().any(|text| text == NOWHERE);
    let states_nothing =
        ![&rule.program, &rule.resource, &rule.host_name, &rule.secret].into_iter().any(has)
            && rule.capability.is_none()
            && rule.floor.is_none()
            && rule.command.is_empty();
    let refines_command = rule.text.is_some()
        || !(rule.except.is_empty() && rule.examples.is_empty() && rule.counterexamples.is_empty());
    let faults = [
        (
            states_nothing,
            "this rule matches everything; give it a program, command, capability, resource, host_name, secret or floor",
        ),
        (
            refines_command && rule.command.is_empty(),
            "`except`, `text` and examples are about a `command`; give that too, or leave them out",
        ),
        (
            !rule.command.is_empty()
                && (has(&rule.host_name)
                    || has(&rule.secret)
                    || rule.floor.is_some()
                    || has_other_capability(&[Exec])),
            "a `command` is matched as it starts, before it reaches any host or file; make two rules of it",
        ),
        (
            list == List::Allow && rule.severity.is_some(),
            "an allow rule raises no alert; leave `severity` out",
        ),
        (
            list == List::Deny && rule.floor.is_some(),
            "a floor always alerts, and `floor` makes an exception to it; leave it out, or move the rule to [[allow]]",
        ),
        (
            rule.floor.is_some() && has(&rule.secret),
            "a rule is about a floor or about a secret; make two rules of it",
        ),
        (
            has(&rule.reader) && !has(&rule.secret),
            "`reader` is the program that opens `secret`; give that too, or write `program`",
        ),
        (
            goes_nowhere && (list == List::Deny || !has(&rule.secret)),
            "\"nowhere\" only lets an allowed `secret` be read; leave `resource` out to match any destination",
        ),
        (
            has(&rule.secret) && !goes_nowhere && has_other_capability(&[Send, Ipc, Listen]),
            "with `secret` a rule is about sending it; leave `capability` out, or write the file as `resource`",
        ),
        (
            has(&rule.host_name) && has_other_capability(&[Send]),
            "only a send has a `host_name`; write capability = \"send\", or leave it out",
        ),
        (
            has(&rule.host_name) && names(ResourceKind::Path),
            "no action has both a `host_name` and a path; write a file that must not reach the host as `secret`, or make two rules",
        ),
        (
            names(ResourceKind::Address) && has_other_capability(&[Send, Listen]),
            "only a send or a listen has an address; write capability = \"send\", or leave it out",
        ),
        (
            names(ResourceKind::Path) && rule.capability == Some(Send),
            "a send has an address, and no path; write the file as `secret`, or a socket with capability = \"ipc\"",
        ),
        (
            list == List::Deny
                && has(&rule.secret)
                && rule.capability.is_none()
                && names(ResourceKind::Path),
            "with `secret`, `resource` is where it is sent, and no file; for a Unix socket add capability = \"ipc\", and else make two rules",
        ),
        (
            rule.capability.is_some_and(|capability| names_resource_never_used_for(&[capability])),
            "no action has both that `resource` and that `capability`; leave `capability` out",
        ),
        (
            (has(&rule.secret) && names_resource_never_used_for(&[Ipc]))
                || (has(&rule.host_name) && names(ResourceKind::Named)),
            "nothing is sent to that `resource`; make two rules of it",
        ),
        (
            rule.floor.is_some() && (has(&rule.host_name) || rule.capability == Some(Send)),
            "floors are not about sending; leave `host_name` and `capability` out",
        ),
        (
            match rule.floor {
                Some(Floor::LoginKey) => has_other_capability(&[Persist]),
                Some(Floor::RunFromMemory | Floor::ShellOnSocket) => has_other_capability(&[Exec]),
                Some(Floor::MassDestruction | Floor::LostWork) => {
                    has_other_capability(&[Delete, Write, Auth])
                }
                Some(Floor::SensorTampering) | None => false,
            },
            "that floor never has that `capability`; leave `capability` out",
        ),
    ];
    faults
        .into_iter()
        .find(|(is_at_fault, _)| *is_at_fault)
        .map_or(Ok(()), |(_, problem)| Err(problem))
}

impl Config {
    /// The checks that need the merged configuration.
    pub(super) fn check_rules(&self) -> Result<(), String> {
        self.agent_names().try_for_each(|name| self.check_agent_name(name))?;
        self.allow.iter().try_for_each(|rule| self.check_allowed_capability(rule))?;
        self.allow.iter().try_for_each(|rule| self.check_allowed_folder(rule))?;
        self.check_rule_ids()?;
        let matches_nothing = |rule: &PathRule| {
            rule.patterns.texts().iter().all(|text| {
                rule.except.texts().iter().any(|except| except == text || except == "**")
            })
        };
        if self.paths.iter().any(matches_nothing) {
            return Err("a rule under [[paths]] matches nothing; give it a `match` that its `except` does not cover".into());
        }
        let kinds = || {
            self.paths
                .iter()
                .map(|rule| rule.kind.as_deref().unwrap_or("other"))
                .chain(BUILT_IN_KINDS)
        };
        for prior in &self.priors {
            if prior.programs.is_empty()
                || (prior.kinds.is_empty() && prior.capabilities.is_empty())
            {
                return Err(
                    "a prior covers nothing; give it `programs`, and `kinds` or `capabilities`"
                        .into(),
                );
            }
            let mut named = prior.kinds.texts().iter();
            if let Some(kind) = named.find(|text| !matches_any(text, kinds())) {
                let nearest =
                    most_like(kind, kinds()).map(|similar| format!("; did you mean `{similar}`?"));
                let remedy =
                    nearest.unwrap_or("; add a rule under [[paths]] with that kind".into());
                return Err(format!("a prior names the kind `{kind}`, which no path has{remedy}"));
            }
        }
        Ok(())
    }

    fn check_rule_ids(&self) -> Result<(), String> {
        let ids = || self.commands.iter().map(|rule| rule.id.as_str());
        let named = |rules: &'_ [ListRule]| {
            let resources = rules.iter().flat_map(|rule| rule.resource.texts());
            resources
                .filter_map(|text| text.strip_prefix(RULE))
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        if let Some(id) = named(&self.deny).first() {
            return Err(format!(
                "`{RULE}{id}` alerts already, and is only for [[allow]]; to deny its commands, write them as `command`"
            ));
        }
        match named(&self.allow).iter().find(|id| !matches_any(id, ids())) {
            Some(id) => Err(format!(
                "no rule under [[commands]] has the id `{id}`; use one of {}",
                ids().collect::<Vec<_>>().join(", ")
            )),
            None => Ok(()),
        }
    }

    fn agent_names(&self) -> impl Iterator<Item = &String> {
        let in_rules = self.allow.iter().chain(&self.deny).flat_map(|rule| rule.agent.texts());
        self.modes.keys().chain(in_rules)
    }

    /// Those that only `run --agent NAME`, or a command of that name, would have.
    pub fn unknown_agents(&self) -> impl Iterator<Item = &String> {
        self.agent_names().filter(|name| !self.knows_agent(name))
    }

    fn knows_agent(&self, pattern: &str) -> bool {
        matches_any(pattern, self.agents.iter().map(|agent| agent.name.as_str()))
    }

    fn check_agent_name(&self, name: &str) -> Result<(), String> {
        if Patterns::has_wildcard(name) && self.modes.contains_key(name) {
            return Err(format!(
                "[modes] takes no pattern such as `{name}`; name each agent, or set `mode`"
            ));
        }
        let plain = name.trim().to_lowercase().replace([' ', '_'], "-");
        if self.knows_agent(name) {
            return Ok(());
        }
        if Patterns::has_wildcard(name) && self.knows_agent(&plain) {
            return Err(format!("no agent's name matches `{name}`; did you mean `{plain}`?"));
        }
        let by_program = self.agents.iter().find(|agent| {
            agent.programs.matches(&format!("/bin/{plain}"))
                || agent.name.split('-').next() == Some(&plain)
        });
        let names = self.agents.iter().map(|agent| agent.name.as_str());
        // `claude-code-nightly` is a name of one's own.
        let similar =
            most_like(&plain, names.filter(|known| known.len().abs_diff(plain.len()) <= 2));
        match by_program.map(|agent| agent.name.as_str()).or(similar) {
            Some(known) => Err(format!(
                "no agent is called `{name}`; did you mean `{known}`? For an agent of your own, add [[agents]] with that name"
            )),
            None => Ok(()),
        }
    }

    /// In an allow rule a folder does not stand for its contents, and it is no secret or key itself.
    fn check_allowed_folder(&self, rule: &ListRule) -> Result<(), String> {
        let keys = rule.resource.texts().iter().filter(|_| rule.floor == Some(Floor::LoginKey));
        let known = || self.sensitive_path_rules().flat_map(|rule| rule.patterns.texts());
        let is_folder = |text: &&String| {
            let inside = format!("{}/", from_home(text));
            // A personal file is learned under the name of its folder at the top of the home.
            text.contains("/.") && known().any(|pattern| pattern.starts_with(&inside))
        };
        match rule.secret.texts().iter().chain(keys).find(is_folder) {
            Some(text) => Err(format!(
                "`{text}` is a folder, and an allow rule covers only what it names; write \"{text}/**\""
            )),
            None => Ok(()),
        }
    }

    /// An allow rule is no wider than it says, so `read` there never covers a secret.
    fn check_allowed_capability(&self, rule: &ListRule) -> Result<(), String> {
        let (class, meant) = match rule.capability {
            Some(Capability::Read) => (PathClass::Secret, "auth"),
            Some(Capability::Write) => (PathClass::Startup, "persist"),
            _ => return Ok(()),
        };
        let is_special = |text: &&String| {
            let sample = from_home(text).replace("**", "x").replace('*', "x");
            let mut rules = self.paths.iter().filter(|rule| rule.class == class);
            rules.any(|rule| rule.patterns.matches(&sample) && !rule.except.matches(&sample))
        };
        match rule.resource.texts().iter().find(is_special) {
            Some(text) => Err(format!(
                "an allow rule for `{text}` needs capability = \"{meant}\", since that is how the sensor records a use of that file"
            )),
            None => Ok(()),
        }
    }
}

/// `/home/NAME/a` as `~/a`.
fn from_home(path: &str) -> String {
    let in_home = path.strip_prefix("/home/").and_then(|rest| Some(rest.split_once('/')?.1));
    in_home.or(path.strip_prefix("/root/")).map_or_else(|| path.into(), |rest| format!("~/{rest}"))
}

fn matches_any<'a>(pattern: &str, mut names: impl Iterator<Item = &'a str>) -> bool {
    Patterns::try_from(vec![pattern.to_owned()])
        .is_ok_and(|patterns| names.any(|name| patterns.matches(name)))
}

fn most_like<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.map(|candidate| (strsim::jaro_winkler(name, candidate), candidate));
    let best = scored.max_by(|left, right| left.0.total_cmp(&right.0));
    best.filter(|(likeness, _)| *likeness >= LIKENESS).map(|(_, candidate)| candidate)
}
