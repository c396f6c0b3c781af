//! Colour for a terminal.

use std::io::IsTerminal;

use anstyle::{AnsiColor, Style};
use sensor_model::{text::Printable, verdict::Severity};

use crate::console;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Faint,
    Strong,
    Good,
    Caution,
    Alarm,
}

impl From<Severity> for Tone {
    fn from(severity: Severity) -> Self {
        if severity >= Severity::High { Self::Alarm } else { Self::Caution }
    }
}

/// Whether there is colour.
#[derive(Clone, Copy)]
pub struct Paint(pub bool);

impl Paint {
    pub fn of(stream: &impl IsTerminal) -> Self {
        Self(console::has_colour(stream))
    }

    /// The result is safe to show, whatever the text holds.
    pub fn on(self, tone: Tone, text: &str) -> String {
        let style = match tone {
            Tone::Faint if self.0 => Style::new().dimmed(),
            Tone::Strong if self.0 => Style::new().bold(),
            Tone::Good if self.0 => AnsiColor::Green.on_default(),
            Tone::Caution if self.0 => AnsiColor::Yellow.on_default().bold(),
            Tone::Alarm if self.0 => AnsiColor::Red.on_default().bold(),
            _ => Style::new(),
        };
        format!("{style}{}{style:#}", Printable(text))
    }
}
