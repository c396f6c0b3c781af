//! A map of bounded size that forgets its oldest entries.

use std::{borrow::Borrow, hash::Hash, mem};

use foldhash::HashMap;

/// Holds at least the last `limit` entries, and at most twice as many.
///
/// It forgets a whole generation at once, so what it holds does not depend on hash order and a
/// replay forgets the same entries.
#[derive(Clone, Debug)]
pub struct Recent<K, V = ()> {
    young: HashMap<K, V>,
    old: HashMap<K, V>,
    /// Each insertion frees one of these. Freeing a generation at once takes milliseconds.
    forgotten: Vec<(K, V)>,
    limit: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub fn new(limit: usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), forgotten: Vec::new(), limit }
    }

    pub fn insert(&mut self, key: K, value: V) {
        if self.young.len() >= self.limit {
            mem::swap(&mut self.old, &mut self.young);
            self.forgotten = self.young.drain().collect();
        }
        self.forgotten.pop();
        self.old.remove(&key);
        self.young.insert(key, value);
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    pub fn contains<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }

    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.young.remove(key).or_else(|| self.old.remove(key))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.old.iter().chain(&self.young)
    }

    /// Also gives back its memory.
    pub fn clear(&mut self) {
        *self = Self::new(self.limit);
    }

    pub fn is_empty(&self) -> bool {
        self.young.is_empty() && self.old.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_forgotten_is_freed_one_entry_at_a_time() {
        let (mut recent, value) = (Recent::new(10), std::rc::Rc::new(()));
        for number in 1..=100 {
            recent.insert(number, value.clone());
            assert_eq!(std::rc::Rc::strong_count(&value) - 1, number.min(20));
        }
    }

    #[test]
    fn keeps_the_latest_and_forgets_the_earliest() {
        let mut recent = Recent::new(10);
        (0..1000).for_each(|number| recent.insert(number, ()));
        assert!((990..1000).all(|number| recent.contains(&number)));
        assert!((0..980).all(|number| !recent.contains(&number)));
    }
}
