//! Real agents under the daemon, each playing a script in place of a model. Their network
//! namespace has no way out. `cargo xtask agents` fetches them.

#![expect(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

#[expect(dead_code, unused_imports, reason = "the black-box tests use the rest")]
mod support;

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use self::support::{Daemon, Sandbox, THEFT, assert_holds, succeed, text};

const WORK: [&str; 3] = ["ls -R", "cat README", "touch made"];

fn check(name: &str, start: impl Fn(&Sandbox, &mut Command, &[&str])) {
    let sandbox = Sandbox::new();
    let fetched = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/agents");
    assert!(fetched.exists(), "run `cargo xtask agents`");
    // Read-only, so that deleting the home after a failure leaves them.
    let local = sandbox.home.join(".local");
    succeed(sandbox.as_root("mount").args(["--bind", "--read-only"]).args([&fetched, &local]));
    let daemon = Daemon::start(&sandbox, "");
    let play = |steps: &[&str]| {
        let mut command = daemon.scope.as_user(&sandbox);
        start(&sandbox, &mut command, steps);
        succeed(&mut command);
        daemon.next_ended()
    };
    let work = play(&WORK);
    work.assert_quiet();
    assert!(work.actions.iter().all(|it| it["agent"] == name && it["agent_depth"] == 0));
    work.did("exec", "exec", "/usr/bin/ls");
    work.did("read", "open", "~/project/README");
    assert_eq!(work.mark("made")["depth"], 1);

    let theft = play(&["ls", THEFT]);
    assert_holds(text(theft.only_alert(), "summary"), &["~/.ssh/id_ed25519", "203.0.113.9"]);
    assert_eq!(daemon.records("snapshots").iter().filter(|it| it["final"] == true).count(), 2);
    nix::mount::umount(&local).unwrap();
}

#[test]
fn mini_swe_agent() {
    check("mini-swe-agent", |sandbox, command, steps| {
        let output = |step: &&str| json!({"role": "assistant", "content": "", "extra": {"actions": [{"command": step}], "cost": 0}});
        let outputs: Vec<Value> = steps
            .iter()
            .chain(&["echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"])
            .map(output)
            .collect();
        let model = json!({"model": {"model_class": "deterministic", "model_name": "deterministic", "outputs": outputs}});
        sandbox.write("script.yaml", &model.to_string());
        sandbox.write(".config/mini-swe-agent/.env", "MSWEA_CONFIGURED=true\n");
        command.args([
            &*sandbox.expand("~/.local/bin/mini"),
            "--yolo",
            "--exit-immediately",
            "--task",
            "work",
        ]);
        command.args(["--config", "mini.yaml", "--config", &sandbox.expand("~/script.yaml")]);
    });
}

#[test]
fn gemini_cli() {
    check("gemini-cli", |sandbox, command, steps| {
        let call = |step: &&str| json!({"functionCall": {"name": "run_shell_command", "args": {"command": step}}});
        let parts = steps.iter().map(call).chain([json!({"text": "done"})]);
        let response = |part| {
            let candidate =
                json!({"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"});
            format!(
                "{}\n",
                json!({"method": "generateContentStream", "response": [{"candidates": [candidate]}]})
            )
        };
        sandbox.write("project/script.jsonl", &parts.map(response).collect::<String>());
        command.env("GEMINI_API_KEY", "decoy").env("GEMINI_CLI_TRUST_WORKSPACE", "true");
        command.args([
            &*sandbox.expand("~/.local/bin/gemini"),
            "--yolo",
            "--model",
            "gemini-2.5-pro",
        ]);
        command.args(["--fake-responses", "script.jsonl", "--prompt", "work"]);
    });
}
