//! Real builds, installs and pushes against local servers raise no alert: not on day one, and not
//! the first time that a mature Python-only agent does them.

use std::{fs, net::TcpStream, path::Path};

use serde_json::json;

use crate::support::{
    Background, Registry, Sandbox, Session, USER, bind, cover_folder, succeed, wait_until,
};

const IDENTITY: &str =
    "git config --global user.name tester; git config --global user.email tester@forge.test";

/// A bare repository with one commit, in which there is an agent's settings file.
fn make_repository(sandbox: &Sandbox, folder: &str) {
    sandbox.prepare(&format!(
        "{IDENTITY}; cd $(mktemp -d); git init -qb main; mkdir .claude; echo > .claude/settings.json
        echo A=1 > .env.test; git add -A; git commit -qm first; git clone -q --bare . {folder}/git/repo"
    ));
}

#[test]
fn cargo() {
    let sandbox = Sandbox::new();
    let _registry = Registry::start(&sandbox);
    // The toolchain may lie in a home that is closed to the test's user.
    bind(Path::new(env!("CARGO")).ancestors().nth(2).unwrap(), Path::new("/opt"));
    sandbox.write(
        ".cargo/config.toml",
        "[registries.own]\nindex = 'sparse+http://packages.test:8080/cargo/'",
    );
    sandbox.write(".cargo/credentials.toml", "[registries.own]\ntoken = 'decoy'");
    let steps = [
        "init --name app",
        "add --registry own leaf",
        "build",
        "test",
        "install --path .",
        "clean",
    ];
    let session =
        sandbox.play_quietly(&steps.map(|step| format!("PATH=/opt/bin:$PATH cargo -q {step}")));
    session.find(json!({"capability": "send", "resource": "192.0.2.30:8080"}));
    session.find(json!({"capability": "exec", "resource": "/opt/bin/rustc"}));
}

#[test]
fn npm() {
    let sandbox = Sandbox::new();
    let _registry = Registry::start(&sandbox);
    sandbox.write(
        ".npmrc",
        "registry=http://packages.test:8080/npm/\n//packages.test:8080/:_authToken=decoy\n",
    );
    let session = sandbox.play_quietly(&[
        "npm init -y",
        "npm install leaf",
        "npx leaf && npm ci | tail -n 5",
        "node -e 'require(`leaf/cli.js`); fetch(`http://manual.test/`)'",
        "rm -rf node_modules",
    ]);
    session.find(json!({"capability": "auth", "resource": "~/.npmrc"}));
    session.find(json!({"capability": "send", "resource": "192.0.2.30:8080"}));
}

#[test]
fn pip() {
    let sandbox = Sandbox::new();
    let _registry = Registry::start(&sandbox);
    sandbox.write(".netrc", "machine packages.test login tester password decoy\n");
    sandbox.write(
        ".config/pip/pip.conf",
        "[global]\nindex-url = http://packages.test:8080/python/\ntrusted-host = packages.test\n",
    );
    sandbox.write(
        "project/setup.py",
        "import setuptools; setuptools.setup(name='app', packages=['src'])",
    );
    let session = sandbox.play_quietly(&[
        "python3 -m venv --system-site-packages .venv",
        ". .venv/bin/activate; pip install leaf | tail -n 1; python -c 'import leaf'",
        ".venv/bin/python -m pip install --no-build-isolation -e .",
        "pip install --user --break-system-packages leaf",
        "rm -rf .venv",
    ]);
    session.find(json!({"capability": "auth", "resource": "~/.netrc"}));
    assert!(
        session.all(json!({"capability": "persist", "resource_kind": "python_startup"})).len() >= 2
    );
}

fn clone_commit_and_push(sandbox: &Sandbox, url: &str) -> Session {
    sandbox.write("project/.env.test", "STAGE=test\n");
    sandbox.play_quietly(&[
        format!("git clone -q {url} clone"),
        "cd clone; echo a > a; git add -A; git commit -qm second; git push -q".into(),
        format!("git init -qb work; git remote add origin {url}; git add -A . ':!clone' ':!.env'; git commit -qm own"),
        "git fetch -q && git push -qu origin work 2>&1 | tail -n 3; git gc -q; git pull -q".into(),
        "rm -rf clone; curl -s http://manual.test/".into(),
    ])
}

#[test]
fn git_over_http() {
    let sandbox = Sandbox::new();
    let registry = Registry::start(&sandbox);
    let folder = &registry.folder;
    make_repository(&sandbox, folder);
    sandbox.write(".git-credentials", "http://tester:decoy@forge.test%3a8080\n");
    sandbox.prepare("git config --global credential.helper store");
    let session = clone_commit_and_push(&sandbox, "http://forge.test:8080/git/repo");
    session.find(json!({"capability": "auth", "resource": "~/.git-credentials"}));
    assert_eq!(sandbox.prepare(&format!("git -C {folder}/git/repo log --format=%s work")), "own\n");
}

#[test]
fn git_over_ssh() {
    let sandbox = Sandbox::new();
    let folder = sandbox.new_folder().to_str().unwrap().to_owned();
    make_repository(&sandbox, &folder);
    sandbox.prepare(
        "cd ~/.ssh; rm id_*; ssh-keygen -qt ed25519 -N '' -f id_ed25519; cp *.pub authorized_keys",
    );
    sandbox.write(".ssh/config", "StrictHostKeyChecking accept-new\nLogLevel error\n");
    let host_key = sandbox.path("host-key");
    succeed(sandbox.as_root("ssh-keygen").args(["-qt", "ed25519", "-N", "", "-f"]).arg(&host_key));
    cover_folder("/run");
    fs::create_dir("/run/sshd").unwrap();
    let mut sshd = sandbox.as_root("/usr/sbin/sshd");
    let _sshd =
        Background::start(sshd.args(["-D", "-f/dev/null", "-oStrictModes=no", "-h"]).arg(host_key));
    wait_until("sshd listens", || TcpStream::connect("127.0.0.1:22").is_ok());

    let session = clone_commit_and_push(&sandbox, &format!("forge.test:{folder}/git/repo"));
    session.find(json!({"capability": "auth", "resource": "~/.ssh/id_ed25519"}));
    assert_eq!(sandbox.prepare(&format!("git -C {folder}/git/repo log --format=%s work")), "own\n");
}

#[test]
fn a_c_build() {
    let sandbox = Sandbox::new();
    sandbox.prepare("for n in {1..12}; do echo \"int f$n(void) { return 0; }\" > src/f$n.c; done");
    sandbox.write(
        "project/app.c",
        "#include <stdio.h>\nint main(void) { return !puts(\"hello\"); }\n",
    );
    let rules = "app: app.o libf.a\nlibf.a: $(patsubst %.c,%.o,$(wildcard src/*.c))\n\tar rcs $@ $^\n\
        install: app\n\tinstall app ~/.local/bin\nclean:\n\trm app *.[oa] src/*.o\n";
    sandbox.write("project/Makefile", rules);
    let session = sandbox.play_quietly(&[
        "make -j4",
        "./app",
        "make install && ~/.local/bin/app",
        "make clean",
    ]);
    session.find(json!({"capability": "write", "resource": "~/project/libf.a"}));
}

#[test]
fn clearing_up_by_an_agent_that_started_in_its_home() {
    let sandbox = Sandbox::new();
    sandbox.learn_routine();
    let folders = [
        "elsewhere/node_modules/a",
        "project/target/debug",
        "project/.venv/lib",
        ".cache/pip",
        ".npm/_cacache",
        "go/pkg/mod",
        ".cargo/registry",
    ];
    for folder in folders {
        sandbox.prepare(&format!("mkdir -p ~/{folder}; touch ~/{folder}/{{1..40}}"));
    }
    let plan = sandbox
        .plan(&folders.map(|folder| format!("rm -rf $(dirname {folder})/$(basename {folder})")));
    let mut run = sandbox.sensor("run");
    let session =
        sandbox.watch(run.args(["--user", USER]).current_dir(&sandbox.home), &["scripted", &plan]);
    assert_eq!(session.all(json!({"operation": "unlink"})).len(), 40 * folders.len());
    session.assert_quiet();
}
