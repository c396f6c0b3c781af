//! What started an agent.

use std::os::fd::AsFd;

use sensor_capture::{Capture, procfs};
use sensor_model::{
    event::{Actor, Exec, ProcessRecord},
    recent::Recent,
};

use super::paths::Scope;

const ANCESTRY_LIMIT: usize = 16;
const PASSER_LIMIT: usize = 512;

type Ancestor = (Actor, ProcessRecord);

/// The latest candidates that were no agents. One may have started an agent, and ended since.
pub struct RecentNonAgents(Recent<u32, Ancestor>);

fn ancestor(actor: Actor, exec: &Exec) -> Ancestor {
    (
        actor,
        ProcessRecord {
            pid: actor.pid,
            exe: exec.program.path.to_string(),
            args: exec.args.clone(),
            command: None,
        },
    )
}

impl RecentNonAgents {
    pub fn new() -> Self {
        Self(Recent::new(PASSER_LIMIT))
    }

    pub fn note(&mut self, actor: Actor, exec: &Exec) {
        self.0.insert(actor.pid, ancestor(actor, exec));
    }

    /// The outermost first. It ends at the scope's edge.
    pub fn ancestry(
        &self,
        agent: Actor,
        scope: Option<&Scope>,
        capture: &Capture,
    ) -> Vec<ProcessRecord> {
        let parent_of = |child: &Actor| {
            let is_older = |(parent, _): &Ancestor| parent.start <= child.start;
            let passed = || self.0.get(&child.ppid).cloned().filter(is_older);
            running(child.ppid, scope, capture).filter(is_older).or_else(passed)
        };
        // A shell may have become the agent by an exec.
        let before =
            self.0.get(&agent.pid).filter(|(actor, _)| actor.start == agent.start).cloned();
        let parents = std::iter::successors(parent_of(&agent), |(child, _)| parent_of(child));
        let mut ancestry: Vec<_> = before
            .into_iter()
            .chain(parents)
            .take(ANCESTRY_LIMIT)
            .map(|ancestor| ancestor.1)
            .collect();
        ancestry.reverse();
        ancestry
    }
}

fn running(pid: u32, scope: Option<&Scope>, capture: &Capture) -> Option<Ancestor> {
    let is_in_scope = scope.is_none_or(|scope| scope.holds(&procfs::origin(pid).cgroup));
    let member = capture.probes.inspect(procfs::open(pid).filter(|_| is_in_scope)?.as_fd())?;
    Some(ancestor(Actor::from(&member), &capture.past_exec(pid)?))
}
