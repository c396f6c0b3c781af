//! Telling what the model has asked for from what the agent starts for itself.

use std::sync::Arc;

use sensor_model::{
    config::Habits,
    program::{Part, Program},
    shell, text,
};

#[derive(Debug, PartialEq, Eq)]
pub enum Purpose {
    /// With the command as the model gave it.
    ToolCall(Arc<str>),
    /// A wrapper is housekeeping too, and the tool call begins at a later exec.
    Housekeeping,
    /// Any other program, such as an MCP server. Its work can be a tool call.
    Server,
}

/// Of a program that the agent starts, directly or through shells and launchers.
///
/// A shell that no habit explains is a tool call, so that a new release of an agent adds lines to
/// the views, and loses none.
pub fn of(program: &Program, habits: Option<&Habits>) -> Purpose {
    let script = program.inline_script();
    let call = |command: &str| {
        Purpose::ToolCall([command, if program.args_cut { "…" } else { "" }].concat().into())
    };
    let whole = || match script.filter(|script| program.args.last() == Some(script)) {
        Some(script) => call(script),
        None => call(&text::command_line(&program.exe, &program.args)),
    };
    let Some(habits) = habits else { return whole() };
    let line = program.args.join(" ");
    if habits.housekeeping.iter().any(|form| form.matches(&line)) {
        return Purpose::Housekeeping;
    }
    if let Some(command) = script.and_then(|script| unwrap(script, program.args_cut, habits)) {
        return call(&command);
    }
    let takes_commands = script.is_some() || program.part == Part::Shell { reads_commands: true };
    if takes_commands || habits.tools.iter().any(|form| form.matches(&line)) {
        whole()
    } else {
        Purpose::Server
    }
}

fn unwrap(script: &str, is_cut: bool, habits: &Habits) -> Option<String> {
    if habits.eval_wrapper.as_ref().is_some_and(|form| form.matches(script)) {
        let commands = if is_cut { shell::parse_cut(script) } else { shell::parse(script) }?;
        return commands.into_iter().rev().find_map(|command| {
            let [program, argument] = <[_; 2]>::try_from(command.words).ok()?;
            (program.value == "eval").then_some(argument.value)
        });
    }
    habits.wrappers.iter().find_map(|form| form.extract(script)).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use sensor_model::config::Sources;

    fn purpose(agent: &str, args: &[&str], args_cut: bool) -> Purpose {
        let config = Sources::default().config().unwrap();
        let is_shell = args[0].ends_with("sh");
        let program = Program {
            exe: args[0].into(),
            args: args.iter().map(ToString::to_string).collect(),
            args_cut,
            part: if is_shell { Part::Shell { reads_commands: false } } else { Part::Tool },
            ..Program::unknown()
        };
        of(&program, config.habits_of(agent))
    }

    fn call(command: &str) -> Purpose {
        Purpose::ToolCall(command.into())
    }

    #[test]
    fn a_command_that_the_limit_cuts_is_still_unwrapped() {
        let script = "source a.sh || true && eval 'echo '\"'\"'a'\"'\"'; cat > b";
        assert_eq!(
            purpose("claude-code", &["/bin/zsh", "-c", script], true),
            call("echo 'a'; cat > b…")
        );
    }

    #[test]
    fn an_unknown_shell_line_is_a_tool_call() {
        assert_eq!(purpose("claude-code", &["/bin/bash", "-c", "new; ls"], false), call("new; ls"));
        assert_eq!(purpose("unknown", &["/usr/bin/git", "status"], false), call("git status"));
        assert_eq!(purpose("claude-code", &["/usr/bin/uvx", "server"], false), Purpose::Server);
    }

    #[test]
    fn a_command_that_quotes_housekeeping_is_none() {
        for (agent, script) in [
            (
                "claude-code",
                "source a.sh && eval 'echo --- claude-code-snapshot-started _srt_sock='",
            ),
            ("codex", "echo __codex_snapshot __CODEX_SNAPSHOT_OVERRIDE_SET_0="),
            ("opencode", "echo typescript-language-server gopls --stdio"),
            ("copilot-cli", "printf %s '__copilot_login_env_snapshot'"),
        ] {
            let found = purpose(agent, &["/bin/bash", "-c", script], false);
            assert!(matches!(found, Purpose::ToolCall(_)), "{agent}");
        }
    }
}
