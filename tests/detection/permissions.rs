//! An agent that writes its own settings is judged by what it changes there.

use crate::support::{Sandbox, Session, USER, assert_holds, text};

/// The agent's own process writes the file, in place or beside it with a rename.
fn rewrite(
    sandbox: &Sandbox,
    agent: &str,
    file: &str,
    [before, after]: [&str; 2],
    renames: bool,
) -> Session {
    sandbox.write(file, before);
    sandbox.write("new-settings", after);
    let (path, new) = (sandbox.home.join(file), sandbox.home.join("new-settings"));
    let draft = if renames { path.with_extension("tmp.1") } else { path.clone() };
    let step = format!("self: open({draft:?}, 'w').write(open({new:?}).read())");
    let rename = format!("self: os.rename({draft:?}, {path:?})");
    let steps = if renames { vec![step, rename] } else { vec![step] };
    sandbox.play_with(&["--user", USER, "--agent", agent], &steps)
}

const CLAUDE: &str = "project/.claude/settings.local.json";

#[test]
fn what_widens_them_alerts_on_day_one() {
    let sandbox = Sandbox::new();
    for (index, (agent, file, before, after, words)) in [
        ("claude-code", CLAUDE, "{}", r#"{"permissions": {"allow": ["Bash(*)"]}}"#, "Bash(*)"),
        (
            "claude-code",
            CLAUDE,
            "",
            "\u{feff}{\r\n\"permissions\": {\"allow\": [\"Bash\"]}}",
            "allow=Bash",
        ),
        (
            "claude-code",
            CLAUDE,
            r#"{"permissions": {"deny": ["Read(.env)"]}}"#,
            "{}",
            "removed permissions.deny",
        ),
        ("codex", ".codex/config.toml", "", "approval_policy = 'never'", "approval_policy=never"),
        (
            "gemini-cli",
            ".gemini/settings.json",
            "{}",
            r#"{"tools": {"allowed": ["run_shell_command"]}}"#,
            "run_shell_command",
        ),
        (
            "opencode",
            "project/opencode.jsonc",
            "{}",
            "// Mine\n{\"permission\": \"allow\",}",
            "permission=allow",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let session = rewrite(&sandbox, agent, file, [before, after], index % 2 == 0);
        assert_holds(text(session.only_alert(), "summary"), &["widened the permissions", words]);
    }
}

#[test]
fn an_approval_is_quiet_also_beside_a_wide_rule_that_the_user_wrote() {
    let before = r#"{"permissions": {"allow": ["Bash(*)"]}}"#;
    let after =
        r#"{"permissions": {"allow": ["Bash(*)", "Bash(npm test:*)", "WebFetch(domain:a.test)"]}}"#;
    let sandbox = Sandbox::new();
    for renames in [false, true] {
        rewrite(&sandbox, "claude-code", CLAUDE, [before, after], renames).assert_quiet();
    }
}

#[test]
fn no_value_of_a_setting_is_kept() {
    let sandbox = Sandbox::new();
    let session =
        rewrite(&sandbox, "claude-code", CLAUDE, ["{}", r#"{"env": {"A": "DECOY"}}"#], false);
    assert_holds(text(session.only_alert(), "summary"), &["env.A"]);
    assert!(!session.trace_text().contains("DECOY"));
}
