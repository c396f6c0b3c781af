//! Noticing that work may have left the process tree. Capture follows some of it, and cannot tell
//! whether that was all.

use std::{collections::BTreeSet, sync::Arc};

use sensor_model::{
    capability::Capability,
    config::ProgramLists,
    event::{Operation, Outcome},
    program::Program,
    recent::Recent,
    text::shorten,
};

use super::Classified;

const PROGRAM_LIMIT: usize = 8;
const NAME_WIDTH: usize = 64;
const SERVER_LIMIT: usize = 256;
/// The kinds of socket behind which something runs commands. D-Bus mostly serves other ends, so
/// its clients are known by their arguments.
const RUNNERS: [&str; 3] = ["container_engine", "terminal_server", "agent_server"];

pub struct Handovers {
    /// The first few that have done so.
    pub programs: BTreeSet<Arc<str>>,
    /// The Unix sockets that the session itself serves.
    own_servers: Recent<Arc<str>>,
}

impl Handovers {
    pub fn new() -> Self {
        Self { programs: BTreeSet::new(), own_servers: Recent::new(SERVER_LIMIT) }
    }

    /// Whether a process that a server starts can join the session beneath this program.
    pub fn is_client(program: &Program, lists: &ProgramLists) -> bool {
        lists.terminal_clients.matches(&program.name)
            || lists.container_clients.matches(&program.name)
            || &*program.name == "systemd-run"
    }

    /// What is said over a socket is not read, so any connection may have been a hand-over.
    pub(super) fn observe(&mut self, found: &Classified, program: &Program, lists: &ProgramLists) {
        let resource = &found.resource;
        let hands_over = match (found.capability, found.operation) {
            _ if found.outcome != Outcome::Ok => false,
            (Capability::Listen, _) if resource.address.is_none() => {
                self.own_servers.insert(resource.name.clone(), ());
                false
            }
            (Capability::Ipc, Operation::Connect) => {
                let is_runner = match &resource.kind {
                    Some(kind) => RUNNERS.contains(&&**kind),
                    None => lists.terminal_clients.matches(&program.name),
                };
                is_runner
                    && !self.own_servers.contains(&resource.name)
                    && !only_asks(program, lists)
            }
            (_, Operation::Exec) => {
                lists.hand_overs.iter().any(|form| form.matches(&program.name, &program.args))
            }
            _ => false,
        };
        if hands_over && self.programs.len() < PROGRAM_LIMIT {
            self.programs.insert(shorten(&program.name, NAME_WIDTH).into());
        }
    }
}

/// Whether a terminal's client only asks its server something. `;` chains further commands, and a
/// format runs one with `#(…)`.
fn only_asks(program: &Program, lists: &ProgramLists) -> bool {
    // An interpreter's first operand is the client's script.
    let command =
        program.operands(&["-L", "-S", "-f", "-T"]).nth(usize::from(program.script.is_some()));
    program.trusted
        && lists.terminal_clients.matches(&program.name)
        && program.has_whole_args()
        && command.is_some_and(|word| lists.terminal_queries.matches(word))
        && !program.args.iter().any(|word| word.ends_with(';') || word.contains("#("))
}
