//! Writing lines and tables to standard output. A reader that has seen enough is no error.

use std::{
    io::{self, ErrorKind, Write},
    os::fd::AsFd,
};

use anyhow::Context;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use sensor_host::paint::{Paint, Tone};
use sensor_model::text::Printable;
use unicode_width::UnicodeWidthStr;

pub fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn print_line(line: impl std::fmt::Display) -> anyhow::Result<()> {
    print(format!("{}\n", Printable(&line.to_string())))
}

pub fn print_table<const COLUMNS: usize>(
    titles: [&'static str; COLUMNS],
    rows: Vec<[String; COLUMNS]>,
) -> anyhow::Result<()> {
    print(Table::new(titles).lay_out(&rows))
}

/// Waits so long for the pipe or the terminal behind standard output to lose its other end.
pub fn has_hung_up(wait: PollTimeout) -> bool {
    poll(&mut [PollFd::new(io::stdout().as_fd(), PollFlags::empty())], wait) == Ok(1)
}

pub fn stdout_paint() -> Paint {
    Paint::of(&io::stdout())
}

/// The text, safe to show, and filled up to a width in a terminal's cells.
pub fn padded(text: &str, width: usize) -> String {
    let text = Printable(text).to_string();
    let room = width.saturating_sub(text.width());
    text + &" ".repeat(room)
}

/// Rows may come in several batches, and columns then only grow.
pub struct Table<const COLUMNS: usize> {
    titles: [&'static str; COLUMNS],
    widths: [usize; COLUMNS],
    has_begun: bool,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(titles: [&'static str; COLUMNS]) -> Self {
        Self { titles, widths: titles.map(str::len), has_begun: false }
    }

    pub fn lay_out(&mut self, rows: &[[String; COLUMNS]]) -> String {
        for row in rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = padded(cell, *width).width();
            }
        }
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let titles =
            is_first.then(|| self.line(&self.titles.map(String::from), |_, _| Tone::Faint));
        titles.into_iter().chain(rows.iter().map(|row| self.line(row, tone_of))).collect()
    }

    fn line(&self, row: &[String; COLUMNS], tone: fn(&str, &str) -> Tone) -> String {
        let paint = stdout_paint();
        let cells = row.iter().zip(self.titles).zip(self.widths).map(|((cell, title), width)| {
            let room = width + 2 - padded(cell, 0).width();
            paint.on(tone(title, cell), cell) + &" ".repeat(room)
        });
        format!("{}\n", cells.collect::<String>().trim_end())
    }
}

fn tone_of(title: &str, cell: &str) -> Tone {
    match (title, cell.rsplit(' ').next().unwrap_or_default()) {
        ("SEVERITY" | "ALERTS", "critical" | "high") | ("STATE", "frozen" | "killed") => {
            Tone::Alarm
        }
        ("SEVERITY" | "ALERTS", "medium" | "low") | ("STATE", "unwatched") => Tone::Caution,
        ("STATE", "running") => Tone::Good,
        _ => Tone::Plain,
    }
}
