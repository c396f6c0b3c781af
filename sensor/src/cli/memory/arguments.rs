//! The arguments of `agent-sensor memory`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use sensor_model::{memory::Kind, verdict::Severity};

use crate::cli::options::StateOption;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    pub(super) command: Command,
    #[command(flatten)]
    pub(super) state: StateOption,
    /// The folder of all-MiniLM-L6-v2 [default: model in the state folder]
    #[arg(long, value_name = "DIR", global = true)]
    pub(super) model: Option<PathBuf>,
    /// Print JSON Lines
    #[arg(long, global = true)]
    pub(super) json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Remember something, and print its id
    Add(Box<Addition>),
    /// Find entries by meaning, by words and by their fields
    Search(Search),
    /// Show one entry
    Show {
        /// Its id, or the first few characters
        id: String,
    },
    /// Erase one entry
    Remove {
        /// Its id, or the first few characters
        id: String,
    },
    /// Print an engagement's whole picture
    Context {
        #[arg(value_name = "ENGAGEMENT", required_unless_present = "engagement")]
        name: Option<String>,
        /// The same, as an option
        #[arg(long, conflicts_with = "name")]
        engagement: Option<String>,
    },
    /// Age every entry by a day, merge duplicates, archive the faded, and embed the new
    Consolidate,
    /// Embed the entries that have no vector yet
    Embed,
    /// Count the entries
    Stats,
    /// Write entries as JSON Lines, the archived too
    Export {
        /// Only those of this engagement
        #[arg(long)]
        engagement: Option<String>,
        /// Write to this file, not to standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Take in exported entries, but for those that are here already
    Import {
        /// The exported file, or - for standard input
        file: PathBuf,
    },
    /// Get the model of the semantic layer
    #[command(subcommand)]
    Model(ModelCommand),
}

#[derive(Subcommand)]
pub enum ModelCommand {
    /// Download all-MiniLM-L6-v2 (91 MB) from Hugging Face, or from HF_ENDPOINT
    Fetch {
        /// Copy it from this folder instead
        #[arg(long, value_name = "DIR")]
        from: Option<PathBuf>,
    },
}

/// A text may start with a dash, so a mistyped option would pass for one.
pub fn looks_like_option(text: &str) -> bool {
    text.starts_with("--") && !text.contains(char::is_whitespace)
}

fn text(given: &str) -> Result<String, &'static str> {
    if looks_like_option(given) {
        Err("there is no such option. To store it as text, add a word")
    } else {
        Ok(given.into())
    }
}

#[derive(Args)]
pub struct Addition {
    #[arg(allow_hyphen_values = true, value_parser = text)]
    pub text: String,
    #[arg(
        long = "type",
        value_name = "TYPE",
        value_enum,
        default_value = "note",
        ignore_case = true
    )]
    pub kind: Kind,
    /// A named scope, such as an investigation [default: the agent, or else general]
    #[arg(long)]
    pub engagement: Option<String>,
    /// The agent that it is about
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Where it is known from
    #[arg(long, default_value = "operator")]
    pub source: String,
    /// An address, network, host name, path or program; may be repeated [default for an IOC: those in the text]
    #[arg(long = "target", value_name = "TARGET")]
    pub targets: Vec<String>,
    /// An ATT&CK id; may be repeated
    #[arg(long = "technique", value_name = "ID", value_delimiter = ',')]
    pub techniques: Vec<String>,
    /// May be repeated
    #[arg(long = "cve", value_name = "ID", value_delimiter = ',')]
    pub cves: Vec<String>,
    #[arg(long, value_enum, ignore_case = true)]
    pub severity: Option<Severity>,
    /// May be repeated
    #[arg(long = "keyword", value_name = "WORD", value_delimiter = ',')]
    pub keywords: Vec<String>,
    /// May be repeated
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    pub tags: Vec<String>,
    /// Where a credential is kept
    #[arg(long, value_name = "PLACE")]
    pub reference: Option<String>,
    /// Keep a hash of the credential in this file, or with - on standard input
    #[arg(long, value_name = "FILE")]
    pub secret_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Search {
    /// Plain text; leave it out to list what the filters choose
    #[arg(
        value_name = "QUERY",
        default_value = "",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    pub text: String,
    /// Only entries of this engagement
    #[arg(long)]
    pub engagement: Option<String>,
    #[arg(long = "type", value_name = "TYPE", value_enum, ignore_case = true)]
    pub kind: Option<Kind>,
    /// Only entries of exactly this severity
    #[arg(long, value_enum, ignore_case = true)]
    pub severity: Option<Severity>,
    /// Only entries with this ATT&CK technique, or one beneath it
    #[arg(long, value_name = "ID")]
    pub technique: Option<String>,
    /// Show so many at most
    #[arg(long, default_value_t = 10)]
    pub limit: usize,
}
