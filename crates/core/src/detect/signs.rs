//! What detectors give the gates.

use sensor_model::{
    action::Action,
    config::{Config, ListRule},
    verdict::{Severity, Signal},
};

use super::{consequence::Consequence, finding::Cause};

/// How the gates count a sign.
#[derive(Clone)]
pub enum Role {
    /// It alerts by itself, whatever has been learned.
    Decisive(Cause),
    /// An operator has excepted the action from a decisive rule, and so has allowed it.
    Excepted,
    /// Something sensitive may be leaving by `send`. It can alert.
    Leak { cause: Cause, send: Box<Action>, needs_baseline: bool },
    /// It cannot be taken back. It can alert with no baseline, unless it was learned in a trusted run
    /// or accepted.
    Consequence(Consequence),
    /// The action's resource is sensitive, and new to the agent. A strong one can alert, and is a
    /// step in the session's trajectory.
    NewResource,
    /// Memory knows it as bad. It raises the risk from the first day, and keeps the action from
    /// being learned.
    Remembered,
    /// It adds to the risk, and never alerts by itself.
    Unusual,
    /// It bears out a risk that is high already.
    Corroborating,
}

/// A signal, with its meaning to the gates. Only records know it by its name.
#[derive(Clone)]
pub struct WeightedSignal {
    pub role: Role,
    name: &'static str,
    value: f64,
    threshold: f64,
    pub weight: f64,
}

impl Role {
    /// For a sign that is either there or not.
    pub fn sign(self, name: &'static str, weight: f64) -> WeightedSignal {
        WeightedSignal { role: self, name, value: 1.0, threshold: 0.0, weight }
    }

    pub fn above(
        self,
        name: &'static str,
        value: f64,
        threshold: f64,
        weight: f64,
    ) -> Option<WeightedSignal> {
        (value > threshold).then_some(WeightedSignal { role: self, name, value, threshold, weight })
    }
}

impl WeightedSignal {
    pub fn of_denial(rule: &ListRule) -> Self {
        let cause = Cause::Denied {
            id: rule.id.clone(),
            severity: rule.severity.unwrap_or(Severity::High),
            reason: rule.reason.clone(),
            is_command: !rule.command.is_empty(),
        };
        Role::Decisive(cause).sign("policy:deny", 1.0)
    }

    pub fn of_consequence(consequence: Consequence, name: &'static str, config: &Config) -> Self {
        Role::Consequence(consequence).sign(name, *config.weights.consequence)
    }

    pub fn signal(&self) -> Signal {
        let Self { name, value, threshold, weight, .. } = *self;
        Signal { name: name.into(), value, threshold, weight }
    }
}
