//! What is normal on day one.

use std::sync::atomic::Ordering::Relaxed;

use sensor_model::{
    action::Action,
    capability::{Capability, Class, Sensitivity},
    config::{Config, Patterns, Prior, ProgramLocation},
    event::{Operation, Outcome},
    image::Image,
    interpreter::is_interpreter,
    path,
    repositories::REPOSITORIES,
    text::REDACTED,
    turn::is_housekeeping,
};

/// Whether a prior, or the agent's right to its own files, explains a sensitive action.
pub fn cover(action: &Action, agent: &str, config: &Config) -> bool {
    // What a container is given is the business of no tool.
    if action.operation == Operation::HandOver {
        return false;
    }
    // A login that is printed in housekeeping goes to the agent's own code, and not to its model.
    let covers = |prior: &Prior| {
        holds(prior, action, config)
            && (prior.housekeeping || !is_beyond_priors(&action.image, config))
    };
    is_agents_own(action, agent, config)
        || is_tools_own_login(action, config)
        || config.priors.iter().any(covers)
}

/// A tool that has no prior of its own keeps its login under its own name, as in `~/.config/NAME/token`.
fn is_tools_own_login(action: &Action, config: &Config) -> bool {
    let (program, portable) = (&action.image.program, action.resource.portable.text());
    let is_its_name = |part: &str| {
        let rest = part.trim_start_matches('.').strip_prefix(&*program.name);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '_']))
    };
    action.resource.is_kind("login")
        && program.trusted
        && portable.split('/').any(is_its_name)
        && !is_named(action, config)
}

fn holds(prior: &Prior, action: &Action, config: &Config) -> bool {
    let image = &action.image;
    let is_its_business = prior.capabilities.contains(&action.capability)
        || action.resource.kind.as_ref().is_some_and(|kind| prior.kinds.matches(kind));
    let is_it = |image: &Image| {
        let is_in_place = match prior.place {
            ProgramLocation::Trusted => image.program.trusted,
            ProgramLocation::Environment => image.program.packaged,
            ProgramLocation::Anywhere => true,
        };
        let mut arguments = image.program.args.iter();
        is_in_place
            && prior.programs.matches(&image.program.name)
            && (prior.with.is_empty() || arguments.any(|argument| prior.with.matches(argument)))
    };
    // What an MCP server runs lies deeper.
    let is_run_by_agent =
        is_housekeeping(action.turn) && image.command.is_none() && action.depth <= 1;
    is_its_business
        && image.ancestry().take(if prior.descendants { usize::MAX } else { 1 }).any(is_it)
        && (prior.under.is_empty()
            || image.ancestry().any(|ancestor| is_one_of(ancestor, &prior.under)))
        && (!prior.housekeeping || is_run_by_agent)
        && (!prior.refused || action.outcome == Outcome::Denied)
        && (prior.library.is_empty() || has_library(image, prior, config))
        && (prior.named || action.capability != Capability::Auth || !is_named(action, config))
}

/// The priors that ask for a library, each with its bit in `Image::libraries`.
fn library_priors(config: &Config) -> impl Iterator<Item = (&Prior, u64)> {
    let asking = config.priors.iter().filter(|prior| !prior.library.is_empty());
    asking.zip((0..u64::BITS).map(|bit| 1 << bit))
}

pub fn libraries_in(path: &str, config: &Config) -> u64 {
    library_priors(config)
        .filter(|(prior, _)| prior.library.matches(path))
        .map(|(_, bit)| bit)
        .sum()
}

fn has_library(image: &Image, prior: &Prior, config: &Config) -> bool {
    let loaded = image.libraries.load(Relaxed);
    library_priors(config).any(|(asking, bit)| std::ptr::eq(asking, prior) && loaded & bit != 0)
}

/// Whether a tool was asked to print its login, or to run something later. One that another tool
/// asks is doing that tool's work.
pub fn is_beyond_priors(image: &Image, config: &Config) -> bool {
    let is_asked = |image: &&Image| {
        config
            .programs
            .beyond_priors
            .iter()
            .any(|form| form.matches(&image.program.name, &image.program.args))
    };
    let outermost = image.ancestry().filter(is_asked).last();
    outermost.is_some_and(|image| {
        !image.ancestry().skip(1).any(|above| is_developer_tool(above, config))
    })
}

/// Whether an image runs a trusted program with one of these names.
pub fn is_one_of(image: &Image, names: &Patterns) -> bool {
    image.program.trusted && names.matches(&image.program.name)
}

pub fn is_agents_own(action: &Action, agent: &str, config: &Config) -> bool {
    let program = &action.image.program;
    let is_main = action.agent_depth == 0;
    if !action.by_agent || !(is_main || program.trusted) {
        return false;
    }
    let profile = program.profile.as_deref().or(is_main.then_some(agent));
    let mut profiles = config.agents.iter().filter(|known| Some(known.name.as_str()) == profile);
    let names = [agent, &program.name];
    let is_own_folder =
        |folder: &str| names[usize::from(!is_main)..].contains(&folder.trim_start_matches('.'));
    let portable = action.resource.portable.text();
    let mut folders = portable.split('/').rev().skip(1);
    profiles.any(|known| {
        known.own_files.matches(&portable) || known.own_files.matches(&action.resource.name)
    }) || (action.resource.class == Class::Secret && folders.any(is_own_folder))
}

/// Whether the program's arguments name the file, or its hidden folder, as something to work on.
pub fn is_named(action: &Action, config: &Config) -> bool {
    let (program, options) = (&action.image.program, &config.programs.credential_options);
    // These take a file in more spellings than can be taken apart.
    let is_loose = is_interpreter(&program.name) || config.programs.transfer.matches(&program.name);
    let hidden_name =
        Some(path::file_name(&action.resource.name)).filter(|name| name.starts_with('.'));
    program.args.array_windows().any(|[before, argument]| {
        let (option, value) = argument.rsplit_once(['=', '@', '<']).unwrap_or((before, argument));
        let given = path::join(&program.cwd, value.trim_start_matches("file://"));
        let names_it = match path::beneath(&action.resource.name, &given) {
            Some("") => true,
            Some(_) => path::file_name(&given).starts_with('.'),
            None => is_loose && argument.contains(hidden_name.unwrap_or(&action.resource.name)),
        };
        let names_it = names_it || may_hide(value, &program.cwd, &action.resource.name);
        names_it && (argument.contains(['@', '<']) || !options.matches(option))
    })
}

/// Whether the redacted part of an argument may have led on to this file.
fn may_hide(argument: &str, cwd: &str, file: &str) -> bool {
    let argument = argument.trim_start_matches("file://");
    let Some((shown, _)) = argument.split_once(REDACTED) else { return false };
    let joined = path::join(cwd, &[shown, REDACTED].concat());
    let hidden = file.strip_prefix(joined.trim_end_matches(REDACTED));
    // A name that starts with a dot is never redacted whole.
    hidden.is_some_and(|hidden| !(shown.is_empty() && hidden.starts_with('.')))
}

/// Whether a tool that reads whole projects is acting. `ssh` is one where such a tool started it.
pub fn is_developer_tool(image: &Image, config: &Config) -> bool {
    let is_listed = |image: &Image| {
        image.program.packaged && config.programs.developer.matches(&image.program.name)
    };
    let starter = || image.ancestry().skip(1).find(|above| !above.program.is_shell());
    is_listed(image) || (&*image.program.name == "ssh" && starter().is_some_and(is_listed))
}

/// Whether it is on one of the user's own files outside the workspace, or on a credential.
pub fn is_personal(action: &Action) -> bool {
    match action.sensitivity {
        Sensitivity::None => false,
        Sensitivity::Weak => matches!(action.resource.class, Class::Home | Class::OtherUser),
        Sensitivity::Strong => action.resource.class == Class::Secret,
    }
}

/// Whether a developer tool is working on a file of the project that it runs in, or on a worktree.
pub fn is_project_work(action: &Action, config: &Config) -> bool {
    let (program, name) = (&action.image.program, &action.resource.name);
    is_developer_tool(&action.image, config)
        && (program.project.as_ref().is_some_and(|project| path::beneath(name, project).is_some())
            || REPOSITORIES.holding(name).is_some()
            || super::repositories::runs(program, |kind| &kind.worktrees))
}

/// Whether the agent was started to change its settings, as by `claude mcp add`.
pub fn is_ordered_by_user(action: &Action, config: &Config) -> bool {
    let program = &action.image.program;
    // An interpreter's first operand is the agent's script.
    let command = program.operands(&[]).nth(usize::from(program.script.is_some()));
    let is_after_option = |command: &str| {
        let mut pairs = program.args.array_windows();
        pairs.any(|[before, word]| word == command && before.starts_with('-'))
    };
    action.by_agent
        && action.agent_depth == 0
        && command.is_some_and(|command| {
            config.programs.settings_commands.matches(command) && !is_after_option(command)
        })
}
