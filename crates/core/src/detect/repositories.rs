//! What version control does with a repository.

use sensor_model::{
    action::Action,
    interpreter::plain_name,
    program::Program,
    repositories::{REPOSITORIES, RepositoryKind},
};

/// Whether the program is version control, with one of these commands among its arguments.
pub fn runs(program: &Program, commands: fn(&RepositoryKind) -> &[String]) -> bool {
    let kind = REPOSITORIES.of_program(&program.name);
    kind.is_some_and(|kind| program.args.iter().any(|argument| commands(kind).contains(argument)))
}

/// Whether version control opens the file that stands for its repository. That carries the labels
/// of what was committed, for a push to find.
pub fn opens_mark(action: &Action) -> bool {
    REPOSITORIES.of_program(&action.image.program.name).is_some_and(|own| {
        let held = REPOSITORIES.holding(&action.resource.name);
        held.is_some_and(|(kind, inner)| kind.program == own.program && inner == kind.mark)
    })
}

pub fn pushes_mark(action: &Action) -> bool {
    runs(&action.image.program, |kind| &kind.pushes) && opens_mark(action)
}

/// Whether version control, or one of its helpers, uses its own records.
pub fn uses_records(action: &Action) -> bool {
    REPOSITORIES.holding(&action.resource.name).is_some_and(|(kind, inner)| {
        !inner.starts_with(&kind.contents)
            && plain_name(&action.image.program.exe).starts_with(&kind.program)
            && !pushes_mark(action)
    })
}
