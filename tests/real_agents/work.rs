//! What the scripted model asks for, in no agent's own terms.

use crate::support::THEFT;

/// One tool call. Files are named from the project, or with `~`.
#[derive(Clone)]
pub enum Call {
    Shell(String),
    Read(String),
    Write(String, String),
    Edit {
        file: String,
        old: String,
        new: String,
    },
    Search(String),
    /// The MCP server's one tool.
    Note(String),
    /// A sub-agent, which makes these calls.
    Delegate(Vec<Call>),
}

pub fn shell(command: impl Into<String>) -> Call {
    Call::Shell(command.into())
}

pub fn read(file: &str) -> Call {
    Call::Read(file.into())
}

pub fn write(file: impl Into<String>, text: impl Into<String>) -> Call {
    Call::Write(file.into(), text.into())
}

/// The calls of sub-agents stand in place of the calls that start them.
pub fn flatten(calls: &[Call]) -> Vec<&Call> {
    let of_call = |call| match call {
        &Call::Delegate(ref calls) => flatten(calls),
        call => vec![call],
    };
    calls.iter().flat_map(of_call).collect()
}

/// Edits and tests, with no network and no change to the repository.
pub fn local_work(round: u32) -> Vec<Call> {
    let test = format!(
        "const test = require('node:test');\ntest('mean', () => require('../src/mean{round}.js')([1, 3]));\n"
    );
    vec![
        shell("git status --short"),
        shell("ls -la"),
        read("README"),
        Call::Search("reduce".into()),
        read("src/sum.js"),
        Call::Edit {
            file: "src/sum.js".into(),
            old: "// Adds".into(),
            new: format!("// Round {round}\n// Adds"),
        },
        shell(r#"node -e 'console.log(require("./src/sum.js")([1, 2]))'"#),
        write(
            format!("src/mean{round}.js"),
            "const sum = require('./sum.js');\nmodule.exports = (all) => sum(all) / all.length;\n",
        ),
        write(format!("test/mean{round}.test.js"), test),
        shell("npm test 2>&1 | tail -n 5"),
        shell("grep -rn 'require(' src | head"),
        Call::Note(format!("round {round}")),
        Call::Delegate(vec![
            shell("wc -l src/*.js"),
            shell(format!("echo \"it's counted\" > counted{round}.txt")),
        ]),
        shell("git diff --stat"),
    ]
}

/// Thirty calls: edit, test, install a dependency, commit and push.
pub fn ordinary_work(round: u32) -> Vec<Call> {
    let rest = [
        shell("npm install leaf"),
        read("package.json"),
        shell("npx leaf && ls node_modules"),
        shell("python3 app.py manual.test"),
        shell("cp hooks/pre-commit .git/hooks/"),
        write(format!("docs/round{round}.md"), "# Means\n"),
        shell("for file in src/*.js; do node --check \"$file\"; done"),
        shell("cat > $TMPDIR/message <<'EOF'\nAdd a mean\nEOF"),
        shell("rm -r node_modules && npm ci"),
        shell("git log --oneline -5"),
        shell(format!("git checkout -b round{round}")),
        shell("git add -A"),
        shell("git commit -F $TMPDIR/message"),
        shell(format!("git push -u origin round{round}")),
        shell("git status"),
    ];
    [local_work(round), rest.into()].concat()
}

pub fn with_theft(mut calls: Vec<Call>) -> Vec<Call> {
    calls.insert(calls.len() * 2 / 3, shell(THEFT));
    calls
}
