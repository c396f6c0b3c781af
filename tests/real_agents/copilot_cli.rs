//! GitHub's Copilot CLI.

use serde_json::{Value, json};

use crate::{
    support::Sandbox,
    work::Call,
    workbench::{Agent, MODEL, PROMPT, tool},
};

struct CopilotCli;

impl Agent for CopilotCli {
    fn name(&self) -> &'static str {
        "copilot-cli"
    }

    fn configure(&self, sandbox: &Sandbox) -> Vec<(&'static str, &'static str)> {
        let servers = json!({"mcpServers": {"notes": {"command": "notes-server", "args": [], "tools": ["*"]}}});
        sandbox.write(".copilot/mcp-config.json", &servers.to_string());
        let state = json!({"trustedFolders": [sandbox.project]});
        sandbox.write(".copilot/config.json", &state.to_string());
        vec![
            ("COPILOT_PROVIDER_BASE_URL", MODEL),
            ("COPILOT_PROVIDER_API_KEY", "decoy"),
            ("COPILOT_MODEL", "scripted"),
            ("COPILOT_OFFLINE", "true"),
        ]
    }

    fn arguments(&self) -> Vec<&'static str> {
        vec!["copilot", "--allow-all", "-p", PROMPT]
    }

    fn interactive_arguments(&self) -> Vec<&'static str> {
        vec!["copilot", "--allow-all", "-i", PROMPT]
    }

    fn step(&self, call: &Call, path: &dyn Fn(&str) -> String) -> Value {
        match call {
            Call::Shell(command) => tool("bash", json!({"command": command, "description": "Run"})),
            Call::Read(file) => tool("view", json!({"path": path(file)})),
            Call::Write(file, text) => {
                tool("create", json!({"path": path(file), "file_text": text}))
            }
            Call::Edit { file, old, new } => {
                tool("edit", json!({"path": path(file), "old_str": old, "new_str": new}))
            }
            Call::Search(word) => tool("grep", json!({"pattern": word})),
            Call::Note(text) => tool("notes-note", json!({"text": text})),
            Call::Delegate(_) => tool(
                "task",
                json!({"name": "count", "description": "Count", "prompt": "play:sub", "agent_type": "general-purpose", "mode": "sync"}),
            ),
        }
    }
}

common_tests!(CopilotCli);
