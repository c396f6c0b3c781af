//! Which folders are an agent's homes as it starts.

use std::path::Path;

use sensor_host::{
    host,
    view::{DEPTH_LIMIT, View},
};
use sensor_model::{event::Exec, path};

use super::Candidate;
use crate::{inspector::Inspector, procfs};

/// A project may hold one of these. A home holds several.
const SIGNS: [&str; 8] =
    [".ssh", ".aws", ".gnupg", ".bashrc", ".profile", ".gitconfig", ".netrc", ".claude.json"];
const SIGNS_NEEDED: usize = 2;
/// The agent's user may have written the list.
const CONTAINER_ACCOUNT_LIMIT: usize = 32;

pub struct Homes {
    pub own: Vec<String>,
    pub others: Vec<String>,
}

impl Homes {
    pub fn of(
        agent: &Candidate,
        accounts_home: Option<&str>,
        all: &[String],
        (inspector, view): (&Inspector, &View),
        is_contained: bool,
    ) -> Self {
        let chosen = inspector.home(agent.actor.pid, agent.exec.credentials.uids[0], view);
        let mut own = Vec::from_iter(chosen.or_else(|| around(&agent.exec, view)));
        let mut others = all.to_vec();
        if is_contained {
            let inner_uid = procfs::uid_inside(agent.actor.pid, agent.exec.credentials.uids[0]);
            let accounts = Some(host::accounts(view)).filter(|accounts| !accounts.is_empty());
            let accounts = accounts.unwrap_or_else(|| vec![(0, "/root".into())]);
            for (uid, home) in accounts.into_iter().take(CONTAINER_ACCOUNT_LIMIT) {
                if uid == inner_uid.unwrap_or(0) { &mut own } else { &mut others }.push(home);
            }
        }
        own.extend(accounts_home.map(str::to_owned));
        own.dedup();
        others.retain(|home| !own.contains(home));
        Self { own, others }
    }
}

/// For an agent whose `$HOME` could not be read: the folder around its work that looks like
/// a home of its user's.
fn around(exec: &Exec, view: &View) -> Option<String> {
    let may_be = |folder: &&str| {
        let is_in_repository = exec
            .repository
            .as_ref()
            .is_some_and(|repository| path::beneath(folder, repository).is_some());
        !is_in_repository && folder.matches('/').count() <= DEPTH_LIMIT
    };
    let is_home = |folder: &&str| {
        let signs = SIGNS.iter().filter_map(|sign| view.status(&format!("{folder}/{sign}")));
        signs.filter(|status| status.st_uid == exec.credentials.uids[0]).count() >= SIGNS_NEEDED
    };
    // Whose those are is known without guessing.
    let is_usual =
        |folder: &&str| *folder == "/root" || Path::new(folder).parent() == Some("/home".as_ref());
    let found = path::ancestors(&exec.cwd).filter(may_be).find(is_home);
    found.filter(|folder| !is_usual(folder) && !matches!(*folder, "/" | "/tmp")).map(str::to_owned)
}
