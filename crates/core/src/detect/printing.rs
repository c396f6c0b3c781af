//! Whether a secret that a command has read comes back to the agent as output.
//!
//! No content is seen. The kernel says which process writes to which file, and so a secret is
//! followed through a pipeline to the output that the agent reads.

use std::sync::Arc;

use sensor_model::{
    capability::{VARIABLE, VARIABLE_KIND},
    commands::Command,
    config::Config,
    event::{FileId, Stream},
    image::Image,
    path, shell,
};

use super::{
    finding::Exposure,
    priors::{is_beyond_priors, is_named},
};
use crate::classify::environment::may_match;

/// A search through many files prints a secret only where it looks for one.
const SECRET_WORDS: [&str; 6] = ["key", "token", "secret", "passw", "credential", "auth"];
/// How the common languages write to standard output.
const PRINTING_WORDS: [&str; 6] = ["print", "console.", "puts", "stdout", "echo", "say"];

/// Where a program that has yet to write will do so. A script that the model has written may print
/// nothing at all.
pub fn expected_output(image: &Arc<Image>) -> Option<(Arc<Image>, Stream)> {
    let program = &image.program;
    let mut code = program.args.iter().map(String::as_str).chain(image.starting_script());
    let prints = !program.improvised
        || program.is_shell()
        || code.any(|text| PRINTING_WORDS.iter().any(|word| text.contains(word)));
    Some((image.clone(), image.streams[1].filter(|_| prints)?))
}

/// `outputs` are the files that the turn's programs write to.
pub fn reaches_agent(secret: &Exposure, outputs: &[(Arc<Image>, Stream)], config: &Config) -> bool {
    // A shell opens the file for `<`. The stages of a pipeline are reported in any order.
    let mut carriers: Vec<FileId> = secret.read.effect.file.into_iter().collect();
    loop {
        let known = carriers.len();
        for (image, output) in outputs
            .iter()
            .filter(|(image, _)| prints(image, secret, &carriers, config))
            .collect::<Vec<_>>()
        {
            if is_read_by_agent(image, output) {
                return true;
            }
            if !carriers.contains(&output.file) {
                carriers.push(output.file);
            }
        }
        if carriers.len() == known {
            return false;
        }
    }
}

/// Whether the file is the output of the tool call, or of a container that returns it there.
fn is_read_by_agent(image: &Image, output: &Stream) -> bool {
    let is_start =
        |image: &&Image| image.begins_call || (image.is_handed_over && image.in_container);
    let mut streams =
        image.ancestry().find(is_start).into_iter().flat_map(|start| &start.streams[1..]).flatten();
    !output.is_discarded() && streams.any(|stream| stream.file == output.file)
}

/// Whether what this program writes can hold the secret, which these files carry.
fn prints(image: &Image, secret: &Exposure, carriers: &[FileId], config: &Config) -> bool {
    let (program, read, lists) = (&image.program, &secret.read, &config.programs);
    let is_reader = std::ptr::eq(image, &*read.image);
    let is_fed = image.streams[0].is_some_and(|input| carriers.contains(&input.file));
    if program.is_shell() {
        return read.image.descends_from(image)
            && image.own_script().is_some_and(|script| echoes(script, secret, config));
    }
    if read.image.descends_from(image) && is_beyond_priors(image, config) {
        return true;
    }
    // A shell that has sourced the file hands its variables on.
    if matches!(&*program.name, "env" | "printenv") && read.image.program.is_shell() {
        let script = read.image.own_script().filter(|_| image.descends_from(&read.image));
        return script.is_some_and(|script| sources(script, secret));
    }
    if lists.printers.matches(&program.name) {
        let looks_for_it = || {
            let words = program.args.join(" ").to_lowercase();
            is_named(read, config) || SECRET_WORDS.iter().any(|word| words.contains(word))
        };
        let has_it =
            is_fed || (is_reader && (!lists.searchers.matches(&program.name) || looks_for_it()));
        let (command, variable) = (program.command(), read.resource.name.strip_prefix(VARIABLE));
        return has_it
            && !command.prints_no_values(config)
            && variable.is_none_or(|name| may_match(&command, name));
    }
    // A script that was there before reads its login for its own ends.
    let is_asked = program.improvised || (is_reader && read.resource.is_kind(VARIABLE_KIND));
    (is_reader || is_fed) && is_asked
}

fn sources(script: &str, secret: &Exposure) -> bool {
    let name = path::file_name(&secret.read.resource.name);
    Command::of_script(script).any(|command| {
        matches!(&*command.program, "source" | "." | "")
            && command.arguments().0.iter().any(|word| path::file_name(word) == name)
    })
}

/// Whether one of a shell's own commands prints the secret.
fn echoes(script: &str, secret: &Exposure, config: &Config) -> bool {
    let name = &secret.read.resource.name;
    let commands = shell::parse_cut(script).unwrap_or_default();
    let has_it = |word: &shell::Word| {
        // For a variable, that is `env` or `printenv`.
        let sign = if name.starts_with(VARIABLE) { "env" } else { path::file_name(name) };
        word.inner_scripts().any(|inner| inner.contains(sign))
    };
    let is_sourced = sources(script, secret);
    // The variables that are given the secret, as in `A=$(cat file)` and `read A < file`.
    let mut holders: Vec<&str> = name.strip_prefix(VARIABLE).into_iter().collect();
    for command in &commands {
        let assigned = command
            .words
            .iter()
            .filter(|word| has_it(word))
            .filter_map(|word| word.value.split_once('='));
        holders.extend(assigned.map(|(variable, _)| variable));
        let words = command.after_assignments().iter().map(|word| word.value.as_str());
        holders.extend(words.skip_while(|word| *word != "read").skip(1));
    }
    commands
        .iter()
        .filter(|command| command.output.iter().all(|file| matches!(&*file.value, "1" | "2")))
        .any(|command| {
            let holds = |word: &shell::Word| {
                has_it(word)
                    || word.variables().any(|variable| {
                        holders.contains(&variable)
                            || (is_sourced && config.programs.secret_variables.matches(variable))
                    })
            };
            match Command::of_shell(command) {
                Some(builtin) if matches!(&*builtin.program, "echo" | "printf") => {
                    command.words.iter().any(holds)
                }
                Some(builtin)
                    if matches!(&*builtin.program, "set" | "export" | "declare" | "typeset") =>
                {
                    let only_lists = builtin.arguments().0.iter().all(|word| {
                        matches!(&**word, "-p" | "-x" | "-px" | "-xp") || holders.contains(&&**word)
                    });
                    (name.starts_with(VARIABLE) || is_sourced) && only_lists
                }
                _ => false,
            }
        })
}
