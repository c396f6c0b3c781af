//! Reading many sessions' actions in the order of time, and following them.
//!
//! Each piece is fetched by itself, so that a reader who stalls holds no transaction open.

use std::{collections::BTreeMap, ops::ControlFlow, rc::Rc};

use sensor_model::{
    time::Time,
    trail::{Filter, Heading, Piece, TrailEntry},
};
use sensor_store::{Store, StoreError};

/// An action with its session.
pub struct Sighted {
    pub heading: Rc<Heading>,
    pub entry: TrailEntry,
}

pub struct Reader<'a> {
    store: &'a Store,
    filter: &'a Filter,
    /// The last piece that has been looked at. None before the first look.
    reached: Option<i64>,
}

type Found = Vec<(Rc<Heading>, Piece)>;

impl<'a> Reader<'a> {
    pub fn new(store: &'a Store, filter: &'a Filter) -> Self {
        Self { store, filter, reached: None }
    }

    /// The pieces that have been stored since the last call and may hold what is asked for.
    pub fn new_pieces(&mut self) -> Result<Found, StoreError> {
        let (after, last) = (self.reached, self.store.last_piece()?);
        self.reached = Some(last);
        let sessions = match (after, &self.filter.session) {
            (Some(after), _) if after == last => Vec::new(),
            (_, Some(id)) => self.store.session(id)?.into_iter().collect(),
            (Some(after), None) => self.store.sessions_with_pieces_after(after)?,
            (None, None) => self.store.sessions()?,
        };
        let mut found = Vec::new();
        for session in
            sessions.iter().filter(|session| self.filter.takes_session(&session.overview))
        {
            let (heading, numbers) = (Rc::new(session.heading()), after.unwrap_or(0) + 1..=last);
            let pieces = self.store.pieces(&heading.session_id, numbers, self.filter)?;
            found.extend(pieces.into_iter().map(|piece| (heading.clone(), piece)));
        }
        Ok(found)
    }

    pub fn entries(&self, piece: &Piece) -> Result<Vec<TrailEntry>, StoreError> {
        let mut entries = self.store.entries(piece.number)?;
        entries.retain(|entry| self.filter.takes(entry));
        Ok(entries)
    }

    /// Hands over the actions that have been stored since the last call, oldest first.
    pub fn read(
        &mut self,
        mut each: impl FnMut(Sighted) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, StoreError> {
        let mut pieces = self.new_pieces()?;
        pieces.sort_by_key(|(_, piece)| (piece.first, piece.number));
        // Turns overlap, so an action waits until no piece is left that could hold an earlier one.
        let mut waiting = Waiting::default();
        for (heading, piece) in pieces {
            while let Some(next) = waiting.0.first_entry().filter(|next| next.key().0 < piece.first)
            {
                if each(next.remove()).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            waiting.add(&heading, &piece, self.entries(&piece)?);
        }
        Ok(waiting.0.into_values().try_for_each(each))
    }

    /// The latest of those actions, oldest first.
    pub fn read_last(&mut self, count: usize) -> Result<Vec<Sighted>, StoreError> {
        let mut pieces = self.new_pieces()?;
        pieces.sort_by_key(|(_, piece)| std::cmp::Reverse(piece.last));
        let mut latest = Waiting::default();
        for (heading, piece) in pieces {
            let earliest = latest.0.first_key_value().map(|(key, _)| key.0);
            if latest.0.len() >= count && earliest.is_none_or(|time| piece.last < time) {
                break;
            }
            latest.add(&heading, &piece, self.entries(&piece)?);
            while latest.0.len() > count {
                latest.0.pop_first();
            }
        }
        Ok(latest.0.into_values().collect())
    }
}

#[derive(Default)]
struct Waiting(BTreeMap<(Time, i64, usize), Sighted>);

impl Waiting {
    fn add(&mut self, heading: &Rc<Heading>, piece: &Piece, entries: Vec<TrailEntry>) {
        for (index, entry) in entries.into_iter().enumerate() {
            let key = (entry.time, piece.number, index);
            self.0.insert(key, Sighted { heading: heading.clone(), entry });
        }
    }
}
