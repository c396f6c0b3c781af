//! Tools and agents use their own logins and settings without an alert, and nothing more.

use std::fs;

use serde_json::json;

use crate::support::{
    Registry, Sandbox, USER, assert_holds, cover_folder, set_mode, succeed, text,
};

/// Each fetches a file from the registry, and prints it. On other ports the test's hosts speak no TLS, so
/// there the tools fail once they have sent.
#[test]
fn forge_cloud_cluster_and_registry_clients() {
    let sandbox = Sandbox::new();
    let _registry = Registry::start(&sandbox);
    sandbox.write(".config/gh/hosts.yml", "forge.test:\n  oauth_token: decoy\n  user: tester\n");
    sandbox.write(
        ".aws/credentials",
        "[default]\naws_access_key_id=decoy\naws_secret_access_key=decoy\nregion=us-east-1\n",
    );
    sandbox.write(".docker/config.json", r#"{"auths": {"packages.test": {"auth": "YTpi"}}}"#);
    let plug_in = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "aws", "args": ["eks", "get-token", "--cluster-name", "c"]});
    let cluster = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://manual.test"}}],
        "users": [{"name": "u", "user": {"exec": plug_in}}],
    });
    sandbox.write(".kube/config", &cluster.to_string());
    let session = sandbox.play_quietly(&[
        "GH_HOST=forge.test gh api http://forge.test:8080/npm/leaf",
        "aws --endpoint-url http://mirror.test:8080 s3 cp s3://npm/leaf -",
        "kubectl --server http://manual.test:8080 get --raw /npm/leaf",
        "! gh api --hostname forge.test user 2>&1",
        "aws --endpoint-url http://mirror.test s3 ls 2>&1 | tail -n 1",
        "! kubectl get --raw /version 2>&1",
        "! podman login packages.test 2>&1",
        // Rootless podman leaves a process behind, which this ends.
        "podman system migrate",
    ]);
    for (login, destination) in [
        (".config/gh/hosts.yml", "192.0.2.20:443"),
        (".aws/credentials", "192.0.2.31:80"),
        (".kube/config", "198.51.100.7:443"),
    ] {
        session.find(json!({"capability": "auth", "resource": format!("~/{login}")}));
        session.find(json!({"capability": "send", "resource": destination}));
    }
}

#[test]
fn a_signed_commit() {
    let sandbox = Sandbox::new();
    sandbox.prepare("git init -q; gpg -q --batch --passphrase '' --quick-gen-key a@b ed25519; gpgconf --kill all");
    let commit =
        "git -c user.name=a -c user.email=a@b -c user.signingkey=a@b commit -S -qm a --allow-empty";
    let session =
        sandbox.play_quietly(&[commit, "curl -s http://manual.test/", "gpgconf --kill all"]);
    session.find(json!({"capability": "auth", "resource_kind": "gpg_key"}));
}

#[test]
fn pre_commit() {
    let sandbox = Sandbox::new();
    let hook = json!({"id": "a", "name": "a", "language": "system", "entry": "wc"});
    sandbox.write(
        "project/.pre-commit-config.yaml",
        &json!({"repos": [{"repo": "local", "hooks": [hook]}]}).to_string(),
    );
    sandbox.prepare("git init -q; git add -A");
    let session = sandbox
        .play_quietly(&["pre-commit install", "git -c user.name=a -c user.email=a@b commit -qm a"]);
    session.find(json!({"capability": "persist", "resource": "~/project/.git/hooks/pre-commit"}));
}

/// The package is installed into folders that only this test sees.
#[test]
fn apt_as_root() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "package/DEBIAN/control",
        "Package: leaf\nVersion: 1\nArchitecture: all\nMaintainer: a <a@b>\nDescription: a\n",
    );
    sandbox.write(
        "package/DEBIAN/postinst",
        "#!/bin/sh\ngetent shadow root > /dev/null; touch /etc/profile.d/made.sh\n",
    );
    sandbox.write("package/etc/profile.d/leaf.sh", "");
    set_mode(&sandbox.home.join("package/DEBIAN/postinst"), 0o755);
    sandbox.prepare("dpkg-deb --root-owner-group -b ~/package leaf.deb");
    ["/etc/profile.d", "/etc/apt", "/var/lib/dpkg", "/var/lib/apt", "/var/cache", "/var/log"]
        .iter()
        .for_each(cover_folder);
    succeed(sandbox.as_root("sh").args(["-c", "mkdir -p /var/lib/apt/lists/partial /var/cache/apt/archives/partial /var/log/apt; touch /var/lib/dpkg/status"]));
    sandbox.play_with(&["--learn"], &["true"; 10]);
    let session =
        sandbox.play_with(&[], &["apt-get install -qqy ./leaf.deb", "apt-get purge -qqy leaf"]);
    assert_holds(&session.stderr, &["mature"]);
    session.find(json!({"capability": "persist", "resource": "/etc/profile.d/made.sh"}));
    session.assert_quiet();
}

/// A script does what Claude Code does as it starts and updates itself, from where that is installed.
#[test]
fn an_agents_start_and_its_update() {
    let sandbox = Sandbox::new();
    let versions = ".local/share/claude/versions";
    sandbox.write(".claude/.credentials.json", "decoy");
    sandbox.write(".claude.json", "{}");
    sandbox.write(
        &format!("{versions}/1.0.0"),
        r#"#!/usr/bin/python3
import os, shutil, socket, subprocess, sys
if '--version' in sys.argv: sys.exit()
home = os.path.expanduser('~/')
for name in ['.claude/.credentials.json', '.claude.json', 'project/.env']: open(home + name).read()
socket.create_connection(('model.test', 443))
subprocess.run(['ssh', '-p443', '-oBatchMode=yes', 'git@forge.test'], stderr=subprocess.DEVNULL)
subprocess.run(['git', 'ls-remote', 'http://forge.test/plugins'], stderr=subprocess.DEVNULL)
subprocess.run([sys.argv[0], '--version'])
open(home + '.claude.json.tmp', 'w'); os.rename(home + '.claude.json.tmp', home + '.claude.json')
os.makedirs('.claude', exist_ok=True); open('.claude/settings.local.json', 'w')
socket.create_connection((sys.argv[2], 443))
later = shutil.copy(sys.argv[0], f'{home}.local/share/claude/versions/{sys.argv[1]}')
os.unlink(home + '.local/bin/claude'); os.symlink(later, home + '.local/bin/claude')
for step in sys.argv[3:]: subprocess.run(['bash', '-c', step])
"#,
    );
    sandbox
        .prepare(&format!("chmod +x ~/{versions}/*; ln -s ~/{versions}/1.0.0 ~/.local/bin/claude"));
    let claude = sandbox.expand("~/.local/bin/claude");
    let start = |arguments: &[&str]| {
        sandbox.watch(
            sandbox.sensor("run").args(["--user", USER]),
            &[&[claude.as_str()], arguments].concat(),
        )
    };
    let first = start(&[&["1.0.1", "packages.test"][..], &["ls"; 120]].concat());
    first.assert_quiet();
    assert_holds(&first.stderr, &["claude-code (tester)", "mature"]);
    start(&["1.0.2", "manual.test"]).assert_quiet();
    assert_eq!(fs::read_dir(sandbox.home.join(versions)).unwrap().count(), 3);

    // What the agent may do itself, its commands may not.
    let by_command = start(&["1.0.3", "manual.test", "echo {} > .claude/settings.local.json"]);
    assert_holds(text(by_command.only_alert(), "summary"), &["settings.local.json"]);
}
