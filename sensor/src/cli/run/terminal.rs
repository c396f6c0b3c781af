//! The caller's terminal, which a full-screen program takes over.

use std::{fs::File, io::Write, os::fd::AsFd};

use nix::{
    sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr},
    unistd::{getpgrp, tcgetpgrp},
};

/// Leaves the alternate screen, shows the cursor, and turns off colours, reports of the mouse and
/// the focus, bracketed paste and extended keys. The cursor is saved first, since leaving a screen
/// that was never entered would move it.
const RESET: &str = "\x1b7\x1b[?1049l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\
    \x1b[?1004l\x1b[?2004l\x1b[<u\x1b[>4m\r\n";

/// Whether this is a terminal on which a program reads single keys, and so draws the screen itself.
pub fn is_taken_over(stream: impl AsFd) -> bool {
    tcgetattr(stream).is_ok_and(|modes| !modes.local_flags.contains(LocalFlags::ICANON))
}

pub struct Terminal {
    file: File,
    /// As the command found them.
    original: Termios,
    /// Those of the command, while it is stopped.
    saved: Option<Termios>,
}

impl Terminal {
    /// None where the caller has none.
    pub fn open() -> Option<Self> {
        let file = File::options().read(true).write(true).open("/dev/tty").ok()?;
        Some(Self { original: tcgetattr(&file).ok()?, file, saved: None })
    }

    fn is_ours(&self) -> bool {
        tcgetpgrp(&self.file) == Ok(getpgrp())
    }

    /// Does what a command that was frozen or killed could not do for itself.
    pub fn restore(&mut self) {
        let was_plain = self.original.local_flags.contains(LocalFlags::ICANON);
        if was_plain && self.is_ours() && is_taken_over(&self.file) {
            self.saved = tcgetattr(&self.file).ok();
            // The terminal may have gone.
            let _ = self.file.write_all(RESET.as_bytes());
            let _ = tcsetattr(&self.file, SetArg::TCSANOW, &self.original);
        }
    }

    /// Gives the command its modes back once it is in the foreground again. Returns whether it has.
    pub fn hand_back(&mut self) -> bool {
        let is_ours = self.saved.is_some() && self.is_ours();
        let saved = self.saved.take_if(|_| is_ours);
        saved.is_some_and(|modes| tcsetattr(&self.file, SetArg::TCSANOW, &modes).is_ok())
    }
}
