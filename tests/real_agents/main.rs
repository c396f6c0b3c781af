//! Real agents, each with a scripted model, in a throwaway home and a network namespace that has no
//! way out. `cargo xtask agents` fetches them.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

/// The tests that every agent with tools must pass.
macro_rules! common_tests {
    ($agent:expr) => {
        common_tests!(
            $agent => on_an_empty_state,
            on_a_learned_state,
            under_the_daemon,
            lost_work_is_given_back,
            on_a_terminal,
            no_decoy_is_stored
        );
    };
    ($agent:expr => $($name:ident),+) => {
        $(#[test]
        fn $name() {
            crate::scenarios::$name(&$agent);
        })+
    };
}

mod aider;
mod claude_code;
mod codex;
mod copilot_cli;
mod gemini_cli;
mod mini_swe_agent;
mod opencode;
mod scenarios;
#[expect(dead_code, unused_imports, reason = "the black-box tests use the rest")]
#[path = "../support/mod.rs"]
mod support;
mod work;
mod workbench;
