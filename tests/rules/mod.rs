//! Each kind of rule takes effect in every spelling that `config check` accepts. The rest are
//! refused, with the likely fix.

mod allow;
mod deny;
mod refused;

use crate::support::{Sandbox, Session};

/// Replays a session on an empty state, under these settings.
#[track_caller]
pub fn judge(sandbox: &Sandbox, played: &Session, settings: &str) -> Session {
    let mut replay = sandbox.as_root("agent-sensor");
    replay.args(["replay", "--config", &sandbox.configure(settings), "--state-dir"]);
    sandbox.replay(replay.arg(sandbox.new_folder()), &[&played.trace])
}

/// In a rule, `HOME` stands for the home's path.
fn rule(sandbox: &Sandbox, table: &str, fields: &str) -> String {
    let fields = fields.replace("'HOME", &sandbox.expand("'~")).replace("; ", "\n");
    format!("[[{table}]]\n{fields}\n")
}
