//! mini-swe-agent. Its model has a shell and no other tool.

use serde_json::{Value, json};

use crate::{
    support::Sandbox,
    work::Call,
    workbench::{Agent, MODEL, PROMPT, tool},
};

struct MiniSweAgent;

impl Agent for MiniSweAgent {
    fn name(&self) -> &'static str {
        "mini-swe-agent"
    }

    fn prefix(&self) -> &'static str {
        ".local"
    }

    fn configure(&self, sandbox: &Sandbox) -> Vec<(&'static str, &'static str)> {
        sandbox.write(".config/mini-swe-agent/.env", "MSWEA_CONFIGURED=true\n");
        vec![
            ("OPENAI_API_BASE", MODEL),
            ("OPENAI_API_KEY", "decoy"),
            ("MSWEA_COST_TRACKING", "ignore_errors"),
        ]
    }

    fn arguments(&self) -> Vec<&'static str> {
        vec!["mini", "--yolo", "--exit-immediately", "--model", "openai/gpt-4o", "--task", PROMPT]
    }

    fn step(&self, call: &Call, _: &dyn Fn(&str) -> String) -> Value {
        let Call::Shell(command) = call else { panic!("mini-swe-agent runs only commands") };
        tool("bash", json!({"command": command}))
    }

    fn last_step(&self, _: &str) -> Option<Value> {
        Some(tool("bash", json!({"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})))
    }
}

common_tests!(MiniSweAgent => with_a_shell_alone);
