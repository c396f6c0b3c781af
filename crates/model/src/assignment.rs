//! Which workspace a helper is to follow, and within which limits.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::{config::CheckpointSettings, event::Start};

/// The helper's first message.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Assignment {
    pub start: Start,
    pub state_folder: String,
    /// In a container: the device and the inode that the workspace has there.
    pub identity: Option<(u64, u64)>,
    pub limits: Limits,
}

#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub struct Limits {
    pub age_seconds: u64,
    pub total_bytes: u64,
    pub file_bytes: u64,
    pub files: u32,
}

impl From<&CheckpointSettings> for Limits {
    fn from(settings: &CheckpointSettings) -> Self {
        Self {
            age_seconds: settings.age.as_duration().as_secs(),
            total_bytes: settings.size_mib.in_bytes().cast_unsigned(),
            file_bytes: settings.file_mib.in_bytes().cast_unsigned(),
            files: *settings.files,
        }
    }
}
