//! A shell in a tmux of the test's own.

use std::{fs, path::Path, process::Command};

use super::{Background, Sandbox, succeed, wait_until};

pub struct Terminal<'a> {
    sandbox: &'a Sandbox,
    _server: Background,
}

fn tmux(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.as_root("tmux");
    command.args(["-u", "-f", "/dev/null", "-S"]).arg(sandbox.path("terminal"));
    command
}

impl<'a> Terminal<'a> {
    /// In its shell, `$STATE` is the option that names the state folder.
    pub fn open(sandbox: &'a Sandbox, columns: u16, rows: u16) -> Self {
        let state = format!("--state-dir={}", sandbox.state.display());
        let _server =
            Background::start(tmux(sandbox).arg("-D").env("STATE", state).env("PS1", "$ "));
        wait_until("tmux serves", || sandbox.path("terminal").exists());
        let terminal = Self { sandbox, _server };
        terminal.order(&[
            "new-session",
            "-d",
            "-x",
            &columns.to_string(),
            "-y",
            &rows.to_string(),
            "sh",
            "-i",
        ]);
        terminal
    }

    fn order(&self, words: &[&str]) -> String {
        succeed(tmux(self.sandbox).args(words)).stdout
    }

    pub fn press(&self, key: &str) {
        self.order(&["send-keys", key]);
    }

    pub fn has_rung(&self) -> bool {
        self.property("#{window_bell_flag}") == "1"
    }

    pub fn enter(&self, line: &str) {
        self.order(&["send-keys", &format!("clear; {line}"), "Enter"]);
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.order(&["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]);
    }

    /// One of tmux's formats, such as `#{pane_title}`.
    pub fn property(&self, format: &str) -> String {
        self.order(&["display-message", "-p", format]).trim().into()
    }

    /// With the escapes for its colours.
    pub fn painted_screen(&self) -> String {
        self.order(&["capture-pane", "-p", "-e"])
    }

    /// Waits until the screen holds all these, and returns it.
    #[track_caller]
    pub fn await_screen(&self, words: &[&str]) -> String {
        let mut screen = String::new();
        let shows_all = || {
            let now = self.order(&["capture-pane", "-p"]);
            if now != screen {
                // A test that fails shows what it has printed.
                println!("{now}");
            }
            screen = now;
            words.iter().all(|word| screen.contains(word))
        };
        wait_until(&format!("the screen shows {words:?}"), shows_all);
        screen
    }

    /// Leaves the screen in `target/tmp`, for `cat`.
    pub fn photograph(&self, name: &str) {
        let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.ansi"));
        fs::write(file, self.painted_screen()).unwrap();
    }
}
