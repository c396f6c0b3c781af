//! Colour for a terminal.

use std::io::IsTerminal;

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
        let code = match tone {
            Tone::Faint if self.0 => "2",
            Tone::Strong if self.0 => "1",
            Tone::Good if self.0 => "32",
            Tone::Caution if self.0 => "1;33",
            Tone::Alarm if self.0 => "1;31",
            _ => return Printable(text).to_string(),
        };
        format!("\x1b[{code}m{}\x1b[0m", Printable(text))
    }
}
