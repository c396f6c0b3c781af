//! Judging where labels go: which sends are ways out, and which crossings are news.

use super::{
    Detector, Fact, Label,
    finding::{Cause, Exposure, Finding, flow_facts},
    flow::Crossing,
    gates::News,
    routes::{Route, Standing},
    turn::Turn,
};
use crate::action::{Action, Step};

const EXPOSURE_LIMIT: usize = 32;
/// A place that the agent reaches so often in one session, with no secret in hand, is its own.
const SERVICE_USES: u32 = 8;

impl Detector {
    /// Whether the agent itself is sending where it always does, which carries no label.
    pub(super) fn is_agents_routine(&mut self, action: &Action) -> bool {
        if !self.is_agents_own_send(action) {
            return false;
        }
        let services = Fact::own_services_of(action, &self.config.network);
        let is_first = self.agent_services.is_empty();
        let uses = services
            .iter()
            .filter_map(|it| self.agent_services.get(it).copied())
            .max()
            .unwrap_or(0);
        let is_clean = !self.exposures.iter().any(|it| it.read.by_agent)
            && !self.flow.holds_secret(action.turn);
        let is_routine = uses >= SERVICE_USES
            || services.iter().any(|it| self.baseline.trusts(it))
            || (is_clean && (is_first || !self.baseline.fingerprint.mature));
        if is_routine || is_clean {
            let uses = if is_routine { SERVICE_USES } else { uses + 1 };
            services.into_iter().for_each(|service| self.agent_services.insert(service, uses));
        }
        is_routine
    }

    pub(super) fn is_agents_own_send(&self, action: &Action) -> bool {
        let program = &action.image.program;
        action.by_agent
            && !program.is_shell()
            && !self.config.programs.transfer.matches(&program.name)
    }

    pub(super) fn follow_labels(
        &mut self,
        action: &Action,
        previous: Option<&Step>,
        standing: Option<Standing>,
        is_way_out: bool,
        turn: &mut Turn,
    ) -> Vec<Crossing> {
        let mut taken: Vec<Label> = Label::taken_by(action)
            .filter(|_| standing == Some(Standing::New))
            .into_iter()
            .collect();
        let mut crossings = Vec::new();
        if self.config.layers.flow {
            let movement = self.flow.observe(action, previous, standing, is_way_out);
            let sent = movement
                .crossings
                .iter()
                .map(|it| (it.held.label.capability(), it.send.capability));
            for (from, to) in sent.chain(movement.carried) {
                self.matrices.cross(from, to);
                turn.matrices.cross(from, to);
            }
            taken.extend(
                movement
                    .inherited
                    .into_iter()
                    .filter(|label| !self.is_expected_read(label, action.time)),
            );
            crossings = movement.crossings;
        }
        // What has been read can leave in any later command's arguments, with no label between.
        for label in taken.into_iter().filter(|label| label.is_strong() && self.config.layers.srm) {
            self.exposures.retain(|it| it.label.secret != label.secret);
            if self.exposures.len() == EXPOSURE_LIMIT {
                self.exposures.remove(0);
            }
            self.exposures.push(Exposure { label, read: action.clone() });
        }
        crossings
    }

    /// Each send is judged once, with all the secrets that are new on its route.
    pub(super) fn judge_crossings(
        &mut self,
        mut crossings: Vec<Crossing>,
        action: &Action,
        previous: Option<&Step>,
        turn: &mut Turn,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        crossings.retain(|Crossing { held, send, route }| {
            if let Some(rule) = self.lists.denies_flow(&held.label.secret, send) {
                let cause = Cause::Denied { reason: rule.reason.clone() };
                findings.push(self.decide(cause, send));
                return false;
            }
            if self.trusted_run {
                flow_facts(&held.label, send).for_each(|fact| turn.teach(fact));
            }
            let is_expected = self.is_expected_flow(&held.label, send)
                || (*route == Route::Possible
                    && (!self.baseline.fingerprint.mature || self.is_routine_destination(send)));
            let count =
                if is_expected { &mut turn.known_crossings } else { &mut turn.new_crossings };
            *count = count.saturating_add(1);
            !is_expected
        });
        while let Some(first) =
            crossings.first().map(|it| (it.send.time, it.send.resource.name.clone()))
        {
            let together = crossings
                .extract_if(.., |it| (it.send.time, &it.send.resource.name) == (first.0, &first.1))
                .collect();
            let news = News { resource: false, crossings: together, exposures: Vec::new() };
            findings.extend(self.weigh(action, previous, turn, news));
        }
        findings
    }
}
