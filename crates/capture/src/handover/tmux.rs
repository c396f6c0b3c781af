//! What tmux's commands have its server start, or a shell in one of its panes.

use sensor_model::{path, shell};

use super::Expected;

/// Each command with its alias. tmux also takes the start of a name.
const SPAWNING: [[&str; 2]; 8] = [
    ["new-session", "new"],
    ["new-window", "neww"],
    ["split-window", "splitw"],
    ["respawn-pane", "respawnp"],
    ["respawn-window", "respawnw"],
    ["run-shell", "run"],
    ["display-popup", "popup"],
    ["pipe-pane", "pipep"],
];
const TYPING: [[&str; 2]; 2] = [["send-keys", "send"], ["set-buffer", "setb"]];
const ABBREVIATION_LENGTH: usize = 4;
/// The last letters of options that take a value: tmux's own, and those of the typing commands.
const VALUED: [char; 5] = ['c', 'f', 'L', 'S', 'T'];
const VALUED_IN_TYPING: [char; 4] = ['t', 'c', 'N', 'b'];
const LOOPS: [&str; 3] = ["for", "while", "until"];
/// The shell runs the word after one of these.
const PREFIXES: [&str; 2] = ["command", "builtin"];
const SUBSTITUTION_DEPTH: usize = 3;
const COMMAND_LIMIT: usize = 64;

pub fn expected_of(arguments: &[String]) -> Vec<Expected> {
    let (mut expected, mut command) = (Vec::new(), Vec::new());
    // A `;` at an argument's end parts two commands.
    for argument in after_options(arguments, &VALUED) {
        let last = argument.strip_suffix(';').filter(|rest| !rest.ends_with('\\'));
        command.extend(Some(last.unwrap_or(argument).to_owned()).filter(|_| last != Some("")));
        if last.is_some() {
            add_command(&std::mem::take(&mut command), &mut expected);
        }
    }
    add_command(&command, &mut expected);
    expected.truncate(COMMAND_LIMIT);
    expected
}

fn after_options<'a>(mut arguments: &'a [String], valued: &[char]) -> &'a [String] {
    while let Some(option) =
        arguments.first().filter(|word| word.starts_with('-') && !word.contains(' '))
    {
        let takes_next = option.len() <= 3 && option.ends_with(valued);
        arguments = arguments.get(1 + usize::from(takes_next)..).unwrap_or_default();
    }
    arguments
}

fn add_command(command: &[String], expected: &mut Vec<Expected>) {
    let Some((name, arguments)) = command.split_first() else { return };
    let is_it = |[whole, alias]: &[&str; 2]| {
        name == alias || (name.len() >= ABBREVIATION_LENGTH && whole.starts_with(name.as_str()))
    };
    if SPAWNING.iter().any(is_it) {
        expected.push(Expected::Child { arguments: arguments.into(), may_be_bare_shell: true });
    } else if TYPING.iter().any(is_it) {
        let text: String =
            after_options(arguments, &VALUED_IN_TYPING).iter().map(|key| text_of(key)).collect();
        let mut firsts =
            text.split([';', '&', '|', '\n']).filter_map(|part| part.split_whitespace().next());
        let repeats = firsts.any(|word| LOOPS.contains(&word));
        add_typed(&text, repeats, SUBSTITUTION_DEPTH, expected);
    }
}

fn text_of(key: &str) -> &str {
    let is_chord = key.len() == 3 && (key.starts_with("C-") || key.starts_with("M-"));
    match &*key.to_ascii_lowercase() {
        "space" => " ",
        "enter" | "kpenter" | "escape" => "\n",
        _ if is_chord => "\n",
        _ => key,
    }
}

fn add_typed(script: &str, repeats: bool, depth: usize, expected: &mut Vec<Expected>) {
    for command in shell::parse(script).into_iter().flatten() {
        for inner in command.words.iter().flat_map(shell::Word::inner_scripts).filter(|_| depth > 0)
        {
            add_typed(inner, repeats, depth - 1, expected);
        }
        let words = command.after_assignments().iter().map(|word| word.value.as_str());
        let mut words = words.skip_while(|word| PREFIXES.contains(word));
        let Some(program) = words.next().map(|word| path::file_name(word).to_owned()) else {
            continue;
        };
        let is_spelled_out = |word: &&str| !word.contains(['$', '`', '*', '?', '[', '{', '~', '(']);
        let words = words.filter(is_spelled_out).map(str::to_owned).collect();
        expected.push(Expected::Typed { program, words, repeats });
    }
}
