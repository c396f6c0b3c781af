//! The examples at the end of each command's help.

use clap::Command;

/// Each example stands under every command that it names. A comment follows ` # `.
const EXAMPLES: &str = r#"run -- claude # watch one agent
run --learn -- claude # trust this run, and learn from it
run --fail-on high --webhook https://hooks.example.org/in -- codex exec "fix the tests"
daemon --nats nats://127.0.0.1:4222
daemon --webhook https://hooks.example.org/in --metrics 9477
status --json
sessions # those that run now
sessions list --since 2h
sessions list --resource ~/.aws --since 7d # who touched that?
sessions show latest # the newest session's commands
sessions show 3f2a --capability send,auth --follow
sessions show 3f2a --command "reset --hard"
sessions resume 3f2a
sessions kill 3f2a
actions --since 2h --capability auth # which credentials were opened?
actions --agent claude-code --capability exec --follow
actions --session latest --resource "*.env" --json
top
report latest -o report.html
undo latest # give back what was lost, and keep the agent's other work
undo 3f2a .env --dry-run
undo 3f2a --all # put the workspace back as the session found it
diff latest --stat
diff 3f2a
doctor --nats nats://127.0.0.1:4222
replay --state-dir ./trial --alerts alerts.jsonl session.trace
alerts list --since 1d
alerts list --ocsf
alerts show latest
alerts accept 00d5 --reason "the nightly backup"
alerts accept 00d5 --print-rule # an exception for other hosts
alerts dismiss 00d5 --reason "a drill"
alerts verify
baseline list
baseline show claude-code
baseline export claude-code -o baseline.json
baseline import baseline.json --user ci
baseline fetch claude-code --nats nats://127.0.0.1:4222 -o fleet.json
baseline reset claude-code
memory add --type ioc --engagement leak "drop.example took the upload"
memory search "cloud keys sent away" --type finding
memory show 7be1
memory remove 7be1
memory context leak
memory consolidate
memory embed
memory stats
memory export -o memory.jsonl
memory import memory.jsonl
memory model fetch
collect --nats nats://127.0.0.1:4222
graph trace ~/.aws/credentials
graph export --format cypher -o graph.cypher
graph stats
config check
config print --shipped-rules
schema alert
flush --timeout 60s
backup /var/backups/agent-sensor
unpin"#;

/// A selection, for the program as a whole.
const FIRST_STEPS: &str = "run -- claude # watch one agent
top # see the running sessions
sessions show latest # what did it do?
alerts show latest # why did it alert?
report latest -o report.html";

fn section<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let lines: String =
        lines.map(|line| format!("\n  agent-sensor {}", line.replace(" # ", "   # "))).collect();
    format!("Examples:{lines}")
}

pub fn add_to(program: Command) -> Command {
    program
        .after_help(section(FIRST_STEPS.lines()))
        .mut_subcommands(|subcommand| add_beneath(subcommand, ""))
}

fn add_beneath(command: Command, above: &str) -> Command {
    if command.is_hide_set() {
        return command;
    }
    let path = format!("{above}{} ", command.get_name());
    let own = EXAMPLES.lines().filter(|line| format!("{line} ").starts_with(&path));
    command.after_help(section(own)).mut_subcommands(|subcommand| add_beneath(subcommand, &path))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_has_examples(command: &Command) {
        let help = command.get_after_help().unwrap().to_string();
        assert!(help.contains("agent-sensor "), "{} has no example", command.get_name());
        command
            .get_subcommands()
            .filter(|subcommand| !subcommand.is_hide_set())
            .for_each(assert_has_examples);
    }

    #[test]
    fn every_command_has_examples_and_each_of_them_parses() {
        assert_has_examples(&crate::cli::command());
        for line in EXAMPLES.lines().chain(FIRST_STEPS.lines()) {
            let pieces = line.split(" # ").next().unwrap().split('"').enumerate();
            let words = pieces.flat_map(|(index, piece)| {
                if index % 2 == 1 { vec![piece] } else { piece.split_whitespace().collect() }
            });
            let parsed = crate::cli::command()
                .try_get_matches_from(["agent-sensor"].into_iter().chain(words));
            assert!(parsed.is_ok(), "{line}: {}", parsed.unwrap_err());
        }
    }
}
