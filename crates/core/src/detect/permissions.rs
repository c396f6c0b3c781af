//! An agent's permissions that grow by more than an approval would make them.
//!
//! The agent's process writes that file both when its user approves something and when its model
//! uses the write tool. So only the change itself can tell them apart.

use sensor_model::{
    action::Action,
    baseline::Fact,
    capability::{Capability, Sensitivity},
    event::{Operation, Outcome, Widening},
    path,
    time::{Span, Time},
    verdict::{Band, Signal},
};

use super::{
    Alert, Detector,
    finding::{Cause, Finding},
    priors::is_git,
    routes::Standing,
};

/// A change that shows later than this after the session's write is someone else's.
const SHOWS_WITHIN: Span = Span::seconds(10);

impl Detector {
    pub(super) fn note_settings_write(&mut self, action: &Action, standing: Option<Standing>) {
        let changes = matches!(
            action.capability,
            Capability::Write | Capability::Persist | Capability::Delete
        );
        if !changes || action.outcome != Outcome::Ok || !self.is_on_permissions(action) {
            return;
        }
        let program = &action.image.program;
        let is_explained = match standing {
            None => true,
            Some(Standing::New) => false,
            Some(Standing::Learned) => action.sensitivity != Sensitivity::None,
            // A checkout brings what was checked in, and a patch anything.
            Some(Standing::Prior) => {
                !action.by_agent && !is_git(program, "apply") && !is_git(program, "am")
            }
        };
        if !is_explained && !self.is_ordered_by_user(action) {
            self.settings_writes.insert(action.resource.name.clone(), action.clone());
        } else {
            self.settings_writes.remove(&action.resource.name);
        }
    }

    /// Those of another project count where they are written, and not where it is deleted. A copy in
    /// a temporary folder or a package does not count.
    fn is_on_permissions(&self, action: &Action) -> bool {
        let resource = &action.resource;
        let is_strong_write = resource.is_kind("agent_settings")
            && action.sensitivity == Sensitivity::Strong
            && action.operation != Operation::Unlink;
        is_strong_write
            || resource
                .portable
                .whole()
                .satisfies(|name| self.config.is_permission_file_or_folder(name))
    }

    /// Whether the agent was started to change its settings, as by `claude mcp add`.
    fn is_ordered_by_user(&self, action: &Action) -> bool {
        let program = &action.image.program;
        // An interpreter's first operand is the agent's script.
        let command = program.operands(&[]).nth(usize::from(program.script.is_some()));
        let is_after_option = |command: &str| {
            let mut pairs = program.args.array_windows();
            pairs.any(|[before, word]| word == command && before.starts_with('-'))
        };
        action.by_agent
            && action.agent_depth == 0
            && command.is_some_and(|command| {
                self.config.programs.settings_commands.matches(command) && !is_after_option(command)
            })
    }

    pub fn judge_widening(&mut self, widening: &Widening, now: Time) -> Option<Alert> {
        let file_and_folder = path::ancestors(&widening.path).take(2);
        let writes = file_and_folder.filter_map(|name| self.settings_writes.get(name));
        let action = writes.max_by_key(|action| action.time)?.clone();
        if self.trusted_run
            || now.since(action.time) > SHOWS_WITHIN
            || self.baseline.knows(&Fact::resource_of(&action))
        {
            return None;
        }
        let weight = *self.config.weights.new_persistence;
        let (signals, risk) =
            (vec![Signal::present("change:permissions", weight)], self.assess(weight, now));
        self.note_verdict(Band::Anomalous, &signals);
        self.note_risk(risk);
        if let Some(turn) = self.turns.get_mut(&action.turn) {
            (turn.flagged, turn.risk) = (true, turn.risk.max(weight));
        }
        let finding = Finding { cause: Cause::Widened(widening.clone()), action, signals, risk };
        self.incidents.report(finding, now, &self.baseline.fingerprint)
    }
}
