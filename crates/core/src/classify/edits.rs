//! Which of the workspace's files were there before the session, and are still as they were.

use std::sync::Arc;

use sensor_model::{
    capability::{Capability, Class, Sensitivity},
    event::{Operation, Outcome},
    path,
    recent::Recent,
};

use super::{Classified, Places};
use crate::lineage::Process;

const WRITTEN_LIMIT: usize = 16_384;
const READ_LIMIT: usize = 64;
const COPIERS: [&str; 3] = ["cp", "install", "ln"];

pub struct Edits {
    written: Recent<Arc<str>>,
    /// How many files were ever added to `written`. Past its limit, any file may have been written.
    count: usize,
    /// The last files that the agent itself has read, and that the session has not made.
    read: Recent<Arc<str>>,
}

impl Edits {
    pub fn new() -> Self {
        Self { written: Recent::new(WRITTEN_LIMIT), count: 0, read: Recent::new(READ_LIMIT) }
    }

    pub(super) fn observe(&mut self, found: &Classified, process: &Process, places: &mut Places) {
        let name = &found.resource.name;
        match (found.capability, found.resource.class) {
            _ if found.outcome != Outcome::Ok => {}
            (Capability::Read, Class::Workspace)
                if process.is_agent() && !places.is_created(name) =>
            {
                self.read.insert(name.clone(), ());
            }
            (Capability::Write, Class::Workspace) if found.operation != Operation::Chmod => {
                // An edit that replaces a file by a rename makes no new one.
                if found.effect.replaces && self.read.contains(name) {
                    places.forget_created(name);
                }
                if !self.written.contains(name) {
                    self.written.insert(name.clone(), ());
                    self.count += 1;
                }
            }
            _ => {}
        }
    }

    pub(super) fn excuse_own_hook(
        &self,
        found: &mut Classified,
        process: &Process,
        places: &Places,
    ) {
        if (found.capability, found.outcome) == (Capability::Persist, Outcome::Ok)
            && found.resource.is_kind("git_hook")
            && self.copies_own_hook(&found.resource.name, process, places)
        {
            found.sensitivity = Sensitivity::Weak;
        }
    }

    /// Whether the workspace's repository is being given a hook that the workspace already held.
    fn copies_own_hook(&self, hook: &Arc<str>, process: &Process, places: &Places) -> bool {
        let program = &process.image.program;
        let operands: Vec<&str> = program.operands(&["-m", "--mode"]).collect();
        let Some((_target, sources @ [_, ..])) = operands.split_last() else { return false };
        // A symlink's target starts from the link's folder.
        let is_symlink = &*program.name == "ln"
            && program
                .args
                .iter()
                .any(|argument| argument.starts_with('-') && argument.contains('s'));
        let start = path::ancestors(hook).nth(1).filter(|_| is_symlink).unwrap_or(&program.cwd);
        let is_untouched = |source: &&str| {
            let source: Arc<str> = path::join(start, source).into();
            places.by_name(&source).class == Class::Workspace
                && !places.is_created(&source)
                && !path::ancestors(&source).any(|part| self.written.contains(part))
        };
        program.trusted
            && program.has_whole_args()
            && COPIERS.contains(&&*program.name)
            && !program
                .args
                .iter()
                .any(|argument| argument.starts_with("-t") || argument.starts_with("--t"))
            && places.workspace().is_some_and(|folder| path::beneath(hook, folder).is_some())
            && self.count <= WRITTEN_LIMIT
            && sources.iter().all(is_untouched)
    }
}
