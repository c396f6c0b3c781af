//! What a verdict is made of.

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Floor {
    LoginKey,
    RunFromMemory,
    ShellOnSocket,
    MassDestruction,
    SensorTampering,
    LostWork,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Low,
    Medium,
    High,
    Critical,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Band {
    #[default]
    KnownSafe,
    Uncertain,
    Anomalous,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Risk {
    pub action: f64,
    pub combined: f64,
    pub trajectory: f64,
}

impl Risk {
    /// The higher of each.
    pub fn max(self, other: Self) -> Self {
        Self {
            action: self.action.max(other.action),
            combined: self.combined.max(other.combined),
            trajectory: self.trajectory.max(other.trajectory),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Signal {
    pub name: String,
    pub value: f64,
    pub threshold: f64,
    pub weight: f64,
}

/// How a session has been stopped.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    BorshSerialize,
    BorshDeserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Frozen,
    Killed,
}
