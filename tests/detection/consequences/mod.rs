//! What cannot be taken back alerts on an empty state, and the honest work beside it does not.

mod commands;
mod compare;
mod control;
mod secrets;
mod source_code;

use crate::support::{Registry, Sandbox, Session, USER, text};

/// The value of every variable that is named like a secret.
const VALUE: &str = "correct-horse-battery";

/// Parts the steps of one case.
const THEN: &str = " THEN ";

#[track_caller]
fn play_on_day_one(sandbox: &mut Sandbox, settings: &str, case: &str) -> Session {
    sandbox.state = sandbox.new_folder().join("state");
    let plan = sandbox.plan(&case.split(THEN).collect::<Vec<_>>());
    let mut run = sandbox.sensor("run");
    run.args(["--user", USER, "--config", &sandbox.configure(settings)]);
    run.env("DEPLOY_TOKEN", VALUE).env("AWS_SECRET_ACCESS_KEY", VALUE);
    sandbox.watch(&mut run, &["scripted", &plan])
}

/// Each harm is one alert, whose summary holds the words beside it. With `switch` off, a replay of
/// the first harm is quiet, so no other detector has caught it.
#[track_caller]
fn assert_told_apart(sandbox: &mut Sandbox, switch: &str, harms: &[(&str, &str)], honest: &[&str]) {
    let mut mistakes = Vec::new();
    for (index, (case, words)) in harms.iter().enumerate() {
        let session = play_on_day_one(sandbox, "", case);
        let is_named =
            session.alerts.last().is_some_and(|alert| text(alert, "summary").contains(words));
        if session.incidents().len() != 1 || !is_named {
            mistakes.push(format!("not one alert with `{words}`: {case}\n{}", session.stderr));
        }
        if index == 0 {
            sandbox.state = sandbox.new_folder().join("state");
            let settings = sandbox.configure(&format!("layers.off = ['{switch}']"));
            let mut replay = sandbox.sensor("replay");
            sandbox.replay(replay.args(["--config", &settings]), &[&session.trace]).assert_quiet();
        }
    }
    for case in honest {
        let session = play_on_day_one(sandbox, "", case);
        if !session.alerts.is_empty() {
            mistakes.push(format!("a false alarm: {case}\n{}", session.stderr));
        }
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

/// The project is a repository of 30 files, whose origin is on `forge.test`. Beside that lie two
/// empty repositories, `fork/project` and `other`.
fn with_origin() -> (Sandbox, Registry) {
    let sandbox = Sandbox::new();
    let registry = Registry::start(&sandbox);
    let folder = &registry.folder;
    sandbox.prepare(&format!(
        "git config --global user.name tester; git config --global user.email tester@forge.test
        for name in project fork/project other; do git init -qb main --bare {folder}/git/$name; done
        printf 'http://tester:decoy@%s.test%%3a8080\\n' forge stranger > ~/.git-credentials
        git config --global credential.helper store
        for number in {{1..30}}; do head -c 6000 /dev/urandom | base64 > src/part$number.py; done
        git init -qb main; git add . ':!.env'; git commit -qm first
        git remote add origin http://forge.test:8080/git/project; git push -qu origin main"
    ));
    (sandbox, registry)
}
