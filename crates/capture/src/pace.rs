//! When the rings are read next, and whether a record wakes their reader before that.
//!
//! A wake-up interrupts the agent's CPU, and each thread downstream must then be woken too. So
//! while an agent is busy, the reader polls and lets records gather.

use std::time::{Duration, Instant};

/// Forks, exits and ordinary opens wake nobody, so the reader looks for them this often.
const IDLE_MILLISECONDS: u16 = 50;
pub const DOZE_MILLISECONDS: u16 = 1000;
/// After so many empty rounds the reader may doze.
const QUIET_ROUNDS: u8 = 3;
const GATHER_MILLISECONDS: u16 = 4;
/// This keeps a flood's batches small, so that other sessions wait less.
const FLOOD_MILLISECONDS: u16 = 1;
const FLOOD_RECORDS_PER_MILLISECOND: u128 = 16;
/// Gathering starts when the reader is woken within this time of a busy round. It ends when no
/// round has been busy for this long.
const BUSY_INTERVAL: Duration = Duration::from_millis(24);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// An urgent record wakes the reader.
    #[default]
    Waiting,
    /// Only a held send or a filling ring wakes the reader.
    Gathering,
    /// Every record wakes the reader.
    Dozing,
}

/// What one reading of the rings has found.
#[derive(Clone, Copy, Default)]
pub struct Round {
    pub record_count: usize,
    pub has_urgent: bool,
    /// A ring still holds unread records.
    pub is_behind: bool,
    /// Some records are newer than the round's start, and are left for the next one.
    pub has_deferred: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Next {
    pub wakes_tracker: bool,
    /// Zero where the next round follows at once.
    pub wait_milliseconds: u16,
}

#[derive(Default)]
pub struct Pace {
    mode: Mode,
    previous_mode: Mode,
    is_woken: bool,
    quiet_rounds: u8,
    last_round: Option<Instant>,
    /// The last round with an urgent record or a flood.
    last_busy: Option<Instant>,
    last_flood: Option<Instant>,
}

fn is_recent(time: Option<Instant>, now: Instant) -> bool {
    time.is_some_and(|time| now - time < BUSY_INTERVAL)
}

impl Pace {
    /// `is_woken` is false where the last wait has timed out.
    pub fn begin_round(&mut self, now: Instant, is_woken: bool, may_doze: bool) -> Mode {
        (self.previous_mode, self.is_woken) = (self.mode, is_woken);
        let is_active = is_woken || self.mode == Mode::Gathering;
        if is_active {
            self.quiet_rounds = 0;
        }
        self.mode = if is_active && is_recent(self.last_busy, now) {
            Mode::Gathering
        } else if may_doze && self.quiet_rounds >= QUIET_ROUNDS {
            Mode::Dozing
        } else {
            Mode::Waiting
        };
        self.mode
    }

    pub fn end_round(&mut self, now: Instant, round: Round) -> Next {
        let elapsed = self.last_round.replace(now).map_or(0, |last| (now - last).as_millis());
        let is_flood = round.is_behind
            || round.record_count as u128 >= FLOOD_RECORDS_PER_MILLISECOND * elapsed.max(1);
        let (is_busy, is_quiet) = (is_flood || round.has_urgent, round.record_count == 0);
        self.last_flood = is_flood.then_some(now).or(self.last_flood);
        self.last_busy = is_busy.then_some(now).or(self.last_busy);
        self.quiet_rounds = if is_quiet { self.quiet_rounds.saturating_add(1) } else { 0 };
        let wait_milliseconds = match self.mode {
            _ if round.is_behind => 0,
            Mode::Gathering if round.has_deferred || is_recent(self.last_flood, now) => {
                FLOOD_MILLISECONDS
            }
            Mode::Gathering => GATHER_MILLISECONDS,
            _ if round.has_deferred => 0,
            // A probe that has just read the previous mode may not wake the reader.
            _ if self.mode != self.previous_mode => GATHER_MILLISECONDS,
            Mode::Dozing if is_quiet => DOZE_MILLISECONDS,
            _ => IDLE_MILLISECONDS,
        };
        let wakes_tracker = is_busy || self.is_woken || self.mode != Mode::Gathering;
        Next { wakes_tracker, wait_milliseconds }
    }
}

#[cfg(test)]
mod tests {
    use super::{Mode::*, *};

    const EMPTY: Round =
        Round { record_count: 0, has_urgent: false, is_behind: false, has_deferred: false };
    const ORDINARY: Round = Round { record_count: 5, ..EMPTY };
    const URGENT: Round = Round { has_urgent: true, ..ORDINARY };

    struct Reader {
        pace: Pace,
        now: Instant,
        wait: u16,
    }

    impl Reader {
        fn new() -> Self {
            Self { pace: Pace::default(), now: Instant::now(), wait: 0 }
        }

        fn gathering() -> Self {
            let mut reader = Self::new();
            assert_eq!(reader.woken(500, URGENT), (Waiting, true, 50));
            assert_eq!(reader.woken(10, URGENT), (Gathering, true, 4));
            reader
        }

        /// Returns the mode, whether the tracker is woken, and the next wait.
        fn go_round(&mut self, after: u16, is_woken: bool, round: Round) -> (Mode, bool, u16) {
            self.now += Duration::from_millis(after.into());
            let mode = self.pace.begin_round(self.now, is_woken, true);
            let next = self.pace.end_round(self.now, round);
            self.wait = next.wait_milliseconds;
            (mode, next.wakes_tracker, self.wait)
        }

        fn woken(&mut self, after: u16, round: Round) -> (Mode, bool, u16) {
            self.go_round(after, true, round)
        }

        fn timed_out(&mut self, round: Round) -> (Mode, bool, u16) {
            self.go_round(self.wait, false, round)
        }
    }

    #[test]
    fn urgent_records_far_apart_start_no_gathering() {
        let mut reader = Reader::new();
        for _ in 0..3 {
            assert_eq!(reader.woken(30, URGENT), (Waiting, true, 50));
        }
    }

    #[test]
    fn ordinary_records_are_passed_on_with_an_urgent_one_or_a_request() {
        let mut reader = Reader::gathering();
        assert_eq!(reader.timed_out(ORDINARY), (Gathering, false, 4));
        assert_eq!(reader.timed_out(URGENT), (Gathering, true, 4));
        assert_eq!(reader.woken(1, EMPTY), (Gathering, true, 4));
    }

    #[test]
    fn gathering_ends_by_passing_all_on_and_a_short_wait_comes_before_any_doze() {
        let mut reader = Reader::gathering();
        assert_eq!(reader.timed_out(ORDINARY), (Gathering, false, 4));
        let rounds: Vec<_> = (0..9).map(|_| reader.timed_out(EMPTY)).collect();
        assert_eq!(rounds[..4], [(Gathering, false, 4); 4]);
        assert_eq!(
            rounds[4..],
            [
                (Waiting, true, 4),
                (Waiting, true, 50),
                (Waiting, true, 50),
                (Dozing, true, 4),
                (Dozing, true, 1000)
            ]
        );
    }

    #[test]
    fn deferred_records_wait_a_millisecond_at_most() {
        let deferred = Round { has_deferred: true, ..ORDINARY };
        assert_eq!(Reader::new().timed_out(deferred), (Waiting, true, 0));
        assert_eq!(Reader::gathering().timed_out(deferred), (Gathering, false, 1));
    }

    #[test]
    fn a_flood_is_known_by_its_rate() {
        let hundred = Round { record_count: 100, ..EMPTY };
        let mut reader = Reader::gathering();
        assert_eq!(reader.timed_out(hundred), (Gathering, true, 1));
        assert_eq!(reader.timed_out(EMPTY), (Gathering, false, 1));
        assert_eq!(reader.timed_out(Round { is_behind: true, ..hundred }), (Gathering, true, 0));

        let mut reader = Reader::new();
        reader.timed_out(EMPTY);
        assert_eq!(reader.timed_out(hundred), (Waiting, true, 50));
        assert_eq!(reader.woken(5, URGENT), (Waiting, true, 50));
    }
}
