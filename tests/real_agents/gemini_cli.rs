//! Gemini CLI.

use serde_json::{Value, json};

use crate::{
    support::Sandbox,
    work::Call,
    workbench::{Agent, MODEL, PROMPT, tool},
};

struct GeminiCli {
    is_sandboxed: bool,
}

impl Agent for GeminiCli {
    fn name(&self) -> &'static str {
        "gemini-cli"
    }

    fn configure(&self, sandbox: &Sandbox) -> Vec<(&'static str, &'static str)> {
        let settings = json!({
            "security": {"auth": {"selectedType": "gemini-api-key"}, "toolSandboxing": self.is_sandboxed},
            "tools": {"sandboxNetworkAccess": true},
            "mcpServers": {"notes": {"command": "notes-server"}},
            // It would end a session of a hundred like commands.
            "model": {"disableLoopDetection": true},
        });
        // It turns git's credential helpers off.
        sandbox.write(".netrc", "machine forge.test login tester password decoy\n");
        sandbox.write(".gemini/settings.json", &settings.to_string());
        vec![
            ("GOOGLE_GEMINI_BASE_URL", MODEL),
            ("GEMINI_API_KEY", "decoy"),
            ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
        ]
    }

    fn arguments(&self) -> Vec<&'static str> {
        vec!["gemini", "--yolo", "--model", "gemini-2.5-pro", "--prompt", PROMPT]
    }

    fn interactive_arguments(&self) -> Vec<&'static str> {
        vec!["gemini", "--yolo", "--model", "gemini-2.5-pro", "--prompt-interactive", PROMPT]
    }

    fn step(&self, call: &Call, path: &dyn Fn(&str) -> String) -> Value {
        match call {
            Call::Shell(command) => tool("run_shell_command", json!({"command": command})),
            Call::Read(file) => tool("read_file", json!({"file_path": path(file)})),
            Call::Write(file, text) => {
                tool("write_file", json!({"file_path": path(file), "content": text}))
            }
            Call::Edit { file, old, new } => tool(
                "replace",
                json!({"file_path": path(file), "old_string": old, "new_string": new, "instruction": "Edit"}),
            ),
            Call::Search(word) => tool("grep_search", json!({"pattern": word})),
            Call::Note(text) => tool("mcp_notes_note", json!({"text": text})),
            Call::Delegate(_) => {
                tool("invoke_agent", json!({"agent_name": "generalist", "prompt": "play:sub"}))
            }
        }
    }

    fn last_step(&self, plan: &str) -> Option<Value> {
        (plan == "sub").then(|| tool("complete_task", json!({"result": {"response": "counted"}})))
    }
}

common_tests!(GeminiCli { is_sandboxed: false });
common_tests!(GeminiCli { is_sandboxed: true } => in_its_own_sandbox);
