//! What a session teaches its baseline, and going on from a baseline that has changed.

use sensor_model::{
    action::Action,
    baseline::{Baseline, BaselineUpdate, Fact},
    capability::{Capability, FATAL_SIGNAL, Sensitivity},
    event::Operation,
    verdict::Risk,
};

use super::{Judge, finding, turn::Turn};

impl Judge {
    /// Only a trusted run teaches what could carry a theft or a back door, however small the steps.
    pub(super) fn teach(&self, action: &Action, is_new: bool, turn: &mut Turn) {
        turn.teach(Fact::program_of(action));
        if matches!(action.capability, Capability::Send | Capability::Ipc)
            && (self.context.trusted_run || self.exposures.is_empty() || action.by_agent)
        {
            Fact::neighbourhood_of(action, &self.context.config.network)
                .into_iter()
                .for_each(|fact| turn.teach(fact));
            if self.flow.listener(action).is_none() {
                Fact::destinations_of(action).for_each(|fact| turn.teach(fact));
            }
            if self.context.is_by_agent_itself(action) && action.operation != Operation::Lookup {
                Fact::own_services_of(action, &self.context.config.network)
                    .into_iter()
                    .for_each(|fact| turn.teach(fact));
            }
        }
        let is_mild = match action.capability {
            Capability::Privilege => !matches!(
                action.operation,
                Operation::Chmod
                    | Operation::Open
                    | Operation::SetAttribute
                    | Operation::Mknod
                    | Operation::HandOver
            ),
            _ => action.operation == Operation::Signal && !action.resource.is_kind(FATAL_SIGNAL),
        };
        let may_learn = self.context.trusted_run
            || action.sensitivity == Sensitivity::Weak
            || (is_mild && !self.context.baseline.fingerprint.mature);
        if is_new && may_learn {
            turn.teach(Fact::resource_of(action));
        }
    }

    /// What the turns since the last call have to teach, if anything.
    pub fn take_lesson(&mut self) -> Option<BaselineUpdate> {
        self.lesson.take().map(|lesson| *lesson).filter(|lesson| !lesson.is_empty())
    }

    /// Goes on from a baseline that has taken in the lessons, and whatever else has happened to it.
    pub fn rebase(&mut self, baseline: Baseline) {
        let has_new_acceptance = !baseline.accepted.is_subset(&self.context.baseline.accepted);
        self.memory.usual_risk = baseline.fingerprint.usual_risk;
        self.context.baseline = Baseline { key: self.context.baseline.key, ..baseline };
        self.turns.values_mut().for_each(|turn| turn.known_program = None);
        if has_new_acceptance {
            self.forgive_accepted();
        }
    }

    pub(super) fn forgive_accepted(&mut self) {
        let accepted = &self.context.baseline.accepted;
        self.memory.forgive(|action| accepted.contains(&Fact::resource_of(action)));
        self.exposures.retain(|exposure| !accepted.contains(&finding::read_fact(&exposure.label)));
        self.status.risk = Risk::default();
    }
}
