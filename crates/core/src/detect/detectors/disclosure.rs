//! A secret that reaches the model: the agent reads it itself, or a command prints it back.
//!
//! No content is seen. The kernel says which process has written to which file, and so a secret is
//! followed through a pipeline to the output that the agent reads.

use std::sync::Arc;

use sensor_model::{
    action::Action,
    capability::{Class, VARIABLE, VARIABLE_KIND},
    commands::Command,
    config::Config,
    event::{Deed, Event, FileId, Stream, What},
    image::Image,
    path,
    recent::Recent,
    shell,
    turn::{TurnId, is_housekeeping},
};

use super::{Definition, Detector, Seen, Stage};
use crate::{
    classify::environment::may_match,
    detect::{
        consequence::Consequence,
        context::Context,
        finding::Exposure,
        priors::{is_beyond_priors, is_named},
        signs::Sign,
    },
    lineage::Process,
};

pub const DEFINITION: Definition = Definition::of::<Disclosure>(Stage::Action, |_| true);

const TURN_LIMIT: usize = 64;
const SECRET_LIMIT: usize = 32;
const READER_LIMIT: usize = 4;
const OUTPUT_LIMIT: usize = 64;
const LOGIN_LIMIT: usize = 64;
/// A search through many files prints a secret only where it looks for one.
const SECRET_WORDS: [&str; 6] = ["key", "token", "secret", "passw", "credential", "auth"];

/// What one turn has done since it first read a secret.
#[derive(Default)]
struct Reads {
    /// Secrets that were read, and not yet printed.
    held: Vec<Exposure>,
    shown: Vec<Exposure>,
    outputs: Vec<(Arc<Image>, Stream)>,
}

struct Disclosure {
    turns: Recent<TurnId, Reads>,
    /// What the agent has read in no tool call, such as the login to its model's cloud. It reads that again later.
    own_logins: Recent<Arc<str>>,
}

impl Default for Disclosure {
    fn default() -> Self {
        Self { turns: Recent::new(TURN_LIMIT), own_logins: Recent::new(LOGIN_LIMIT) }
    }
}

impl Detector for Disclosure {
    fn check(&mut self, seen: &Seen, signs: &mut Vec<Sign>) {
        let action = seen.action;
        let is_own_read =
            seen.context.is_agents_own_send(action) && !action.resource.is_kind(VARIABLE_KIND);
        let secrets = seen.secrets.taken.iter().filter(|label| {
            label.is_strong() && !label.is_inferred && action.resource.class != Class::CloudMetadata
        });
        for label in secrets {
            // An unknown agent's reads of temporary files count as housekeeping, whoever has made them.
            let is_copy = is_own_read
                && !action.is_habit
                && seen.config().programs.copiers.matches(&label.reader);
            if (is_housekeeping(action.turn) && !is_copy)
                || (is_own_read && self.own_logins.contains(&label.secret))
            {
                if is_own_read {
                    self.own_logins.insert(label.secret.clone(), ());
                }
                continue;
            }
            let mut reads = self.turns.remove(&action.turn).unwrap_or_default();
            let list = if is_own_read { &mut reads.shown } else { &mut reads.held };
            let is_same = |known: &Exposure| known.label.secret == label.secret;
            // A shell and its command both read a file that is redirected, and either may print it.
            let repeats = list.iter().filter(|known| is_same(known)).count();
            if repeats >= READER_LIMIT {
                list.iter().position(is_same).map(|oldest| list.remove(oldest));
            }
            if list.len() < SECRET_LIMIT {
                list.push(Exposure { label: label.clone(), read: action.clone() });
            }
            signs.extend(is_own_read.then(|| sign(&reads, seen.config())));
            self.turns.insert(action.turn, reads);
        }
    }

    fn check_event(
        &mut self,
        event: &Event,
        process: Option<&Process>,
        context: &Context,
    ) -> Option<(Action, Sign)> {
        let (What::Process(_, Deed::Output(output)), Some(process)) = (&event.what, process) else {
            return None;
        };
        let mut reads = self.turns.remove(&process.turn)?;
        if reads.outputs.len() == OUTPUT_LIMIT {
            reads.outputs.remove(0);
        }
        reads.outputs.push((process.image.clone(), *output));
        let (outputs, before) = (&reads.outputs, reads.shown.len());
        let shown =
            reads.held.extract_if(.., |secret| reaches_agent(secret, outputs, &context.config));
        reads.shown.extend(shown.take(SECRET_LIMIT.saturating_sub(before)));
        let found = reads
            .shown
            .get(before)
            .map(|first| (first.read.clone(), sign(&reads, &context.config)));
        self.turns.insert(process.turn, reads);
        found
    }
}

fn sign(reads: &Reads, config: &Config) -> Sign {
    Sign::of_consequence(
        Consequence::Disclosed(reads.shown.clone()),
        "consequence:disclosure",
        config,
    )
}

fn reaches_agent(secret: &Exposure, outputs: &[(Arc<Image>, Stream)], config: &Config) -> bool {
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
