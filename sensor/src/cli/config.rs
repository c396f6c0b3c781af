//! `agent-sensor config`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use sensor_model::{
    command_rules::check_examples,
    config::{Patterns, shipped_rules},
    text::counted,
};

use super::{
    options::{ConfigOption, checked_config},
    overrides::Overrides,
    print, print_line,
};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    config: ConfigOption,
}

#[derive(Subcommand)]
enum Command {
    /// Read the configuration, run its rules on their examples, and name the first mistake in it
    Check {
        /// The same as --config
        file: Option<PathBuf>,
    },
    /// Print every setting in force, with the rules that you have added, as TOML
    Print {
        /// Print the rules that ship with the sensor instead
        #[arg(long)]
        shipped_rules: bool,
    },
}

pub fn execute(mut options: Options) -> anyhow::Result<()> {
    match options.command {
        Command::Check { file } => {
            options.config.config = file.or(options.config.config);
            let sources = options.config.sources()?;
            let (mut config, overrides) = (checked_config(&sources)?, Overrides::default());
            overrides.forgo_closed_files(&mut config).iter().try_for_each(print_line)?;
            overrides.seeds(&config)?;
            #[cfg(feature = "network")]
            sensor_export::webhook::Webhook::of(&config.webhook)
                .map(|webhook| webhook.check())
                .transpose()?;
            let examples = check_examples(&config).map_err(anyhow::Error::msg)?;
            let today = sensor_host::clock::now();
            for rule in config
                .allow
                .iter()
                .chain(&config.deny)
                .filter(|rule| rule.expires.is_some_and(|day| day.has_come(today)))
            {
                print_line(format_args!(
                    "a rule has expired: {}",
                    rule.reason.as_deref().unwrap_or("one with no `reason`")
                ))?;
            }
            for name in config.unknown_agents() {
                print_line(format_args!(
                    "no profile is called `{name}`, so that name holds only for a `run` whose agent has it"
                ))?;
            }
            let users = config.allow.iter().chain(&config.deny).flat_map(|rule| rule.user.texts());
            for name in users.filter(|name| !may_be_an_account(name)) {
                print_line(format_args!(
                    "this host has no user `{name}`, so a rule never holds here"
                ))?;
            }
            print_line(format_args!(
                "the configuration is valid ({}), and its rules pass their {}",
                counted(sources.files.len() as u64, "file"),
                counted(examples as u64, "example")
            ))
        }
        Command::Print { shipped_rules: true } => print(shipped_rules()),
        Command::Print { .. } => {
            print(toml::to_string(&options.config.sources()?.without_shipped_rules()?)?)
        }
    }
}

fn may_be_an_account(name: &str) -> bool {
    Patterns::has_wildcard(name)
        || name.parse::<u32>().is_ok()
        || nix::unistd::User::from_name(name).is_ok_and(|user| user.is_some())
}
