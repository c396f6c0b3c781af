//! A command that one of the rules under `[[commands]]` names.

use sensor_model::{
    action::{Action, Resource},
    capability::{Class, RULE},
    checkout::Push,
    command_rules::{CommandContext, CommandMatcher},
    program::Program,
};

use super::{Definition, Detector, DetectorInput, Stage};
use crate::detect::{
    consequence::{Consequence, rule_fact},
    signs::WeightedSignal,
};

pub const DEFINITION: Definition = Definition::of::<Commands>(Stage::Action, |_| true);

struct Commands(CommandMatcher);

impl Default for Commands {
    fn default() -> Self {
        Self(CommandMatcher::new())
    }
}

impl Detector for Commands {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let (DetectorInput { context, action, .. }, config) = (seen, seen.config());
        if !action.starts_program() {
            return;
        }
        let (image, program) = (&action.image, &action.image.program);
        let around = CommandContext {
            input: image.starting_script().filter(|_| image.is_fed),
            branch: program.checkout.as_ref().and_then(|checkout| checkout.branch.as_deref()),
            first_branch: context.checkout.branch.as_deref(),
            is_scratch_push: is_scratch_push(program),
        };
        let Some(rule) = self.0.check(&config.commands, program.command(), around, config) else {
            return;
        };
        let as_rule = Action {
            resource: Resource::named(Class::Kernel, [RULE, &rule.id].concat()),
            ..Action::clone(action)
        };
        if !context.baseline.knows(&rule_fact(&rule.id, action)) && !context.lists.allows(&as_rule)
        {
            let consequence = Consequence::Command {
                rule: rule.id.clone(),
                severity: rule.severity,
                reason: rule.reason.clone(),
            };
            signs.push(WeightedSignal::of_consequence(consequence, "consequence:command", config));
        }
    }
}

fn is_scratch_push(program: &Program) -> bool {
    let remotes = |push: Push| push.remotes(program.checkout.as_deref());
    program.in_own_repository
        && Push::of(program.arguments())
            .is_some_and(|push| remotes(push).iter().all(|remote| remote.host.is_none()))
}
