//! How turns are numbered.

pub type TurnId = u32;

/// Tool calls are numbered from 1, and housekeeping from here. Records and the trail store that.
pub const FIRST_HOUSEKEEPING: TurnId = 1_000_000_000;

pub fn is_housekeeping(turn: TurnId) -> bool {
    turn >= FIRST_HOUSEKEEPING
}

/// "turn 7", or "housekeeping".
pub fn turn_name(turn: TurnId) -> String {
    if is_housekeeping(turn) { "housekeeping".into() } else { format!("turn {turn}") }
}
