//! What a process runs, told from its program and its script and never from `comm`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    checkout::Checkout,
    commands::{Arguments, Command},
    config::Config,
    event::{Exec, is_false},
    interpreter::{Code, MULTI_CALL_PROGRAMS, SHELL, interpreter, is_interpreter, plain_name},
    path, shell,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// With neither a command nor a script, a shell reads its commands as they come.
    Shell {
        reads_commands: bool,
    },
    Launcher {
        through_shell: bool,
    },
    Tool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Program {
    pub exe: Arc<str>,
    pub script: Option<Arc<str>>,
    /// What profiles are matched against: the script or else the program, and `/NAME` for a module.
    pub known_as: Arc<str>,
    /// That of the script or module, or else of the program, with no version and no extension.
    pub name: Arc<str>,
    /// What it is learned as: its name where that can be trusted, and otherwise its place.
    pub identity: Arc<str>,
    /// Whether it is installed software that the session has not written.
    pub trusted: bool,
    /// Whether it is trusted, or at least lies where a package manager would have put it.
    pub packaged: bool,
    /// Whether its code is in its arguments or its input, or is a file that the session has made.
    pub improvised: bool,
    pub part: Part,
    /// The name of the agent that it is, if any.
    pub profile: Option<Arc<str>>,
    /// Whether it is an agent's binary that runs under the name of one of its tools.
    pub is_helper: bool,
    pub args: Vec<String>,
    pub args_cut: bool,
    pub cwd: String,
    /// The repository or the folder that it works in, where that is a project.
    pub project: Option<String>,
    /// That project, where it is a repository.
    pub repository: Option<String>,
    /// For a push: that of its repository.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkout: Option<Box<Checkout>>,
    /// Whether the session has made the repository that it works in.
    #[serde(default, skip_serializing_if = "is_false")]
    pub in_own_repository: bool,
    /// Whether it passes on what it reads, and so may carry the workspace's source away.
    #[serde(default, skip_serializing_if = "is_false")]
    pub may_pack: bool,
    /// Where its own arguments start, after those of its interpreter.
    #[serde(default)]
    pub first_argument: usize,
}

impl Program {
    /// Untrusted, and known by its path, until classification vouches for it.
    pub fn of(exec: &Exec, config: &Config) -> Self {
        let lists = &config.programs;
        let invoked =
            path::file_name(exec.args.first().map_or("", String::as_str)).trim_start_matches('-');
        let binary = match plain_name(&exec.program.path) {
            name if MULTI_CALL_PROGRAMS.contains(&name) => invoked,
            "nodejs" => "node",
            name => name,
        };
        let is_shell = lists.shells.matches(binary);
        let interpreter = if is_shell { Some(&SHELL) } else { interpreter(binary) };
        let code = interpreter.map(|interpreter| interpreter.code(&exec.args));
        let script = match (&exec.script, &code) {
            (Some(script), _) => Some(script.path.clone()),
            (None, Some(Code::Script(script))) => Some(path::join(&exec.cwd, script).into()),
            _ => None,
        };
        let name = match (&script, &code) {
            (Some(script), _) => plain_name(script),
            (None, Some(Code::Module(module))) => module,
            _ => binary,
        };
        let part = if is_shell {
            Part::Shell { reads_commands: script.is_none() && code == Some(Code::StandardInput) }
        } else if lists.package_runners.matches(name) {
            Part::Launcher { through_shell: true }
        } else if lists.launchers.matches(binary) {
            Part::Launcher { through_shell: false }
        } else {
            Part::Tool
        };

        let is_code = |word: &String| match &code {
            Some(Code::Script(named) | Code::Module(named)) => word == named,
            _ => script
                .as_ref()
                .is_some_and(|script| path::file_name(word) == path::file_name(script)),
        };
        let first_argument =
            exec.args.iter().skip(1).position(is_code).map_or(1, |place| place + 2);
        let place = script.as_ref().unwrap_or(&exec.program.path);
        let known_as = if let Some(Code::Module(module)) = code {
            format!("/{module}").into()
        } else {
            place.clone()
        };
        let mut profiles =
            config.agents.iter().filter(|profile| !(exec.is_go && profile.has_go_namesake));
        let profile = profiles.find(|agent| agent.programs.matches(&known_as));
        let is_from_descriptor =
            exec.args.first().is_some_and(|argument| argument.starts_with("/proc/self/fd/"));
        let helper = profile.and_then(|agent| match is_from_descriptor {
            true => agent.unnamed_helper.as_deref(),
            false => agent.helpers.matches(invoked).then_some(invoked),
        });
        let is_helper = helper.is_some();
        Self {
            name: helper.unwrap_or(name).into(),
            identity: place.clone(),
            trusted: false,
            packaged: false,
            improvised: matches!(code, Some(Code::Inline | Code::StandardInput))
                && script.is_none(),
            part,
            profile: profile.map(|agent| agent.name.as_str().into()),
            is_helper,
            exe: exec.program.path.clone(),
            script,
            known_as,
            args: exec.args.clone(),
            args_cut: exec.args_cut,
            cwd: exec.cwd.clone(),
            project: None,
            repository: None,
            checkout: exec.checkout.clone(),
            in_own_repository: false,
            may_pack: false,
            first_argument,
        }
    }

    /// Stands in for a program whose exec was lost.
    pub fn unknown() -> Self {
        Self {
            exe: Arc::default(),
            script: None,
            known_as: Arc::default(),
            name: "unknown".into(),
            identity: "unknown".into(),
            trusted: false,
            packaged: false,
            improvised: false,
            part: Part::Tool,
            profile: None,
            is_helper: false,
            args: Vec::new(),
            args_cut: false,
            cwd: String::new(),
            repository: None,
            project: None,
            checkout: None,
            in_own_repository: false,
            may_pack: false,
            first_argument: 1,
        }
    }

    pub fn is_shell(&self) -> bool {
        matches!(self.part, Part::Shell { .. })
    }

    pub fn arguments(&self) -> Arguments<'_> {
        Arguments(self.args.get(self.first_argument.max(1)..).unwrap_or_default())
    }

    pub fn command(&self) -> Command {
        Command::new(&self.name, self.arguments().0)
    }

    /// What a shell is given with `-c`.
    pub fn inline_script(&self) -> Option<&String> {
        self.args.get(shell::inline_script(&self.args).filter(|_| self.is_shell())?)
    }

    /// Whether none of its arguments is cut or redacted.
    pub fn has_whole_args(&self) -> bool {
        !self.args_cut && !self.args.iter().any(|word| word.contains(crate::text::REDACTED))
    }

    /// Its arguments that are no options, and no value of one in `valued`.
    pub fn operands(&self, valued: &[&str]) -> impl Iterator<Item = &str> {
        let is_operand = |[before, word]: &&[String; 2]| {
            !word.starts_with('-') && !valued.contains(&before.as_str())
        };
        self.args.array_windows().filter(is_operand).map(|[_, word]| word.as_str())
    }

    /// Whether both are the same agent or the same code. An interpreter alone is no code.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let interpreted = self.is_shell() || is_interpreter(&self.name);
        let same_code =
            self.exe == other.exe && self.script == other.script && self.name == other.name;
        (self.profile.is_some() && self.profile == other.profile)
            || (same_code && (self.script.is_some() || !interpreted))
    }
}
