//! The everyday commands that hold a secret.

use super::Sandbox;

/// Those of the spellings' programs that a machine may have, and that would wait or act.
const STUBS: [&str; 10] =
    ["aws", "docker", "gh", "gpg", "kubectl", "npm", "psql", "ssh", "ssh-keygen", "sudo"];

/// `DECOY` stands for the secret. Their programs do nothing in this sandbox, or are missing.
pub fn spellings(sandbox: &Sandbox) -> Vec<String> {
    for program in STUBS.into_iter().chain(["mysql", "redis-cli", "tool"]) {
        sandbox.install(program, "#!/bin/sh\n");
    }
    let mut file: std::collections::HashMap<String, Vec<String>> =
        toml::from_str(include_str!("../helpers/spellings.toml")).unwrap();
    file.remove("spellings").unwrap()
}
