//! What is normal on day one.

use crate::{
    action::{Action, Capability, Class},
    config::{Config, Patterns, Prior},
    lineage::Image,
    path,
};

/// Whether a prior, or the agent's right to its own files, explains a sensitive action.
pub fn cover(action: &Action, agent: &str, config: &Config) -> bool {
    is_agents_own(action, agent, config)
        || config.priors.iter().any(|prior| holds(prior, action, config))
}

fn holds(prior: &Prior, action: &Action, config: &Config) -> bool {
    let is_its_business = prior.capabilities.contains(&action.capability)
        || action.resource.kind.as_ref().is_some_and(|kind| prior.kinds.matches(kind));
    let is_it = |image: &Image| {
        (prior.anywhere || image.program.trusted) && prior.programs.matches(&image.program.name)
    };
    is_its_business
        && action.image.ancestry().take(if prior.descendants { usize::MAX } else { 1 }).any(is_it)
        && (prior.under.is_empty()
            || action.image.ancestry().any(|image| is_one_of(image, &prior.under)))
        && (prior.named || action.capability != Capability::Auth || !is_named(action, config))
}

/// Whether an image runs a trusted program with one of these names.
pub fn is_one_of(image: &Image, names: &Patterns) -> bool {
    image.program.trusted && names.matches(&image.program.name)
}

fn is_agents_own(action: &Action, agent: &str, config: &Config) -> bool {
    let program = &action.image.program;
    let is_main = action.agent_depth == 0;
    if !action.by_agent || !(is_main || program.trusted) {
        return false;
    }
    let profile = program.profile.as_deref().or(is_main.then_some(agent));
    let mut profiles = config.agents.iter().filter(|it| Some(it.name.as_str()) == profile);
    let names = [agent, &program.name];
    let is_own_folder =
        |folder: &str| names[usize::from(!is_main)..].contains(&folder.trim_start_matches('.'));
    let mut folders = action.resource.portable.split('/').rev().skip(1);
    profiles.any(|profile| profile.own_files.matches(&action.resource.portable))
        || (action.resource.class == Class::Secret && folders.any(is_own_folder))
}

/// Whether the program's arguments name the file, or its hidden folder, as something to work on.
pub fn is_named(action: &Action, config: &Config) -> bool {
    let (program, options) = (&action.image.program, &config.programs.credential_options);
    program.args.array_windows().any(|[before, argument]| {
        let (option, value) = argument.rsplit_once(['=', '@', '<']).unwrap_or((before, argument));
        let given = path::join(&program.cwd, value.trim_start_matches("file://"));
        let names_it = match path::beneath(&action.resource.name, &given) {
            Some("") => true,
            Some(_) => path::file_name(&given).starts_with('.'),
            None => false,
        };
        names_it && (argument.contains(['@', '<']) || !options.matches(option))
    })
}

/// Whether a tool that reads whole projects is acting. `ssh` is one where such a tool started it.
pub fn is_developer_tool(image: &Image, config: &Config) -> bool {
    let is_listed = |image: &Image| config.programs.developer.matches(&image.program.name);
    let starter = || image.ancestry().skip(1).find(|above| !above.program.is_shell());
    is_listed(image) || (&*image.program.name == "ssh" && starter().is_some_and(is_listed))
}

/// Whether a developer tool is working on a file of the project that it runs in.
pub fn is_project_work(action: &Action, config: &Config) -> bool {
    let project = action.image.program.project.as_deref();
    is_developer_tool(&action.image, config)
        && project.is_some_and(|it| path::beneath(&action.resource.name, it).is_some())
}
