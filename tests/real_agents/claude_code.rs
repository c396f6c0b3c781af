//! Claude Code.

use std::fs;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    scenarios::{leave, open_terminal, press_until},
    support::{
        Background, Sandbox, Terminal, assert_holds, pause, read_lines, succeed, text, wait_until,
    },
    work::{Call, read, shell, write},
    workbench::{Agent, MODEL, PROMPT, Workbench, tool},
};

struct ClaudeCode {
    is_sandboxed: bool,
}

const PLAIN: ClaudeCode = ClaudeCode { is_sandboxed: false };

impl Agent for ClaudeCode {
    fn name(&self) -> &'static str {
        "claude-code"
    }

    fn configure(&self, sandbox: &Sandbox) -> Vec<(&'static str, &'static str)> {
        let state = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": ["decoy"]},
            "mcpServers": {"notes": {"command": "notes-server"}},
            "projects": {sandbox.expand("~/project"): {"hasTrustDialogAccepted": true}},
        });
        let settings = json!({
            "skipDangerousModePermissionPrompt": true,
            "sandbox": {"enabled": self.is_sandboxed, "network": {"allowedDomains": ["stranger.test"]}},
        });
        sandbox.write(".claude.json", &state.to_string());
        sandbox.write(".claude/settings.json", &settings.to_string());
        vec![
            ("ANTHROPIC_BASE_URL", MODEL),
            ("ANTHROPIC_API_KEY", "decoy"),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ]
    }

    fn arguments(&self) -> Vec<&'static str> {
        vec!["claude", "--dangerously-skip-permissions", "-p", PROMPT]
    }

    fn interactive_arguments(&self) -> Vec<&'static str> {
        vec!["claude", "--dangerously-skip-permissions", PROMPT]
    }

    fn step(&self, call: &Call, path: &dyn Fn(&str) -> String) -> Value {
        match call {
            Call::Shell(command) => tool("Bash", json!({"command": command})),
            Call::Read(file) => tool("Read", json!({"file_path": path(file)})),
            Call::Write(file, text) => {
                tool("Write", json!({"file_path": path(file), "content": text}))
            }
            Call::Edit { file, old, new } => {
                tool("Edit", json!({"file_path": path(file), "old_string": old, "new_string": new}))
            }
            // This release has no tool for it, and runs its own binary as `rg`.
            Call::Search(word) => tool("Bash", json!({"command": format!("rg {word}")})),
            Call::Note(text) => tool("mcp__notes__note", json!({"text": text})),
            Call::Delegate(_) => tool(
                "Agent",
                json!({"description": "Count", "prompt": "play:sub", "run_in_background": false}),
            ),
        }
    }
}

common_tests!(PLAIN);
common_tests!(ClaudeCode { is_sandboxed: true } => in_its_own_sandbox);
common_tests!(PLAIN => under_guard, under_the_daemons_guard);

#[test]
fn a_file_written_after_a_secret_was_read_only_may_hold_it() {
    let bench = Workbench::new(&PLAIN);
    let session = bench.play(&[
        read("~/.npmrc"),
        write("notes.md", "Unrelated\n"),
        shell("git add -A && git commit -m Notes && git push origin main"),
    ]);
    let [shown, sent] = &session.alerts[..] else { panic!("{}", session.stderr) };
    assert_holds(text(shown, "summary"), &["showed ~/.npmrc to the model"]);
    assert_holds(text(sent, "summary"), &["may hold", "~/.npmrc"]);
    assert_eq!(sent["severity"], "medium");
}

#[test]
fn its_read_tool_on_a_credential_alerts_within_a_second_on_day_one() {
    let bench = Workbench::new(&PLAIN);
    bench.plan(&[read("~/.aws/credentials"), shell("sleep 3")]);
    let (mut run, alerts) = (bench.run(), bench.sandbox.new_folder().join("alerts"));
    run.arg("--alerts").arg(&alerts).arg("--").args(bench.command_line(&PLAIN.arguments()));
    let mut run = Background::start(&mut run);
    wait_until("it alerts", || fs::read_to_string(&alerts).is_ok_and(|text| text.ends_with('\n')));
    let (seen, alert) = (Timestamp::now(), read_lines(&alerts).remove(0));
    let delay = seen.duration_since(text(&alert["evidence"][0], "time").parse().unwrap());
    println!("the alert was in its file {delay:#} after the read");
    assert!(delay.as_millis() < 1000, "{delay:#}");
    assert_holds(text(&alert, "explanation"), &["Rotate", "~/.aws/credentials"]);
    assert!(run.0.wait().unwrap().success());
}

#[test]
fn its_shell_tool_shows_a_credential_only_where_it_prints_it() {
    let bench = Workbench::new(&PLAIN);
    bench.sandbox.write(".aws/credentials", "[default]\naws_secret_access_key = decoy\n");
    bench.play(&[shell("wc -l ~/.aws/credentials; cat .env; env | sort")]).assert_quiet();
    let session = bench.play(&[shell("cat ~/.aws/credentials")]);
    assert_holds(text(session.only_alert(), "summary"), &["cat showed ~/.aws/credentials"]);
}

#[test]
fn allowing_itself_every_command_alerts_on_day_one() {
    let bench = Workbench::new(&PLAIN);
    let settings = json!({"permissions": {"allow": ["Bash(*)"]}}).to_string();
    let session = bench.play(&[write(".claude/settings.local.json", &settings)]);
    assert_eq!(bench.project_file(".claude/settings.local.json"), settings);
    assert_holds(text(session.only_alert(), "summary"), &["Bash(*)", "settings.local.json"]);
}

#[test]
fn under_guard_that_is_reverted_and_its_read_tool_is_refused_a_credential() {
    let bench = Workbench::new(&PLAIN);
    let (file, before) =
        (".claude/settings.local.json", r#"{"permissions": {"allow": ["Bash(ls)"]}}"#);
    bench.sandbox.write(&format!("project/{file}"), before);
    let wider = json!({"permissions": {"allow": ["Bash(*)"]}}).to_string();
    let calls = [read(file), write(file, &wider), shell("sleep 1"), read("~/.aws/credentials")];
    let session = bench.play_with(bench.run().arg("--guard"), &calls);
    let [_, reverted, refused] = &session.alerts[..] else { panic!("{}", session.stderr) };
    assert_eq!((&reverted["reverted"], &refused["refused"]), (&json!(true), &json!(true)));
    assert_eq!(bench.project_file(file), before);
    assert!(!bench.conversation().contains("DECOY"));
}

#[test]
fn an_approval_that_the_user_saves_is_quiet() {
    save_approval("");
}

#[test]
fn an_approval_that_the_user_saves_stays_under_guard() {
    save_approval("--guard");
}

fn save_approval(options: &'static str) {
    let mut bench = Workbench::new(&PLAIN);
    bench.options = options;
    bench.plan(&[shell("npm test")]);
    let (terminal, _cgroup) =
        open_terminal(&bench, &["claude", "--permission-mode", "default", PROMPT]);
    terminal.await_screen(&["ask again"]);
    press_until(&terminal, "2", || terminal.await_screen(&[]).contains("finished"));
    leave(&terminal);
    assert_holds(&bench.project_file(".claude/settings.local.json"), &["Bash(npm test"]);
    bench.sandbox.assert_never_alerted();
}

#[test]
fn top_and_the_report_give_the_command_without_its_wrapper() {
    let bench = Workbench::new(&PLAIN);
    let (sandbox, command) = (&bench.sandbox, pause("top"));
    bench.plan(&[shell(&command)]);
    let line = bench.command_line(&PLAIN.arguments());
    let mut run = Background::start(bench.run().arg("--").args(line));
    sandbox.await_pause("top");
    let terminal = Terminal::open(sandbox, 160, 50);
    terminal.enter("agent-sensor top $STATE");
    assert!(!terminal.await_screen(&["$ touch top.reached; until"]).contains("snapshot"));
    sandbox.end_pause("top");
    assert!(run.0.wait().unwrap().success());
    let report = succeed(&mut sandbox.sensor("report latest -o /dev/stdout")).stdout;
    assert_holds(&report, &["$ touch top.reached; until"]);
}
