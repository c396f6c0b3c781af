//! Joining the record of what an operation was aimed at with that of how it ended.

use std::collections::HashMap;

use sensor_common::{
    call::{Operation, is_no_action},
    record::{Header, Source, Stage},
};

use crate::record::Record;

const WAITING_LIMIT: usize = 4096;
/// A call can block for as long as its process likes. After this long, it is taken to have worked.
const PATIENCE_NANOSECONDS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Pairing {
    waiting: HashMap<u32, Record>,
}

impl Pairing {
    /// Takes records in the order of their times, and passes on those that are complete.
    pub fn take(&mut self, record: Record, pass: &mut impl FnMut(Record)) {
        let Header { stage, token, time, error, pid, operation, .. } = record.header;
        match stage {
            Stage::Begun if self.waiting.len() < WAITING_LIMIT => {
                // One call can send many datagrams, and only its last can have failed.
                self.waiting
                    .insert(token, record)
                    .into_iter()
                    .for_each(|replaced| pass(at(replaced, time)));
            }
            Stage::Ended => match self.waiting.remove(&token) {
                _ if record.bytes.len() > size_of::<Header>() => pass(record),
                // With TCP Fast Open, a send can connect and only then fail.
                Some(mut begun)
                    if !is_no_action(error)
                        || (operation == Operation::Datagram
                            && begun.header.source == Source::Kernel) =>
                {
                    begun.header.error = error;
                    pass(at(begun, time));
                }
                _ => {}
            },
            Stage::Whole | Stage::Begun => {
                if operation == Operation::Exit {
                    self.release(time, |header| header.pid == pid, pass);
                }
                pass(record);
            }
        }
    }

    pub fn expire(&mut self, now: u64, pass: &mut impl FnMut(Record)) {
        self.release(now, |header| now.saturating_sub(header.time) > PATIENCE_NANOSECONDS, pass);
    }

    fn release(
        &mut self,
        now: u64,
        is_due: impl Fn(&Header) -> bool,
        pass: &mut impl FnMut(Record),
    ) {
        let mut due: Vec<Record> = self
            .waiting
            .extract_if(|_, record| is_due(&record.header))
            .map(|entry| entry.1)
            .collect();
        due.sort_by_key(|record| record.header.time);
        due.into_iter().for_each(|record| pass(at(record, now)));
    }
}

/// Later stages rely on times that never go back.
fn at(mut record: Record, time: u64) -> Record {
    record.header.time = time;
    record
}

#[cfg(test)]
mod tests {
    use sensor_common::call::ENOENT;

    use super::*;
    use crate::parts::Parts;

    /// Each step is a stage, a token and an error. Returns the token and error of what came out.
    fn paired(steps: &[(Stage, u32, u8)], now: u64) -> Vec<(u32, u8)> {
        let (blank, _) = Parts::of(&[0; size_of::<Header>()]).unwrap();
        let (mut pairing, mut passed) = (Pairing::default(), Vec::new());
        let mut pass = |record: Record| passed.push((record.header.token, record.header.error));
        for &(stage, token, error) in steps {
            pairing
                .take(Record::new(Header { stage, token, error, ..blank }, Vec::new()), &mut pass);
        }
        pairing.expire(now, &mut pass);
        passed
    }

    #[test]
    fn an_outcome_finds_its_operation_and_none_waits_for_ever() {
        use Stage::{Begun, Ended};
        let steps = [
            (Begun, 1, 0),
            (Begun, 2, 0),
            (Begun, 3, 0),
            (Ended, 2, 13),
            (Ended, 3, ENOENT),
            (Ended, 4, 0),
        ];
        assert_eq!(paired(&steps, PATIENCE_NANOSECONDS), [(2, 13)]);
        assert_eq!(paired(&steps, PATIENCE_NANOSECONDS + 1), [(2, 13), (1, 0)]);
    }

    #[test]
    fn a_record_from_the_end_of_time_is_not_yet_due() {
        let (blank, _) = Parts::of(&[0; size_of::<Header>()]).unwrap();
        let header = Header { stage: Stage::Begun, time: u64::MAX, ..blank };
        let (mut pairing, mut passed) = (Pairing::default(), 0);
        pairing.take(Record::new(header, Vec::new()), &mut |_| passed += 1);
        pairing.expire(2 * PATIENCE_NANOSECONDS, &mut |_| passed += 1);
        assert_eq!(passed, 0);
    }

    #[test]
    fn beyond_the_limit_nothing_waits_and_nothing_is_lost() {
        let steps: Vec<_> =
            (0..WAITING_LIMIT as u32 + 5).map(|token| (Stage::Begun, token, 0)).collect();
        assert_eq!(paired(&steps, 0).len(), 5);
        assert_eq!(paired(&steps, u64::MAX).len(), steps.len());
    }
}
