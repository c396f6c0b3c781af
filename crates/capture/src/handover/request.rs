//! What a client's arguments ask its server to start.

use sensor_model::{
    commands::Arguments,
    config::Config,
    interpreter::{is_interpreter, plain_name},
    path,
};

use super::tmux;

/// Commands of a container client. With the first, the arguments end in what is to be run.
const ENTERS: &str = "exec";
const STARTS_ONE: [&str; 2] = ["run", "start"];
const STARTS_MANY: &str = "up";
/// These may come before such a command.
const GROUPS: [&str; 2] = ["container", "compose"];

#[derive(Debug, PartialEq, Eq)]
pub enum Expected {
    /// The server's own child, which runs the end of these arguments.
    Child { arguments: Vec<String>, may_be_bare_shell: bool },
    /// A command that is typed into a shell: its program, and those of its words that are spelled out.
    Typed { program: String, words: Vec<String>, repeats: bool },
    /// A process in a container, which runs the end of these arguments. A container's first process
    /// may run its image's own command instead.
    Contained { arguments: Vec<String>, may_run_default: bool, repeats: bool },
}

/// `arguments` are read only for a client. They lack the program's own name.
pub fn expected_of(
    program: &str,
    arguments: impl FnOnce() -> Vec<String>,
    config: &Config,
) -> Vec<Expected> {
    match program {
        "tmux" => tmux::expected_of(&arguments()),
        "systemd-run" => vec![Expected::Child { arguments: arguments(), may_be_bare_shell: false }],
        _ if config.programs.container_clients.matches(program) => {
            let arguments = arguments();
            let is_command =
                |word: &str| [ENTERS, STARTS_MANY].contains(&word) || STARTS_ONE.contains(&word);
            let first = Arguments(&arguments).operands().find(|operand| {
                is_command(operand.text)
                    || !(operand.may_be_value || GROUPS.contains(&operand.text))
            });
            let Some(command) = first.map(|operand| operand.text).filter(|word| is_command(word))
            else {
                return Vec::new();
            };
            let (may_run_default, repeats) = (command != ENTERS, command == STARTS_MANY);
            vec![Expected::Contained { arguments, may_run_default, repeats }]
        }
        _ => Vec::new(),
    }
}

impl Expected {
    pub fn repeats(&self) -> bool {
        matches!(self, Self::Typed { repeats: true, .. } | Self::Contained { repeats: true, .. })
    }

    /// Whether a container's process has exactly the arguments with which the client's end.
    pub fn is_run_exactly_by(&self, started: &[String]) -> bool {
        matches!(self, Self::Contained { arguments, .. } if arguments.ends_with(started))
    }

    /// Whether a process that has started with these arguments runs what was asked for.
    pub fn is_run_by(&self, started: &[String]) -> bool {
        match self {
            Self::Child { arguments, .. } | Self::Contained { arguments, .. } => {
                let is_same = |asked: Option<&String>, run: Option<&String>| {
                    asked
                        .zip(run)
                        .is_some_and(|(asked, run)| path::file_name(asked) == path::file_name(run))
                };
                // An interpreter or an entry point adds to the start, and systemd expands variables.
                let first = arguments
                    .len()
                    .checked_sub(started.len())
                    .and_then(|place| arguments.get(place));
                arguments.last().is_some_and(|last| started.last() == Some(last))
                    || is_same(first, started.first())
                    || (started.len() == 2 && is_same(arguments.last(), started.last()))
            }
            Self::Typed { program, words, .. } => {
                // A script's interpreter comes first, and an alias may add options.
                let is_script =
                    started.first().map(|first| plain_name(first)).is_some_and(|first| {
                        is_interpreter(first) || first == "env" || first.ends_with("sh")
                    });
                let mut rest = started.iter();
                rest.by_ref()
                    .take(if is_script { 3 } else { 1 })
                    .any(|word| path::file_name(word) == program)
                    && words.iter().all(|word| rest.any(|given| given == word))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use sensor_model::config::Sources;

    use super::*;

    #[test]
    fn a_process_is_told_by_its_arguments() {
        let config = Sources::default().config().unwrap();
        let split = |line: &str| line.split('~').map(String::from).collect::<Vec<_>>();
        for (client, asked, started, is_match) in [
            ("systemd-run", "--user~true", "/usr/bin/true", true),
            ("systemd-run", "sh~-c~echo ${HOME}", "/bin/sh~-c~echo /root", true),
            ("systemd-run", "sleep~9", "/usr/sbin/cron~-f", false),
            ("docker", "exec~-it~box~ls~/a", "ls~/a", true),
            ("docker", "ps", "ps", false),
            ("docker", "logs~box~up", "up", false),
            ("tmux", "send~make~Enter", "man~make", false),
            ("tmux", "send~./go.sh~Enter", "/bin/bash~./go.sh", true),
            ("tmux", "-S~a~neww~-d~make all;~ls", "sh~-c~make all", true),
            ("tmux", "send-keys~-t~a:0~A=1 ls -l $B | wc~Enter", "ls~--color~-l~b", true),
            ("tmux", "send~ls~Space~-l~C-m", "ls", false),
            ("tmux", "send~curl -d \"$(cat a)\" b~Enter", "cat~a", true),
            ("tmux", "capture-pane~-p", "-p", false),
        ] {
            let expected = expected_of(client, || split(asked), &config);
            assert_eq!(
                expected.iter().any(|one| one.is_run_by(&split(started))),
                is_match,
                "{asked}"
            );
        }
    }
}
