//! Commands that are printed for people to run, and that must work as they are printed.

use std::path::Path;

use sensor_model::text::quoted;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hints {
    needs_sudo: bool,
    /// Where that is not the usual one.
    state_folder: Option<String>,
}

impl Hints {
    /// For whoever has started this process, with this `--state-dir`.
    pub fn new(state_dir: Option<&Path>) -> Self {
        let folder = state_dir.map(sensor_model::config::expand_home);
        let folder = folder.map(|folder| std::path::absolute(&folder).unwrap_or(folder));
        Self {
            needs_sudo: nix::unistd::geteuid().is_root() && std::env::var_os("SUDO_USER").is_some(),
            state_folder: folder.map(|folder| folder.to_string_lossy().into_owned()),
        }
    }

    pub fn command(&self, words: &str) -> String {
        let option =
            self.state_folder.as_ref().map(|folder| format!(" --state-dir {}", quoted(folder)));
        let sudo = if self.needs_sudo { "sudo " } else { "" };
        format!("{sudo}agent-sensor {words}{}", option.unwrap_or_default())
    }
}
