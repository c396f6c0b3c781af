//! The package registry and git host of `helpers/registry.py`, on port 8080 of every test host.

use std::{net::TcpStream, process::Stdio};

use super::{Background, Sandbox, wait_until};

pub struct Registry {
    /// What it serves. Git repositories go in `git` there.
    pub folder: String,
    _server: Background,
}

impl Registry {
    pub fn start(sandbox: &Sandbox) -> Self {
        sandbox.install("registry", include_str!("../helpers/registry.py"));
        let folder = sandbox.new_folder().to_str().unwrap().to_owned();
        let _server =
            Background::start(sandbox.as_user("registry").arg(&folder).stderr(Stdio::null()));
        wait_until("the registry listens", || TcpStream::connect("127.0.0.1:8080").is_ok());
        Self { folder, _server }
    }
}
