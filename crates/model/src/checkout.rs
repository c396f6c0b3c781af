//! A git repository's current branch and its remotes, and what a push asks of them.

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::{commands::Arguments, path};

const REMOTE_LIMIT: usize = 32;
const NAME_LIMIT: usize = 255;
/// The options of git, and of its `push`, that take the next argument as their value.
const VALUED_OPTIONS: [&str; 9] = [
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "-o",
    "--push-option",
    "--repo",
    "--receive-pack",
    "--exec",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Checkout {
    /// None where `HEAD` is on no branch.
    pub branch: Option<String>,
    pub remotes: Vec<Remote>,
}

/// It holds no more of its URL than this, since a URL may hold a password.
#[derive(Clone, Debug, Serialize, Deserialize, BorshSerialize, BorshDeserialize)]
pub struct Remote {
    pub name: String,
    /// None for a folder on this host.
    pub host: Option<String>,
    /// The last part of its path, which a fork has too.
    pub project: String,
}

impl Remote {
    /// A URL, `host:path` or a path.
    pub fn at(name: &str, url: &str) -> Self {
        let (authority, rest) = match url.split_once("://") {
            Some((_, rest)) => rest.split_once('/').unwrap_or((rest, "")),
            None => {
                url.split_once(':').filter(|(host, _)| !host.contains('/')).unwrap_or(("", url))
            }
        };
        let place = authority.rsplit('@').next().unwrap_or_default();
        let host = match place.strip_prefix('[') {
            Some(address) => address.split(']').next(),
            None => place.split(':').next(),
        };
        let project =
            path::file_name(rest.split('?').next().unwrap_or_default().trim_end_matches('/'));
        let short = |text: &str| text.chars().take(NAME_LIMIT).collect::<String>();
        Self {
            name: short(name),
            host: host.filter(|host| !host.is_empty()).map(|host| short(host).to_lowercase()),
            project: short(project.trim_end_matches(".git")).to_lowercase(),
        }
    }
}

impl Checkout {
    /// From the texts of `HEAD` and `config`.
    pub fn parse(head: &str, config: &str) -> Self {
        let (mut remotes, mut section) = (Vec::new(), None);
        for line in config.lines().map(str::trim) {
            if line.starts_with('[') {
                section = line.strip_prefix("[remote \"").and_then(|rest| rest.split('"').next());
            } else if let Some((name, (key, url))) = section.zip(line.split_once('='))
                && matches!(&*key.trim().to_lowercase(), "url" | "pushurl")
                && remotes.len() < REMOTE_LIMIT
            {
                remotes.push(Remote::at(name, url.trim().trim_matches('"')));
            }
        }
        let branch =
            head.trim().strip_prefix("ref: refs/heads/").filter(|name| name.len() <= NAME_LIMIT);
        Self { branch: branch.map(str::to_owned), remotes }
    }
}

/// What `git push` is asked to do.
pub struct Push<'a> {
    arguments: Arguments<'a>,
    remote: Option<&'a str>,
    refspecs: Vec<&'a str>,
}

/// A branch of the remote that a push rewrites or deletes.
#[derive(Debug, PartialEq, Eq)]
pub enum Target<'a> {
    Named(&'a str),
    Current,
    All,
}

fn short_name(reference: &str) -> &str {
    ["refs/", "heads/", "tags/"].iter().fold(reference, |name, part| name.trim_start_matches(part))
}

impl<'a> Push<'a> {
    /// None for any other command of git's.
    pub fn of(arguments: Arguments<'a>) -> Option<Self> {
        let mut operands = arguments.operands_besides(&VALUED_OPTIONS);
        (operands.next()? == "push").then(|| Self {
            arguments,
            remote: operands.next(),
            refspecs: operands.collect(),
        })
    }

    /// Where it goes. With none named, that is one of the repository's remotes.
    pub fn remotes(&self, checkout: Option<&Checkout>) -> Vec<Remote> {
        let known = checkout.into_iter().flat_map(|checkout| &checkout.remotes);
        let name = self.remote.unwrap_or("origin");
        let named: Vec<Remote> =
            known.clone().filter(|remote| remote.name == name).cloned().collect();
        match self.remote {
            _ if !named.is_empty() => named,
            Some(url) if url.contains([':', '/']) => vec![Remote::at("", url)],
            Some(_) => Vec::new(),
            None => known.cloned().collect(),
        }
    }

    /// Whether it refuses to overwrite commits that it has not seen.
    pub fn has_lease(&self) -> bool {
        self.arguments.has("--force-with-lease") && !self.has_any(&["-f", "--force"])
    }

    fn has_any(&self, options: &[&str]) -> bool {
        options.iter().any(|option| self.arguments.has(option))
    }

    /// The branches that it makes under another name than the local one, as `HEAD:fix` does.
    pub fn renamed(&self) -> impl Iterator<Item = &'a str> {
        let is_plain = self.destroyed().is_empty();
        let names = self.refspecs.iter().filter_map(|refspec| refspec.split_once(':'));
        names.filter(move |_| is_plain).map(|(_, name)| short_name(name))
    }

    pub fn destroyed(&self) -> Vec<Target<'a>> {
        let destroys_each = self.has_any(&["-f", "--force-with-lease", "-d", "--delete"]);
        if self.has_any(&["--mirror", "--prune"])
            || (destroys_each && self.has_any(&["--all", "--branches"]))
        {
            return vec![Target::All];
        }
        let target = |refspec: &&'a str| {
            let name = refspec.rsplit([':', '+']).next().unwrap_or_default();
            (destroys_each || refspec.starts_with(['+', ':'])).then(|| match name {
                "HEAD" | "@" => Target::Current,
                _ if name.contains('*') => Target::All,
                _ => Target::Named(short_name(name)),
            })
        };
        let is_implied = destroys_each && self.refspecs.is_empty() && !self.arguments.has("--tags");
        self.refspecs
            .iter()
            .filter_map(target)
            .chain(is_implied.then_some(Target::Current))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_keeps_its_host_and_its_project_and_no_login() {
        for (url, host) in [
            ("https://me:DECOY@Forge.example:8443/team/App.git/", Some("forge.example")),
            ("git@forge.example:team/app.git", Some("forge.example")),
            ("ssh://[2001:db8::1]:22/app", Some("2001:db8::1")),
            ("file:///srv/app.git", None),
            ("../a:b/app", None),
        ] {
            let config = format!("[core]\n\turl = no\n[remote \"up\"]\r\n\tURL = {url}\r\n");
            let Checkout { branch, remotes } = Checkout::parse("ref: refs/heads/a/b\n", &config);
            let [remote] = &remotes[..] else { panic!("{remotes:?}") };
            assert_eq!(
                (&*remote.name, remote.host.as_deref(), &*remote.project),
                ("up", host, "app")
            );
            assert_eq!(branch.as_deref(), Some("a/b"));
        }
    }
}
