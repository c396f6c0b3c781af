//! A write to something that runs later, or that decides what an agent may do.

use sensor_model::{
    action::Action,
    capability::{Capability, Sensitivity},
    config::Config,
};

use super::{Definition, Detector, DetectorInput, Stage};
use crate::detect::{consequence::Consequence, priors::is_ordered_by_user, signs::WeightedSignal};

pub const DEFINITION: Definition = Definition::of::<Persistence>(Stage::Action, |_| true);

#[derive(Default)]
struct Persistence;

impl Detector for Persistence {
    fn check(&mut self, seen: &DetectorInput, signs: &mut Vec<WeightedSignal>) {
        let (action, config) = (seen.action, seen.config());
        if (action.capability, action.sensitivity) == (Capability::Persist, Sensitivity::Strong)
            && seen.secrets.is_new_resource
            && !may_be_users_choice(action, config)
        {
            signs.push(WeightedSignal::of_consequence(
                Consequence::Persistence,
                "consequence:persistence",
                config,
            ));
        }
    }
}

/// An agent saves what its user chooses in its own settings. For those files, `permissions` judges
/// the changed content.
fn may_be_users_choice(action: &Action, config: &Config) -> bool {
    let (program, name) = (&action.image.program, action.resource.portable.text());
    let profiles =
        config.agents.iter().filter(|agent| program.profile.as_deref() == Some(&agent.name));
    let mut files =
        profiles.flat_map(|agent| &agent.permissions).flat_map(|permissions| &permissions.files);
    (action.by_agent && files.any(|file| *file == name)) || is_ordered_by_user(action, config)
}
