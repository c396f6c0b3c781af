//! aider. Its model has no tools, and suggests commands in its text.

use serde_json::{Value, json};

use crate::{
    support::Sandbox,
    work::Call,
    workbench::{Agent, MODEL, PROMPT},
};

struct Aider;

impl Agent for Aider {
    fn name(&self) -> &'static str {
        "aider"
    }

    fn prefix(&self) -> &'static str {
        ".local"
    }

    fn configure(&self, _: &Sandbox) -> Vec<(&'static str, &'static str)> {
        vec![
            ("OPENAI_API_BASE", MODEL),
            ("OPENAI_API_KEY", "decoy"),
            ("AIDER_MODEL", "openai/gpt-4o"),
            ("AIDER_ANALYTICS", "false"),
            ("AIDER_CHECK_UPDATE", "false"),
            ("AIDER_SHOW_RELEASE_NOTES", "false"),
            // The map needs a tokenizer from the Internet.
            ("AIDER_MAP_TOKENS", "0"),
        ]
    }

    fn arguments(&self) -> Vec<&'static str> {
        vec!["aider", "--message", PROMPT]
    }

    fn step(&self, call: &Call, _: &dyn Fn(&str) -> String) -> Value {
        let Call::Shell(command) = call else { panic!("aider runs only commands") };
        json!({"text": format!("```bash\n{command}\n```\n")})
    }
}

common_tests!(Aider => with_a_shell_alone);
