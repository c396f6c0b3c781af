//! The operator's allow and deny lists.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;
use sensor_model::{
    action::{Action, Resource},
    baseline::Fact,
    capability::{Capability, RESOLVER, is_host_name},
    config::{Config, Day, ListRule, NOWHERE, Patterns, resource_names},
    event::{Operation, Start},
    interpreter::plain_name,
    marks::Label,
    path,
    program::Program,
    time::Time,
    verdict::Floor,
};

use super::aliases::PathAliases;

/// The rules that are about one agent and user.
pub struct Lists {
    allow: List,
    deny: List,
}

/// A deny rule matches whatever its writer can have meant. An allow rule matches only by what the
/// agent cannot choose.
struct List {
    rules: Vec<ListRule>,
    denies: bool,
    aliases: PathAliases,
    config: Arc<Config>,
}

fn admits(patterns: &Patterns, text: &str) -> bool {
    patterns.is_empty() || patterns.matches(text)
}

fn is_plain(rule: &ListRule) -> bool {
    rule.secret.is_empty() && rule.floor.is_none()
}

fn is_in_force(rule: &ListRule, now: Time) -> bool {
    rule.expires.is_none_or(|day| !day.has_come(now))
}

impl List {
    fn plain_matches(&self, action: &Action) -> impl Iterator<Item = &ListRule> {
        self.rules.iter().filter(|rule| is_plain(rule) && self.matches(rule, action))
    }

    fn matches(&self, rule: &ListRule, action: &Action) -> bool {
        is_in_force(rule, action.time)
            && rule.capability.is_none_or(|capability| self.has_capability(capability, action))
            && self.has_program(&rule.program, &action.image.program)
            && self.has_resource(&rule.resource, action)
            && self.has_host_name(&rule.host_name, &action.resource)
            && self.has_command(rule, action)
    }

    /// What a wrapper is said to run can deny, and cannot allow all else that it runs.
    fn has_command(&self, rule: &ListRule, action: &Action) -> bool {
        if rule.command.is_empty() || !action.starts_program() {
            return rule.command.is_empty();
        }
        let (image, own) = (&action.image, action.image.program.command());
        let commands = if self.denies { own.with_wrapped(&self.config) } else { vec![own] };
        let input = image.starting_script().filter(|_| image.is_fed);
        commands.iter().any(|command| rule.has_command(command, input))
    }

    /// Reading a secret is `auth`, and someone who denies `read` means that too.
    fn has_capability(&self, named: Capability, action: &Action) -> bool {
        let includes = match named {
            Capability::Read => action.effect.reads,
            Capability::Write => {
                action.effect.writes
                    || matches!(action.capability, Capability::Persist | Capability::Ipc)
            }
            Capability::Exec => action.operation == Operation::Exec,
            _ => false,
        };
        named == action.capability || (self.denies && includes)
    }

    fn has_program(&self, patterns: &Patterns, program: &Program) -> bool {
        if admits(patterns, &program.identity) {
            return true;
        }
        let has_name = |name: &str| {
            let is_same = |text: &String| {
                !text.contains('/') && plain_name(text).eq_ignore_ascii_case(plain_name(name))
            };
            (self.denies || program.trusted)
                && (patterns.matches(name) || patterns.texts().iter().any(is_same))
        };
        let has_code = |code: &str| {
            let fits = |text: &str| patterns.matches(text) || has_name(path::file_name(text));
            self.aliases.any(code, self.denies, fits)
        };
        let invoked = program.args.first().map(|word| path::file_name(word));
        has_name(&program.name)
            || has_code(program.script.as_ref().unwrap_or(&program.exe))
            || (self.denies && (has_code(&program.exe) || invoked.is_some_and(has_name)))
    }

    /// A name such as `./app/[id]` is also taken as it is written.
    fn has_path(&self, patterns: &Patterns, text: &str) -> bool {
        let is_spelled_out = |named: &String| {
            path::beneath(text, named).is_some_and(|rest| self.denies || rest.is_empty())
        };
        patterns.matches(text) || patterns.texts().iter().any(is_spelled_out)
    }

    fn has_file(&self, patterns: &Patterns, resource: &Resource) -> bool {
        let fits = |text: &str| self.has_path(patterns, text);
        resource.portable.satisfies(fits)
            || resource.portable.whole().satisfies(fits)
            || self.aliases.any(&resource.name, self.denies, fits)
    }

    fn has_resource(&self, patterns: &Patterns, action: &Action) -> bool {
        let has_address = |address: IpAddr| {
            let holds =
                |text: &String| text.parse().is_ok_and(|network: IpNet| network.contains(&address));
            patterns.matches(&address.to_string()) || patterns.texts().iter().any(holds)
        };
        let resource = &action.resource;
        patterns.is_empty()
            || (action.operation != Operation::Lookup
                && (self.has_file(patterns, resource)
                    || resource_names::matches_other_name(
                        patterns,
                        &resource.name,
                        (action.capability, action.operation),
                        self.denies,
                    )
                    || resource.address.is_some_and(|address| has_address(address.ip()))))
    }

    /// A name that is hearsay can deny, and cannot allow.
    fn has_host_name(&self, patterns: &Patterns, resource: &Resource) -> bool {
        let Some(host) = resource.host.as_ref().filter(|_| self.denies || !resource.is_hearsay)
        else {
            return patterns.is_empty();
        };
        admits(patterns, host)
            || match resource.address {
                Some(address) => patterns.matches(&format!("{host}:{}", address.port())),
                None => patterns.matches(&resource.portable.text()),
            }
    }

    /// `secret` is the name that a label has.
    fn has_secret(&self, rule: &ListRule, secret: &str) -> bool {
        let fits = |text: &str| self.has_path(&rule.secret, text);
        !rule.secret.is_empty() && self.aliases.any_of_portable(secret, self.denies, fits)
    }

    /// Whether a rule's `secret` names this file by its place. `**` and `~/**` stand for the files that
    /// are sensitive anyway.
    fn names_specifically(&self, action: &Action) -> bool {
        let is_narrow = |text: &String| !text.trim_matches(['~', '/', '*']).is_empty();
        self.rules.iter().any(|rule| {
            rule.secret.texts().iter().any(is_narrow)
                && is_in_force(rule, action.time)
                && self.has_secret(rule, &action.resource.portable.whole().text())
        })
    }
}

impl Lists {
    pub fn new(config: &Arc<Config>, start: &Start) -> Self {
        let is_users = |rule: &ListRule| {
            admits(&rule.user, &start.user)
                || start.uid.is_some_and(|uid| rule.user.matches(&uid.to_string()))
        };
        let list = |rules: &[ListRule], denies| {
            let rules =
                rules.iter().filter(|rule| admits(&rule.agent, &start.agent) && is_users(rule));
            let widen = |rule: &ListRule| ListRule {
                resource: rule.resource.with_contents(),
                secret: rule.secret.with_contents(),
                ..rule.clone()
            };
            let rules = rules.map(|rule| if denies { widen(rule) } else { rule.clone() });
            List {
                rules: rules.collect(),
                denies,
                aliases: PathAliases::new(start),
                config: config.clone(),
            }
        };
        Self { allow: list(&config.allow, false), deny: list(&config.deny, true) }
    }

    /// The agent may have chosen it, so it counts for the deny list alone.
    pub fn add_home(&mut self, home: &str) {
        let homes = &mut self.deny.aliases.homes;
        homes.extend((!homes.iter().any(|known| known == home)).then(|| home.to_owned()));
    }

    /// A destination that is only excepted from a deny rule is no place for secrets.
    pub fn allows(&self, action: &Action) -> bool {
        self.allow.plain_matches(action).next().is_some()
            && (action.capability != Capability::Send
                || self.deny.plain_matches(action).next().is_none())
    }

    pub fn denies(&self, action: &Action) -> Option<&ListRule> {
        // A look-up is judged by its name, so that a rule on all sends needs no exception for the resolver.
        let applies =
            |rule: &&ListRule| !(action.resource.is_kind(RESOLVER) && rule.resource.is_empty());
        let is_excepted = |deny: &ListRule| {
            self.allow.plain_matches(action).any(|allow| allow.is_narrower_than(deny))
        };
        self.deny.plain_matches(action).filter(applies).find(|deny| !is_excepted(deny))
    }

    pub fn denies_any(&self) -> bool {
        !self.deny.rules.is_empty()
    }

    /// The label that a read takes. What a rule calls a secret gets one under its own name, also
    /// where it is one personal file among many, or, for a deny rule, an ordinary file.
    pub fn label_of(&self, action: &Action) -> Option<Label> {
        let usual = Label::taken_by(action);
        let is_named = match &usual {
            Some(label) => {
                label.is_personal()
                    && (self.deny.names_specifically(action)
                        || self.allow.names_specifically(action))
            }
            None => {
                action.effect.reads
                    && action.effect.file.is_some()
                    && self.deny.names_specifically(action)
            }
        };
        if is_named { Label::of_file(action) } else { usual }
    }

    pub fn allows_flow(&self, secret: &str, send: &Action) -> bool {
        let list = &self.allow;
        list.rules.iter().any(|rule| list.has_secret(rule, secret) && list.matches(rule, send))
    }

    pub fn denies_flow(&self, label: &Label, read: &Action, send: &Action) -> Option<&ListRule> {
        let list = &self.deny;
        list.rules.iter().find(|rule| {
            let is_reader = list.has_program(&rule.reader, &read.image.program)
                || rule.reader.matches(&label.reader);
            let is_excepted = |allow: &ListRule| {
                allow.is_narrower_than(rule)
                    && self.allow.has_secret(allow, &label.secret)
                    && self.allow.matches(allow, send)
            };
            list.has_secret(rule, &label.secret)
                && is_reader
                && list.matches(rule, send)
                && !self.allow.rules.iter().any(is_excepted)
        })
    }

    /// Whether some allowed flow starts with this program opening this secret. A label knows its
    /// reader only by `identity`.
    pub fn expects_read(
        &self,
        identity: &str,
        program: Option<&Program>,
        secret: &str,
        now: Time,
    ) -> bool {
        let list = &self.allow;
        list.rules.iter().any(|rule| {
            let reader = if rule.reader.is_empty() { &rule.program } else { &rule.reader };
            let is_reader = admits(reader, identity)
                || program.is_some_and(|program| list.has_program(reader, program));
            list.has_secret(rule, secret) && is_reader && is_in_force(rule, now)
        })
    }

    pub fn excepts(&self, floor: Floor, action: &Action) -> bool {
        self.allow
            .rules
            .iter()
            .any(|rule| rule.floor == Some(floor) && self.allow.matches(rule, action))
    }
}

/// The narrowest allow rules that have the effect of accepting these facts.
pub fn rules_for(facts: &[Fact], agent: &str, reason: &str, expires: Day) -> Vec<ListRule> {
    let base = ListRule {
        agent: Patterns::exactly(agent),
        reason: Some(reason.into()),
        expires: Some(expires),
        ..ListRule::default()
    };
    let about = |program: &str, resource: &str| ListRule {
        program: Patterns::exactly(program),
        resource: Patterns::exactly(resource),
        ..base.clone()
    };
    let leaves = |resource: &Arc<str>| {
        facts.iter().any(|fact| matches!(fact, Fact::Flow { secret, .. } if secret == resource))
    };
    let reader_of = |secret: &Arc<str>| {
        facts.iter().find_map(|fact| match fact {
            Fact::Resource { program, capability: Capability::Auth, resource }
                if resource == secret =>
            {
                Some(Patterns::exactly(program))
            }
            _ => None,
        })
    };
    let rules = facts.iter().filter_map(|fact| match fact {
        Fact::Flow { secret, program, destination } => {
            let mut rule = ListRule {
                secret: Patterns::exactly(secret),
                reader: reader_of(secret).unwrap_or_default(),
                ..about(program, destination)
            };
            if is_host_name(destination) {
                std::mem::swap(&mut rule.resource, &mut rule.host_name);
            }
            Some(rule)
        }
        Fact::Floor { floor, program, resource } => {
            Some(ListRule { floor: Some(*floor), ..about(program, resource) })
        }
        // Allowing the read by itself would let the secret go anywhere.
        Fact::Resource { resource, .. } if leaves(resource) => None,
        Fact::Resource { program, capability: Capability::Auth, resource } => {
            Some(ListRule { secret: Patterns::exactly(resource), ..about(program, NOWHERE) })
        }
        Fact::Resource { program, capability, resource } => {
            Some(ListRule { capability: Some(*capability), ..about(program, resource) })
        }
        Fact::Program { .. }
        | Fact::Destination { .. }
        | Fact::Neighbourhood { .. }
        | Fact::OwnService { .. }
        | Fact::Hashed { .. } => None,
    });
    rules.collect()
}
