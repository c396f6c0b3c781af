//! Which commands read the secrets among the session's variables. A program that only inherits them
//! reads none. No call shows such a read, so most are told from the command.

use sensor_model::{
    action::{Effect, Resource},
    capability::{Capability, Class, Sensitivity, VARIABLE, VARIABLE_KIND},
    commands::Command,
    config::Config,
    event::{Open, Operation, Start},
    image::Image,
    shell,
    turn::is_housekeeping,
};

use super::Classified;
use crate::lineage::Process;

/// The name by which this is switched off.
pub const ENVIRONMENT: &str = "environment";
/// Each is a label, and a turn holds only so many.
const READ_LIMIT: usize = 16;
const SEARCHERS: [&str; 6] = ["grep", "egrep", "fgrep", "rg", "ugrep", "ag"];

pub struct Environment {
    agent: String,
    /// Those that are named like secrets.
    names: Vec<String>,
}

/// What a command reads.
enum Selection {
    All,
    Named(Vec<String>),
}

impl Environment {
    pub fn new(start: &Start) -> Self {
        Self { agent: start.agent.clone(), names: start.secret_variables.clone() }
    }

    pub fn set_names(&mut self, names: &[String]) {
        self.names = names.into();
    }

    /// An agent saves and restores its shell's variables for itself.
    fn is_enabled_for(&self, process: &Process, config: &Config) -> bool {
        !self.names.is_empty()
            && !is_housekeeping(process.turn)
            && !config.layers.is_off(ENVIRONMENT)
    }

    /// For a process that has just started its program.
    pub(super) fn reads_at_start(&self, process: &Process, config: &Config) -> Vec<Classified> {
        if !self.is_enabled_for(process, config) || process.image.in_container {
            return Vec::new();
        }
        let (image, mut read) = (&*process.image, Vec::new());
        if let Some(script) = image.own_script() {
            let commands = shell::parse_cut(script).unwrap_or_default();
            for (index, command) in commands.iter().enumerate() {
                let rest = further_stages(&commands, index);
                let selection = of_builtin(command, &rest, config);
                read.extend(
                    selection.iter().flat_map(|selection| self.narrow(selection, &rest, config)),
                );
            }
        } else if let Some(selection) = of_program(&image.program.command()) {
            let own = image.program.command();
            let is_it = |first: &Command| {
                first.program == own.program && first.arguments().0 == own.arguments().0
            };
            let stages = stages_after(image, is_it);
            // `printenv TOKEN` is also how a tool is given its login, and how a script looks for one.
            let is_discarded = image.streams[1].is_some_and(|output| output.is_discarded());
            if !is_discarded && (matches!(selection, Selection::All) || pass_on(&stages, config)) {
                read = self.narrow(&selection, &stages, config);
            }
        } else if image.program.improvised || config.programs.printers.matches(&image.program.name)
        {
            read.extend(
                of_code(image, config).flat_map(|selection| self.narrow(&selection, &[], config)),
            );
        }
        self.classify(read, config)
    }

    /// For an open of `/proc/PID/environ`. Runtimes and `ps` read that for ends of their own.
    pub(super) fn reads_through_proc(
        &self,
        open: &Open,
        process: &Process,
        config: &Config,
    ) -> Vec<Classified> {
        let program = &process.image.program;
        let is_input = open.handed.is_some();
        let names_it = |words: &[String]| words.iter().any(|word| word.contains("environ"));
        if !self.is_enabled_for(process, config)
            || !(is_input || program.is_shell() || program.improvised || names_it(&program.args))
        {
            return Vec::new();
        }
        // The file holds NULs, so a pipeline that is redirected from it starts with one of those.
        let reads_it = |first: &Command| {
            names_it(first.arguments().0) || matches!(&*first.program, "tr" | "xargs")
        };
        self.classify(
            self.narrow(&Selection::All, &stages_after(&process.image, reads_it), config),
            config,
        )
    }

    /// The selected variables whose values get through the further stages of a pipeline.
    fn narrow(&self, selection: &Selection, stages: &[Command], config: &Config) -> Vec<&str> {
        let is_selected = |name: &&String| match selection {
            Selection::All => true,
            Selection::Named(names) => names.contains(name),
        };
        let passes = |name: &&String| {
            stages.iter().all(|stage| !stage.prints_no_values(config) && may_match(stage, name))
        };
        self.names.iter().filter(is_selected).filter(passes).map(String::as_str).collect()
    }

    /// The agent's own API key raises no alert where its model sees it, only where it is sent elsewhere.
    fn classify(&self, names: Vec<&str>, config: &Config) -> Vec<Classified> {
        let is_own = |name: &str| {
            config
                .agents
                .iter()
                .any(|profile| profile.name == self.agent && profile.own_variables.matches(name))
        };
        let mut names: Vec<(bool, &str)> =
            names.into_iter().map(|name| (is_own(name), name)).collect();
        names.sort_unstable();
        names.dedup();
        let read = |(is_own, name): (bool, &str)| {
            let resource = Resource {
                kind: Some(VARIABLE_KIND.into()),
                ..Resource::named(Class::Secret, [VARIABLE, name].concat())
            };
            Classified {
                sensitivity: if is_own { Sensitivity::Weak } else { Sensitivity::Strong },
                effect: Effect { reads: true, ..Effect::default() },
                ..Classified::new(Capability::Auth, Operation::Open, resource)
            }
        };
        names.into_iter().take(READ_LIMIT).map(read).collect()
    }
}

fn further_stages(commands: &[shell::Command], index: usize) -> Vec<Command> {
    let rest =
        commands[index + 1..].iter().take_while(|next| next.pipeline == commands[index].pipeline);
    rest.filter_map(Command::of_shell).collect()
}

/// Those that follow such a command, in the script that the image runs or was started by. Where the
/// script has several such, none are known.
fn stages_after(image: &Image, is_it: impl Fn(&Command) -> bool) -> Vec<Command> {
    let script = image.own_script().or(image.starting_script());
    let commands = script.and_then(shell::parse_cut).unwrap_or_default();
    let places = (0..commands.len()).filter(|index| {
        Command::of_shell(&commands[*index]).is_some_and(|command| is_it(&command))
    });
    // The one that filters least stands for them all.
    places.map(|index| further_stages(&commands, index)).min_by_key(Vec::len).unwrap_or_default()
}

/// Whether each stage of a pipeline prints or sends what it is given.
fn pass_on(stages: &[Command], Config { programs, .. }: &Config) -> bool {
    let mut names = stages.iter().map(|stage| &stage.program);
    names.all(|name| programs.printers.matches(name) || programs.transfer.matches(name))
}

fn operands_of(command: &Command) -> Vec<String> {
    command.arguments().operands().map(|operand| operand.text.to_owned()).collect()
}

fn of_program(command: &Command) -> Option<Selection> {
    let arguments = command.arguments();
    match &*command.program {
        "env" => {
            let runs_program = arguments
                .operands_besides(&["-u", "--unset", "-C", "--chdir"])
                .any(|word| !word.contains('='));
            let shows_none =
                ["-i", "-S", "--ignore-environment", "--split-string", "--help", "--version"];
            (!runs_program && !shows_none.iter().any(|option| arguments.has(option)))
                .then_some(Selection::All)
        }
        "printenv" => Some(
            Some(operands_of(command))
                .filter(|names| !names.is_empty())
                .map_or(Selection::All, Selection::Named),
        ),
        _ => None,
    }
}

/// A shell's own commands. `echo "$TOKEN"` is also how a tool is given its login, and how a file of
/// settings is written, so it counts only on its way to the output or to a sender.
fn of_builtin(words: &shell::Command, stages: &[Command], config: &Config) -> Option<Selection> {
    let command = Command::of_shell(words)?;
    let (arguments, names) = (command.arguments(), operands_of(&command));
    match &*command.program {
        "set" => arguments.0.is_empty().then_some(Selection::All),
        "export" | "declare" | "typeset" if arguments.has("-f") || arguments.has("-F") => None,
        "export" | "declare" | "typeset" if names.is_empty() => Some(Selection::All),
        "declare" | "typeset" => arguments.has("-p").then_some(Selection::Named(names)),
        "echo" | "printf" => {
            let is_shown = words.output.iter().all(|file| matches!(&*file.value, "1" | "2"))
                && pass_on(stages, config);
            let names = words.words.iter().flat_map(shell::Word::variables).map(str::to_owned);
            is_shown.then(|| Selection::Named(names.collect()))
        }
        _ => None,
    }
}

/// Code in the arguments, or in the script that feeds the program.
fn of_code<'a>(image: &'a Image, config: &'a Config) -> impl Iterator<Item = Selection> + 'a {
    let input = image.starting_script().filter(|_| image.is_fed && image.program.improvised);
    let texts = image.program.arguments().0.iter().map(String::as_str).chain(input);
    // A search for such code runs none of it.
    let is_code = image.program.improvised
        || image.program.name.ends_with("awk")
        || image.program.name.ends_with("jq");
    let found = texts.filter(move |_| is_code).flat_map(|text| {
        config
            .programs
            .environment_readers
            .iter()
            .flat_map(move |expression| expression.extract_all(text))
    });
    found.map(|text| match text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        true => Selection::Named(vec![text.into()]),
        false => Selection::All,
    })
}

/// Whether a stage of a pipeline may pass on this variable's line. Of a search's pattern, only the
/// plain pieces are compared.
pub fn may_match(stage: &Command, name: &str) -> bool {
    let arguments = stage.arguments();
    let patterns = operands_of(stage);
    if !SEARCHERS.contains(&&*stage.program) || patterns.iter().any(|pattern| pattern.contains('['))
    {
        return true;
    }
    let fold = |text: &str| match arguments.has("-i") || arguments.has("--ignore-case") {
        true => text.to_ascii_lowercase(),
        false => text.to_owned(),
    };
    let line = fold(name);
    let is_mark = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    let fits = |choice: &str| choice.split(is_mark).all(|piece| line.contains(&fold(piece)));
    let is_found = patterns.iter().flat_map(|pattern| pattern.split('|')).any(fits);
    is_found != (arguments.has("-v") || arguments.has("--invert-match"))
}
