//! Giving the agent's own file tools, and its servers' work, a turn for each call.

use sensor_model::{
    action::{Action, Resource},
    capability::{Capability, Class, RESOLVER, Sensitivity},
    event::{Operation, Outcome},
    program::Part,
    repositories::REPOSITORIES,
    turn::is_housekeeping,
};

use super::Session;

impl Session {
    /// Moves the actor to a new turn where this action begins a tool call.
    pub(super) fn settle_turn(&mut self, action: &mut Action) {
        let Some(process) = self.lineage.get(action.pid) else { return };
        let changes = matches!(
            action.capability,
            Capability::Write | Capability::Persist | Capability::Delete
        );
        let (awaits_call, is_server) = (process.awaits_call(), process.is_server());
        let (uses_file_tools, turn) = (process.uses_file_tools(), process.turn);
        action.turn = turn;
        let is_on_file =
            (awaits_call || uses_file_tools || changes) && self.is_on_users_file(action);
        let begins = if uses_file_tools {
            self.lineage.file_tools.has_reached_model |=
                action.operation == Operation::Connect && is_service(&action.resource);
            is_on_file && self.lineage.use_file_tool(action)
        } else if awaits_call {
            is_on_file || matches!(action.capability, Capability::Send | Capability::Exec)
        } else {
            // A helper reads the project for its own ends, but what it changes was asked for. A
            // sandbox's launcher only makes mount points.
            let is_helper = (is_server || is_housekeeping(turn))
                && !matches!(action.image.program.part, Part::Launcher { .. });
            is_helper && is_on_file && !self.lineage.is_latest_call(turn)
        };
        if begins {
            action.turn = self.lineage.begin_call(action);
            self.change_turns(action.time);
        }
        if is_on_file && changes && !is_housekeeping(action.turn) {
            self.lineage.file_tools.note_change(&action.resource.name, action.time);
        }
    }

    fn is_on_users_file(&self, action: &Action) -> bool {
        let (resource, program) = (&action.resource, &action.image.program);
        let is_file = match action.operation {
            Operation::Open => action.effect.file.is_some() && action.handed.is_none(),
            Operation::Rename | Operation::Unlink | Operation::Truncate => true,
            _ => false,
        };
        let is_users = match resource.class {
            Class::Workspace | Class::Home | Class::OtherUser => true,
            Class::Secret | Class::Startup => {
                action.sensitivity != Sensitivity::None && !self.judge.is_agents_own(action)
            }
            _ => false,
        };
        is_file
            && is_users
            && action.outcome == Outcome::Ok
            && !action.is_habit
            && !REPOSITORIES.is_internal(&resource.name)
            && program.script.as_ref() != Some(&resource.name)
    }
}

/// Whether a model could answer there.
fn is_service(resource: &Resource) -> bool {
    !resource.is_kind(RESOLVER) && !resource.is_kind("local_service")
}
