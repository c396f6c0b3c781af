//! `agent-sensor diff`.

use std::io::{self, IsTerminal};

use clap::Args;
use sensor_host::{console, paint::Tone};
use sensor_model::text::Printable;
use sensor_workspace::diff::{Diff, FileDiff};

use super::{CheckpointSelector, say_left_out};
use crate::cli::output::{print, print_line, print_table, stdout_paint};

#[derive(Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    which: CheckpointSelector,
    /// One line for each file, in place of the patch
    #[arg(long)]
    stat: bool,
}

pub fn diff(options: &Options) -> anyhow::Result<()> {
    let diff = Diff::open(&options.which.open()?)?;
    say_left_out(diff.left_out());
    let mut files = diff.files().peekable();
    if files.peek().is_none() {
        console::say("that session has changed no file of its workspace");
        Ok(())
    } else if options.stat {
        print_table(["FILE", "WAS", "LINES", "BY"], files.map(row).collect())
    } else {
        files.try_for_each(|file| print_patch(&file))
    }
}

fn row(file: FileDiff) -> [String; 4] {
    let lines = file
        .lines
        .map_or_else(|| "binary".into(), |(added, removed)| format!("+{added} -{removed}"));
    [file.name, file.verb.into(), lines, file.commands.join("; ")]
}

fn print_patch(file: &FileDiff) -> anyhow::Result<()> {
    // `git apply` and `patch` pass over such lines.
    for command in &file.commands {
        print_line(format_args!("# {} was {} in {command}", file.name, file.verb))?;
    }
    if !io::stdout().is_terminal() {
        return print(&file.patch);
    }
    // A file's contents must not steer the terminal.
    for line in String::from_utf8_lossy(&file.patch).lines() {
        let tone = match line.bytes().next() {
            Some(b'+') => Tone::Good,
            Some(b'-') => Tone::Alarm,
            _ => Tone::Plain,
        };
        print(stdout_paint().on(tone, &Printable(&line.replace('\t', "    ")).to_string()) + "\n")?;
    }
    Ok(())
}
