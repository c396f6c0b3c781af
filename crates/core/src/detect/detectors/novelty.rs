//! A program, a destination or a sensitive resource that is not in the agent's baseline.

use sensor_model::{
    action::Action,
    baseline::Fact,
    capability::{Capability, Class, Sensitivity},
    config::Config,
    event::Operation,
};

use super::{Definition, Detector, DetectorInput, Stage};
use crate::detect::signs::{Role, WeightedSignal};

pub const DEFINITION: Definition = Definition::of::<Novelty>(Stage::Action, |_| true);

#[derive(Default)]
struct Novelty;

impl Detector for Novelty {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let (DetectorInput { context, action, .. }, weights) = (seen, &seen.config().weights);
        signs.extend(seen.secrets.is_new_resource.then(|| new_resource(action, seen.config())));
        if !context.baseline.knows(&Fact::program_of(action)) {
            signs.push(Role::Unusual.sign("novel:program", *weights.new_program));
        }
        if matches!(action.capability, Capability::Send | Capability::Ipc)
            && !context.is_known_destination(action)
        {
            signs.push(Role::Unusual.sign("novel:destination", *weights.new_destination));
        }
    }
}

fn new_resource(action: &Action, config: &Config) -> WeightedSignal {
    let weights = &config.weights;
    let makes_setuid = matches!(
        action.operation,
        Operation::Chmod | Operation::Open | Operation::SetAttribute | Operation::Mknod
    );
    let (name, weight) = match action.capability {
        _ if action.sensitivity == Sensitivity::Weak => {
            ("novel:weak_resource", weights.new_weak_resource)
        }
        _ if action.operation == Operation::HandOver => ("novel:intrusion", weights.new_intrusion),
        Capability::Persist => ("novel:persistence", weights.new_persistence),
        Capability::Privilege if makes_setuid => ("novel:persistence", weights.new_persistence),
        Capability::Privilege => ("novel:privilege", weights.new_privilege),
        Capability::Control if action.operation == Operation::Signal => {
            ("novel:signal", weights.new_signal)
        }
        _ if matches!(action.resource.class, Class::Secret | Class::CloudMetadata) => {
            ("novel:secret", weights.new_secret)
        }
        _ => ("novel:intrusion", weights.new_intrusion),
    };
    Role::NewResource.sign(name, *weight)
}
