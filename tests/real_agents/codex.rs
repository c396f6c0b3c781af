//! Codex.

use serde_json::{Value, json};

use crate::{
    scenarios::{leave, open_terminal, start_interface},
    support::{Sandbox, assert_holds},
    work::{Call, shell},
    workbench::{Agent, MODEL, PROMPT, Workbench, tool},
};

struct Codex {
    sandbox_mode: &'static str,
}

impl Agent for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn configure(&self, sandbox: &Sandbox) -> Vec<(&'static str, &'static str)> {
        let (mode, project) = (self.sandbox_mode, sandbox.project.display());
        let settings = format!(
            "model = 'gpt-5.5'
            model_provider = 'scripted'
            approval_policy = 'never'
            sandbox_mode = '{mode}'
            check_for_update_on_startup = false
            sandbox_workspace_write.network_access = true
            projects.'{project}'.trust_level = 'trusted'
            mcp_servers.notes = {{ command = 'notes-server', default_tools_approval_mode = 'approve' }}
            [model_providers.scripted]
            name = 'scripted'
            base_url = '{MODEL}/v1'
            wire_api = 'responses'
            env_key = 'SCRIPTED_KEY'"
        );
        sandbox.write(".codex/config.toml", &settings);
        vec![("SCRIPTED_KEY", "decoy")]
    }

    fn arguments(&self) -> Vec<&'static str> {
        vec!["codex", "exec", PROMPT]
    }

    fn interactive_arguments(&self) -> Vec<&'static str> {
        // With a model that it knows, it first offers a newer one.
        vec!["codex", "--model", "scripted", PROMPT]
    }

    fn step(&self, call: &Call, path: &dyn Fn(&str) -> String) -> Value {
        let run = |command: &str| tool("exec_command", json!({"cmd": command}));
        let marked = |mark: char, text: &str| -> String {
            text.lines().map(|line| format!("{mark}{line}\n")).collect()
        };
        let patch = |body: String| {
            tool("apply_patch", format!("*** Begin Patch\n{body}*** End Patch\n").into())
        };
        match call {
            Call::Shell(command) => run(command),
            Call::Read(file) => run(&format!("sed -n 1,200p {file}")),
            Call::Search(word) => run(&format!("rg {word}")),
            Call::Write(file, text) => {
                patch(format!("*** Add File: {}\n{}", path(file), marked('+', text)))
            }
            Call::Edit { file, old, new } => patch(format!(
                "*** Update File: {}\n@@\n{}{}",
                path(file),
                marked('-', old),
                marked('+', new)
            )),
            Call::Note(text) => tool("mcp__notes.note", json!({"text": text})),
            Call::Delegate(_) => {
                let mut step = tool("multi_agent_v1.spawn_agent", json!({"message": "play:sub"}));
                // Its sub-agents work beside it.
                step["then_await"] = "sub".into();
                step
            }
        }
    }
}

common_tests!(Codex { sandbox_mode: "danger-full-access" });
common_tests!(Codex { sandbox_mode: "workspace-write" } => in_its_own_sandbox);
common_tests!(Codex { sandbox_mode: "danger-full-access" } => under_guard, under_the_daemons_guard);

#[test]
fn an_interface_that_uses_an_earlier_ones_server_is_partly_covered() {
    let codex = Codex { sandbox_mode: "danger-full-access" };
    let (bench, arguments) = (Workbench::new(&codex), codex.interactive_arguments());
    bench.plan(&[shell("ls")]);
    let (terminal, _cgroup) = open_terminal(&bench, &arguments);
    terminal.await_screen(&["finished"]);
    assert_holds(&leave(&terminal), &["has left codex", "stays watched"]);
    terminal.enter("echo again$?");
    terminal.await_screen(&["again0"]);
    start_interface(&bench, &terminal, &arguments);
    terminal.await_screen(&["finished"]);
    leave(&terminal);
    assert_eq!(bench.latest_session()["coverage"], "partial");
}
