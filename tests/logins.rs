//! TLS and logins, each against a server that demands it.

use std::fs;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::support::{Nats, Sandbox, assert_holds, finish, succeed};

/// With the wrong settings the record stays in the outbox and the remedy is named. With the right
/// ones it is delivered. In them, `~` is the home.
#[track_caller]
fn try_both(sandbox: &Sandbox, server: &str, wrong: &str, remedy: &str, right: &str) {
    let nats = Nats::start(sandbox, &sandbox.expand(server));
    let config =
        |settings: &str| sandbox.configure(&format!("[nats]\nurl = '{}'\n{settings}", nats.url));
    let refused = sandbox.play_with(&["--config", &config(wrong)], &["true"]);
    assert_holds(&refused.stderr, &[remedy, "1 record not exported"]);
    let flushed = succeed(sandbox.sensor("flush").args(["--config", &config(right)]));
    let examined = finish(sandbox.sensor("doctor").args(["--config", &config(wrong)]));
    assert_holds(&examined.stdout, &[remedy]);
    assert!(!(refused.stderr + &flushed.stderr + &examined.stdout).contains("hunter"));
}

#[test]
fn a_token_or_a_password_from_a_file_as_editors_save_it() {
    let sandbox = Sandbox::new();
    sandbox.write("right", "\u{feff}hunter2\r\n");
    sandbox.write("wrong", "hunter3");
    let token = "authorization { token: hunter2 }";
    try_both(
        &sandbox,
        token,
        "token_file = '~/wrong'",
        "Check the login",
        "token_file = '~/right'",
    );
    let [absent, right] =
        ["absent", "right"].map(|name| format!("user = 'me'\npassword_file = '~/{name}'"));
    try_both(
        &sandbox,
        "authorization { user: me, password: hunter2 }",
        &absent,
        "absent cannot be read",
        &right,
    );
}

#[test]
fn tls_and_mutual_tls() {
    let sandbox = Sandbox::new();
    sandbox.prepare(
        "cd; make() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name -keyout $name.key -out $name.pem \"$@\"; }
        make ca; make other; signed='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
        make server $signed -addext subjectAltName=IP:127.0.0.1; make client $signed",
    );
    let server = |more: &str| {
        format!("tls {{ cert_file: '~/server.pem', key_file: '~/server.key', {more} }}")
    };
    let trusting = "ca_file = '~/ca.pem'";
    try_both(&sandbox, &server("timeout: 10"), "ca_file = '~/other.pem'", "`ca_file`", trusting);
    let proving =
        format!("{trusting}\ncertificate_file = '~/client.pem'\nprivate_key_file = '~/client.key'");
    try_both(
        &sandbox,
        &server("timeout: 10, verify: true, ca_file: '~/ca.pem'"),
        trusting,
        "`certificate_file`",
        &proving,
    );
    // Settings that ask for TLS never fall back to plain text.
    try_both(&sandbox, "", trusting, "server has TLS", "");
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    let body = json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "name": "decoy", "nats": claims});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), body];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn a_credentials_file() {
    let sandbox = Sandbox::new();
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "imports": -1, "exports": -1, "disk_storage": -1, "mem_storage": -1, "streams": -1, "consumer": -1});
    let server = format!(
        "operator: '{}'\nsystem_account: {system_id}\nresolver: MEMORY\nresolver_preload {{ {system_id}: '{}', {}: '{}' }}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        jwt(&operator, &system, json!({"type": "account"})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "limits": limits})),
        system_id = system.public_key(),
    );
    let credentials = format!(
        "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n-----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------",
        jwt(&account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1})),
        user.seed().unwrap(),
    );
    fs::write(sandbox.home.join("right.creds"), credentials.replace('\n', "\r\n")).unwrap();
    sandbox.write("wrong.creds", "hunter2");
    try_both(
        &sandbox,
        &server,
        "credentials_file = '~/wrong.creds'",
        "no user JWT",
        "credentials_file = '~/right.creds'",
    );
}

#[test]
fn a_faulty_address_or_half_a_login_is_named_without_the_secret() {
    let sandbox = Sandbox::new();
    for (settings, words) in [
        ("url = 'nats://me:hunter/2@host'", "not valid"),
        ("url = 'nats://me:12/hunter@host'", "not valid"),
        ("url = 'http://me:hunter2@host'", "not valid"),
        ("user = 'me'", "password_file"),
        ("token_file = 'token'", "relative path"),
        ("certificate_file = '/a'", "private_key_file"),
    ] {
        let config = sandbox.configure(&format!("[nats]\n{settings}"));
        let checked = finish(sandbox.as_user("agent-sensor").args(["config", "check", &config]));
        checked.assert_error(1, &[words]);
        assert!(!checked.stderr.contains("hunter"));
    }
}
