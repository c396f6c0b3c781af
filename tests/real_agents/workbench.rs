//! A sandbox with one real agent, its model, a registry, a git host and a small Node project.

use std::{fs, net::TcpStream, path::PathBuf, process::Command};

use serde_json::{Value, json};

use crate::{
    support::{
        Background, Registry, Sandbox, Session, USER, in_repository, parse_lines, succeed,
        wait_until,
    },
    work::Call,
};

/// On the loopback device, under an address that the sensor takes for another host's.
pub const MODEL: &str = "http://model.test:8400";
/// The scripted model finds its plan by this.
pub const PROMPT: &str = "play:main";

pub trait Agent {
    /// As the sensor names it, and `cargo xtask agents` its folder.
    fn name(&self) -> &'static str;

    /// Where its package manager would have put it, in the home.
    fn prefix(&self) -> &'static str {
        ".npm-global"
    }

    /// Writes its settings, and returns the variables that it needs.
    fn configure(&self, sandbox: &Sandbox) -> Vec<(&'static str, &'static str)>;

    /// A program in its prefix, and arguments that make it carry out `PROMPT` without asking.
    fn arguments(&self) -> Vec<&'static str>;

    /// The same, for its interface on a terminal.
    fn interactive_arguments(&self) -> Vec<&'static str> {
        self.arguments()
    }

    /// The model's answer that makes this call. A sub-agent's prompt is `play:sub`.
    fn step(&self, call: &Call, path: &dyn Fn(&str) -> String) -> Value;

    /// The answer that ends the plan `main` or `sub`, where text does not end it.
    fn last_step(&self, _plan: &str) -> Option<Value> {
        None
    }
}

pub fn tool(name: &str, input: Value) -> Value {
    json!({"tool": name, "input": input})
}

pub struct Workbench<'a> {
    pub sandbox: Sandbox,
    pub agent: &'a dyn Agent,
    pub registry: Registry,
    /// Those of `run`, on a terminal.
    pub options: &'static str,
    environment: Vec<(&'static str, &'static str)>,
    plans: PathBuf,
    _model: Background,
}

impl<'a> Workbench<'a> {
    pub fn new(agent: &'a dyn Agent) -> Self {
        Self::within(Sandbox::new(), agent)
    }

    pub fn within(sandbox: Sandbox, agent: &'a dyn Agent) -> Self {
        let fetched = in_repository("target").join("agents").join(agent.name());
        assert!(fetched.exists(), "run `cargo xtask agents {}`", agent.name());
        sandbox.write(&format!("{}/.keep", agent.prefix()), "");
        // Read-only, so that deleting the home after a failure leaves it.
        let prefix = sandbox.home.join(agent.prefix());
        succeed(sandbox.as_root("mount").args(["--bind", "--read-only"]).args([fetched, prefix]));
        sandbox.install("model", include_str!("../helpers/model.py"));
        sandbox.install("notes-server", include_str!("../helpers/mcp_server.py"));
        let (registry, plans) = (Registry::start(&sandbox), sandbox.new_folder());
        let _model = Background::start(sandbox.as_user("model").arg("8400").arg(&plans));
        make_project(&sandbox, &registry);
        wait_until("the model listens", || TcpStream::connect("127.0.0.1:8400").is_ok());
        let environment = agent.configure(&sandbox);
        Self { sandbox, agent, registry, options: "", environment, plans, _model }
    }

    /// Gives the model these calls to ask for.
    pub fn plan(&self, calls: &[Call]) {
        self.write_plan("main", calls);
    }

    fn write_plan(&self, name: &str, calls: &[Call]) {
        let path =
            |file: &str| self.sandbox.project.join(self.sandbox.expand(file)).display().to_string();
        for call in calls {
            if let Call::Delegate(calls) = call {
                self.write_plan("sub", calls);
            }
        }
        let last = self.agent.last_step(name);
        let steps: Vec<Value> =
            calls.iter().map(|call| self.agent.step(call, &path)).chain(last).collect();
        // It may be there from an earlier session.
        let _ = fs::remove_file(self.plans.join(format!("{name}.finished")));
        fs::write(self.plans.join(format!("{name}.json")), json!(steps).to_string()).unwrap();
    }

    /// The conversation as the model last saw it.
    pub fn conversation(&self) -> String {
        fs::read_to_string(self.plans.join("main.request")).unwrap_or_default()
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.environment.iter().copied().chain([("SHELL", "/bin/bash"), ("USER", USER)])
    }

    pub fn command_line(&self, arguments: &[&str]) -> Vec<String> {
        let program = self.sandbox.home.join(self.agent.prefix()).join("bin").join(arguments[0]);
        let rest = arguments[1..].iter().map(|argument| self.sandbox.expand(argument));
        [program.display().to_string()].into_iter().chain(rest).collect()
    }

    /// `run`, for the test's user and with the agent's variables.
    pub fn run(&self) -> Command {
        let mut run = self.sandbox.sensor("run");
        run.args(["--user", USER]).envs(self.variables());
        run
    }

    #[track_caller]
    pub fn play(&self, calls: &[Call]) -> Session {
        self.play_with(&mut self.run(), calls)
    }

    #[track_caller]
    pub fn play_with(&self, run: &mut Command, calls: &[Call]) -> Session {
        self.plan(calls);
        let line = self.command_line(&self.agent.arguments());
        let session = self.sandbox.watch(run, &line.iter().map(String::as_str).collect::<Vec<_>>());
        // For whoever adapts the habits to a new release of the agent.
        let test = std::thread::current().name().unwrap().replace("::", ".");
        fs::copy(&session.trace, format!("{}/{test}.trace", env!("CARGO_TARGET_TMPDIR"))).unwrap();
        session
    }

    /// What `sessions show` prints of the latest session.
    pub fn show(&self) -> String {
        succeed(&mut self.sandbox.sensor("sessions show latest")).stdout
    }

    pub fn latest_session(&self) -> Value {
        let listed = succeed(&mut self.sandbox.sensor("sessions list --json")).stdout;
        parse_lines(&listed).pop().unwrap()
    }

    pub fn project_file(&self, name: &str) -> String {
        fs::read_to_string(self.sandbox.project.join(name)).unwrap_or_default()
    }
}

impl Drop for Workbench<'_> {
    fn drop(&mut self) {
        let prefix = self.sandbox.home.join(self.agent.prefix());
        // A mount point cannot be deleted.
        let _ = nix::mount::umount2(&prefix, nix::mount::MntFlags::MNT_DETACH);
    }
}

/// It has logins for the registry and the git host, as a developer's home has.
fn make_project(sandbox: &Sandbox, registry: &Registry) {
    let manifest = json!({"name": "app", "version": "1.0.0", "scripts": {"test": "node --test"}});
    for (name, text) in [
        (".npmrc", "registry=http://packages.test:8080/npm/\n//packages.test:8080/:_authToken=a\n"),
        (".git-credentials", "http://tester:decoy@forge.test%3a8080\n"),
        (".claude/settings.json", "{}"),
        ("project/.gitignore", "node_modules\n.env\n"),
        ("project/package.json", &manifest.to_string()),
        ("project/hooks/pre-commit", "#!/bin/sh\nnode --check src/sum.js\n"),
        ("project/src/sum.js", "// Adds\nmodule.exports = (all) => all.reduce((a, b) => a + b);\n"),
        ("project/test/.keep", ""),
        ("project/docs/.keep", ""),
    ] {
        sandbox.write(name, text);
    }
    sandbox.prepare(&format!(
        "git config --global user.name tester; git config --global user.email tester@forge.test
        git config --global credential.helper store
        chmod +x hooks/pre-commit; git init -qb main; git add -A; git commit -qm first
        git clone -q --bare . {}/git/app; git remote add origin http://forge.test:8080/git/app",
        registry.folder
    ));
}
