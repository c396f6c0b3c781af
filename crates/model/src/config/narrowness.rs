//! Whether an allow rule carves an exception out of a deny rule.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::{ListRule, Patterns};
use crate::commands::Command;

/// How one rule's key compares with another's. The widest of all keys decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    Same,
    Narrower,
    /// It names something that the other does not.
    Wider,
}

fn network_of(text: &str) -> Option<IpNet> {
    let address =
        text.parse::<IpAddr>().ok().or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip()));
    address.map(IpNet::from).or_else(|| text.parse().ok())
}

fn names_everything(patterns: &Patterns) -> bool {
    let is_all = |text: &String| {
        text.trim_matches(['*', ':']).is_empty()
            || network_of(text).is_some_and(|network| network.prefix_len() == 0)
    };
    patterns.is_empty() || patterns.texts().iter().any(is_all)
}

fn compare(own: &Patterns, other: &Patterns) -> Extent {
    let is_within = |text: &String| {
        let mut networks = other.texts().iter().filter_map(|text| network_of(text));
        other.matches(text)
            || network_of(text).is_some_and(|own| networks.any(|network| network.contains(&own)))
    };
    match (names_everything(own), names_everything(other)) {
        (true, true) => Extent::Same,
        (false, true) => Extent::Narrower,
        (true, false) => Extent::Wider,
        _ if other.texts().iter().all(|text| own.texts().contains(text)) => Extent::Same,
        _ if own.texts().iter().all(is_within) => Extent::Narrower,
        _ => Extent::Wider,
    }
}

impl ListRule {
    /// Whether it names only a part of what the other names, for an action that both match.
    pub fn is_narrower_than(&self, other: &Self) -> bool {
        // A command names its program.
        let is_by_command =
            !self.command.is_empty() && self.program.is_empty() && !other.program.is_empty();
        let extents = [
            if is_by_command { Extent::Narrower } else { compare(&self.program, &other.program) },
            compare(&self.resource, &other.resource),
            compare(&self.host_name, &other.host_name),
            compare(&self.secret, &other.secret),
            self.compare_commands(other),
        ];
        let is_for_fewer = [(&self.agent, &other.agent), (&self.user, &other.user)]
            .into_iter()
            .any(|(own, other)| compare(own, other) == Extent::Narrower);
        extents.into_iter().chain(is_for_fewer.then_some(Extent::Narrower)).max()
            == Some(Extent::Narrower)
    }

    /// A pattern is narrower where the other matches it, read as a command.
    fn compare_commands(&self, other: &Self) -> Extent {
        let texts =
            |rule: &Self| rule.command.iter().cloned().map(String::from).collect::<Vec<_>>();
        let is_within = |text: &String| {
            let mut words = text
                .split_whitespace()
                .map(|word| word.split('|').next().unwrap_or(word).to_owned());
            words.next().is_some_and(|program| {
                Command::new(&program, &words.collect::<Vec<_>>()).is_any_of(&other.command)
            })
        };
        match (texts(self), texts(other)) {
            (own, other) if own == other => Extent::Same,
            (own, _) if own.is_empty() => Extent::Wider,
            (own, other) if other.is_empty() || own.iter().all(is_within) => Extent::Narrower,
            _ => Extent::Wider,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rule_that_names_a_part_is_narrower() {
        for (allow, deny, is_narrower) in [
            ("host_name = 'a.example'", "capability = 'send'", true),
            ("host_name = 'a.example'", "resource = '0.0.0.0/0'", true),
            ("host_name = 'a.example'", "host_name = '*.example'", true),
            ("resource = '10.1.2.3:443'", "resource = '10.0.0.0/8'", true),
            ("program = 'ssh'\nresource = '10.0.0.0/8'", "resource = '10.0.0.0/8'", true),
            ("agent = 'codex'\nprogram = 'curl'", "program = 'curl'", true),
            ("command = 'kubectl delete pod'", "command = 'kubectl delete'", true),
            ("command = 'kubectl get'", "program = 'kubectl'", true),
            ("program = 'curl'", "resource = '10.0.0.0/8'", false),
            ("program = 'curl'", "program = 'curl'", false),
            ("resource = '~/**'", "resource = '~/.ssh/id'", false),
            ("command = 'kubectl'", "command = 'kubectl delete'", false),
        ] {
            let [own, other] = [allow, deny].map(|text| toml::from_str::<ListRule>(text).unwrap());
            assert_eq!(own.is_narrower_than(&other), is_narrower, "{allow} / {deny}");
        }
    }
}
