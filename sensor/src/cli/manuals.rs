//! Manual pages and shell completions, made from the command line's own definition.

use std::{fs, path::Path};

use clap::Command;
use clap_complete::Shell;

pub fn write(folder: &Path) -> anyhow::Result<()> {
    // Completions would otherwise offer the hidden commands.
    let whole = super::command();
    let shown = whole.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned();
    let about = whole.get_about().cloned().unwrap_or_default();
    let mut command = Command::new("agent-sensor")
        .version(env!("CARGO_PKG_VERSION"))
        .about(about)
        .after_help(whole.get_after_help().cloned().unwrap_or_default())
        .subcommands(shown);
    let (pages, completions) = (folder.join("man"), folder.join("completions"));
    fs::create_dir_all(&pages)?;
    fs::create_dir_all(&completions)?;
    clap_mangen::generate_to(command.clone(), pages)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, "agent-sensor", &completions)?;
    }
    Ok(())
}
