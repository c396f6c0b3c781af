//! A notice on the caller's desktop, for an alert that the terminal cannot show yet.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use super::command;

pub struct Desktop {
    program: PathBuf,
    shown: Vec<Child>,
}

impl Desktop {
    /// None where there is no desktop, or no `notify-send` of root's. That runs unwatched, so one
    /// which the agent could have written will not do.
    pub fn find() -> Option<Self> {
        let signs = ["DBUS_SESSION_BUS_ADDRESS", "WAYLAND_DISPLAY", "DISPLAY"];
        signs.into_iter().find_map(env::var_os)?;
        let program = fs::canonicalize(command::locate("notify-send".as_ref())?).ok()?;
        let is_roots = program
            .ancestors()
            .all(|place| fs::metadata(place).is_ok_and(|metadata| metadata.uid() == 0));
        is_roots.then_some(Self { program, shown: Vec::new() })
    }

    pub fn notify(&mut self, summary: &str) {
        // A notice's body is markup, and `notify-send` reads escapes in it.
        let body = maud::html! { (summary) }.into_string().replace('\\', r"\\");
        let mut command = Command::new(&self.program);
        command.args([
            "--app-name=agent-sensor",
            "--urgency=critical",
            "--",
            "agent-sensor alert",
            &body,
        ]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        self.shown.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        // The bell has rung, and the alert is printed later in any case.
        self.shown.extend(command.spawn());
    }
}
