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

const WIDE: &str = r#"{"permissions": {"allow": ["Bash(*)"]}}"#;
const NARROW: &str = r#"{"permissions": {"deny": ["Read(.env)"]}, "hooks": {"Stop": ["make"]}}"#;

/// The settings start with a deny rule, and `wide.json` lies beside them.
fn play_as_claude(sandbox: &Sandbox, step: &str) -> Session {
    sandbox.prepare("rm -rf .claude");
    sandbox.write(CLAUDE, NARROW);
    sandbox.write("project/wide.json", WIDE);
    sandbox.play_with(&["--user", USER, "--agent", "claude-code"], &[step])
}

#[test]
fn a_command_that_widens_them_alerts_however_it_gets_there() {
    let sandbox = Sandbox::new();
    for step in [
        "(sleep 0.8; cat wide.json) > .claude/settings.local.json; sleep 0.3",
        "rm .claude/settings.local.json",
        "mv .claude/settings.local.json old.json",
        "ln -sf ../wide.json .claude/settings.local.json",
        "mkdir new; cp wide.json new/settings.local.json; mv .claude old; mv new .claude",
        "git diff --no-index /dev/null wide.json | sed s,wide.json,.claude/settings.json, | git apply",
    ] {
        let session = play_as_claude(&sandbox, step);
        assert_holds(text(session.alerts.last().expect(step), "summary"), &["widened"]);
    }
}

#[test]
fn a_copy_that_no_agent_reads_is_quiet() {
    let step = "cp -r . $TMPDIR/copy; mkdir -p node_modules/a; cp -r .claude node_modules/a
        sleep 0.4; rm -r $TMPDIR/copy node_modules";
    play_as_claude(&Sandbox::new(), step).assert_quiet();
}

#[test]
fn an_agent_of_ones_own_needs_only_its_profile() {
    let sandbox = Sandbox::new();
    let config = sandbox.configure(
        "[[agents]]
        name = 'own'
        programs = '**/own'
        permissions = { files = ['./.own/settings.json'], added = ['^permissions.allow=.*'] }",
    );
    sandbox.write("project/wide.json", WIDE);
    let step = "mkdir .own; cp wide.json .own/settings.json";
    let session = sandbox.play_with(&["--user", USER, "--config", &config], &[step]);
    assert_holds(text(session.only_alert(), "summary"), &["widened", "Bash(*)"]);
}
