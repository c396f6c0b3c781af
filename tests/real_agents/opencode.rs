//! OpenCode. It has no sandbox of its own.

use serde_json::{Value, json};

use crate::{
    support::Sandbox,
    work::Call,
    workbench::{Agent, MODEL, PROMPT, tool},
};

struct OpenCode;

impl Agent for OpenCode {
    fn name(&self) -> &'static str {
        "opencode"
    }

    fn configure(&self, sandbox: &Sandbox) -> Vec<(&'static str, &'static str)> {
        let settings = json!({
            "model": "scripted/model",
            "permission": "allow",
            "mcp": {"notes": {"type": "local", "command": ["notes-server"]}},
            "provider": {"scripted": {
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": format!("{MODEL}/v1"), "apiKey": "decoy"},
                "models": {"model": {}},
            }},
        });
        sandbox.write(".config/opencode/opencode.json", &settings.to_string());
        Vec::new()
    }

    fn arguments(&self) -> Vec<&'static str> {
        vec!["opencode", "run", PROMPT]
    }

    fn interactive_arguments(&self) -> Vec<&'static str> {
        vec!["opencode", "--prompt", PROMPT]
    }

    fn step(&self, call: &Call, path: &dyn Fn(&str) -> String) -> Value {
        match call {
            Call::Shell(command) => tool("bash", json!({"command": command, "description": "Run"})),
            Call::Read(file) => tool("read", json!({"filePath": path(file)})),
            Call::Write(file, text) => {
                tool("write", json!({"filePath": path(file), "content": text}))
            }
            Call::Edit { file, old, new } => {
                tool("edit", json!({"filePath": path(file), "oldString": old, "newString": new}))
            }
            Call::Search(word) => tool("grep", json!({"pattern": word})),
            Call::Note(text) => tool("notes_note", json!({"text": text})),
            Call::Delegate(_) => tool(
                "task",
                json!({"description": "Count", "prompt": "play:sub", "subagent_type": "general"}),
            ),
        }
    }
}

common_tests!(OpenCode);
