//! Refuses to build with a probe object that is older than its sources.

#[path = "probes/digest.rs"]
mod digest;

use std::{env, fs, path::PathBuf};

fn main() {
    let root = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join("..");
    for file in digest::SOURCES.into_iter().chain([digest::OBJECT, digest::DIGEST]) {
        println!("cargo::rerun-if-changed=../{file}");
    }
    let recorded = fs::read_to_string(root.join(digest::DIGEST)).unwrap_or_default();
    let problem = match digest::compute(&root) {
        Ok(current) if current.lines().eq(recorded.lines()) => return,
        Ok(_) => "is stale: it was not built from these sources".to_owned(),
        Err(error) => format!("cannot be checked against its sources ({error})"),
    };
    println!("cargo::error={} {problem}. Run `cargo xtask build-probes`.", digest::OBJECT);
}
