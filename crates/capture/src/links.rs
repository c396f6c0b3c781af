//! The symlinks on the way to what the allow and deny lists name. The kernel reports where they lead.

use sensor_host::view::View;
use sensor_model::{
    config::{Config, Patterns},
    event::{Link, Start},
    path,
};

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
