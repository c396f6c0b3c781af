//! The names that were used last, so that a repeat shares its name and allocates nothing.

use std::{cell::RefCell, hash::BuildHasher, sync::Arc};

use foldhash::fast::RandomState;

const SLOTS: usize = 256;

#[derive(Default)]
pub struct Spellings {
    hasher: RandomState,
    /// Empty until the first name.
    slots: RefCell<Vec<Option<Arc<str>>>>,
    draft: RefCell<String>,
}

impl Spellings {
    /// The two pieces joined.
    pub fn of(&self, [head, rest]: [&str; 2]) -> Arc<str> {
        let mut slots = self.slots.borrow_mut();
        slots.resize(SLOTS, None);
        let slot = &mut slots[self.hasher.hash_one(rest) as usize % SLOTS];
        match slot {
            Some(known) if known.strip_prefix(head) == Some(rest) => known.clone(),
            _ if head.is_empty() => slot.insert(rest.into()).clone(),
            _ => {
                let mut draft = self.draft.borrow_mut();
                draft.clear();
                draft.extend([head, rest]);
                slot.insert(draft.as_str().into()).clone()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_shared_and_names_that_meet_in_a_slot_stay_apart() {
        let spellings = Spellings::default();
        assert!(Arc::ptr_eq(&spellings.of(["~", "/a"]), &spellings.of(["~", "/a"])));
        for number in 0..4 * SLOTS {
            for head in ["", ".", "~"] {
                let rest = format!("/{number}");
                assert_eq!(*spellings.of([head, &rest]), format!("{head}{rest}"));
            }
        }
    }
}
