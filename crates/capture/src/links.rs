//! The symlinks on the way to what the rules name. The kernel reports where they lead.

use std::collections::BTreeSet;

use nix::libc::{S_IFLNK, S_IFMT};
use sensor_host::view::{View, read_folder};
use sensor_model::{
    config::{Config, Patterns},
    event::{Link, Start},
    path,
};

/// So many of a folder's entries are looked at.
const ENTRY_LIMIT: usize = 64;
const LINK_LIMIT: usize = 256;
/// Where a program that a rule names may be a link, such as `sh` or `awk`.
const PROGRAM_FOLDERS: [&str; 3] = ["/usr/bin", "/usr/sbin", "/usr/local/bin"];

/// Those that the session knows already come first: its agent may have redirected one since.
pub fn in_rules(config: &Config, start: &Start, view: &View) -> Vec<Link> {
    let rules = config.allow.iter().chain(&config.deny);
    let patterns =
        rules.flat_map(|rule| [&rule.resource, &rule.secret, &rule.program, &rule.reader]);
    let mut paths = Vec::new();
    for pattern in patterns.flat_map(Patterns::texts) {
        let literal = pattern.split('/').take_while(|component| !Patterns::has_wildcard(component));
        let literal = literal.collect::<Vec<_>>().join("/");
        let workspace = start.repository.as_ref().unwrap_or(&start.cwd);
        match literal.split_once('/') {
            Some(("", _)) => paths.push(literal),
            Some(("~", rest)) => {
                paths.extend(start.homes.iter().map(|home| path::join(home, rest)));
            }
            Some((".", rest)) => paths.push(path::join(workspace, rest)),
            None if literal == *pattern => {
                paths.extend(PROGRAM_FOLDERS.map(|folder| path::join(folder, pattern)));
            }
            _ => {}
        }
    }
    paths.extend(start.homes.iter().flat_map(|home| sensitive_links(config, home, view)));
    paths.sort();
    paths.dedup();
    let link = |path: String| {
        let target = view.real_path(&path);
        (target != path).then(|| {
            let owners = path::ancestors(&path).filter_map(|part| view.status(part));
            let is_roots = owners.into_iter().all(|status| status.st_uid == 0);
            Link { path, target, is_roots }
        })
    };
    let found = paths.into_iter().filter_map(link).filter(|link| !start.links.contains(link));
    start.links.iter().cloned().chain(found).take(LINK_LIMIT).collect()
}

/// The secrets and start-up files in a home that are symlinks, or lie in a folder that is one. People
/// keep them in a repository of dotfiles.
fn sensitive_links(config: &Config, home: &str, view: &View) -> Vec<String> {
    let patterns = config.sensitive_path_rules().flat_map(|rule| rule.patterns.texts());
    // What may lie anywhere, such as an agent's settings, also lies in the home.
    let in_home =
        patterns.filter_map(|pattern| pattern.strip_prefix('~').or(pattern.strip_prefix("**")));
    // Each comes after the folder that holds it.
    let places: BTreeSet<&str> = in_home.flat_map(path::ancestors).collect();
    let (mut existing, mut listed, mut links) =
        (BTreeSet::from([""]), BTreeSet::from([""]), Vec::new());
    for place in places {
        let Some((folder, name)) = place.rsplit_once('/') else { continue };
        let whole = [home, place].concat();
        if !existing.contains(folder) {
            continue;
        } else if Patterns::has_wildcard(name) {
            if listed.insert(folder) {
                links.extend(links_in(&[home, folder].concat(), view));
            }
        } else if let Some(status) = view.status(&whole) {
            existing.insert(place);
            links.extend((status.st_mode & S_IFMT == S_IFLNK).then_some(whole));
        }
    }
    links
}

fn links_in(folder: &str, view: &View) -> Vec<String> {
    let Some(reached) = view.reach(view.real_path(folder).as_bytes()) else { return Vec::new() };
    let entries = read_folder(&reached);
    let entries = entries.into_iter().flatten().take(ENTRY_LIMIT).flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.filter_map(|link| Some(path::join(folder, link.file_name().to_str()?))).collect()
}
