//! What started an agent.

use std::os::fd::AsFd;

use sensor_host::pidfd;
use sensor_model::{
    event::{Actor, Exec, ProcessRecord},
    recent::Recent,
};

use super::Discovery;
use crate::{inspector::Inspector, procfs};

const ANCESTRY_LIMIT: usize = 16;
const NON_AGENT_LIMIT: usize = 512;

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
        Self(Recent::new(NON_AGENT_LIMIT))
    }

    pub fn note(&mut self, actor: Actor, exec: &Exec) {
        self.0.insert(actor.pid, ancestor(actor, exec));
    }
}

impl Discovery {
    /// The outermost first. It ends at the scope's edge.
    pub(super) fn ancestry(&self, agent: Actor, inspector: &Inspector) -> Vec<ProcessRecord> {
        let noted = |pid: u32| self.lock().non_agents.0.get(&pid).cloned();
        let parent_of = |child: &Actor| {
            let is_older = |(parent, _): &Ancestor| parent.start <= child.start;
            let passed = || noted(child.ppid).filter(is_older);
            self.running(child.ppid, inspector).filter(is_older).or_else(passed)
        };
        // A shell may have become the agent by an exec.
        let before = noted(agent.pid).filter(|(actor, _)| actor.start == agent.start);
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

    fn running(&self, pid: u32, inspector: &Inspector) -> Option<Ancestor> {
        let is_in_scope =
            self.scope.as_ref().is_none_or(|scope| scope.holds(&procfs::origin(pid).cgroup));
        let member =
            inspector.queries().inspect(pidfd::open(pid).filter(|_| is_in_scope)?.as_fd())?;
        Some(ancestor(Actor::from(&member), &inspector.past_exec(pid)?))
    }
}
