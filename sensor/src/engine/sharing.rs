//! What a session takes from memory, and what it gives the fleet.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use sensor_core::session::Snapshot;
use sensor_host::clock;
use sensor_model::{
    action::Action,
    outbox::{FingerprintRecord, OutboxItem},
    trail::{Source, TrailEntry},
};

use super::{Engine, Followed};

/// A session that lasts shares its agent's fingerprint with each such snapshot, and at its end.
const SHARING_SNAPSHOTS: u64 = 60;
const QUICK_RECALL: Duration = Duration::from_millis(20);

impl Engine {
    pub(super) fn recall_indicators(&mut self) {
        if Instant::now() < self.next_recall {
            return;
        }
        let began = Instant::now();
        let newer =
            self.store_writer.attempt(|store| store.indicators_after(self.indicators.version));
        if let Some(indicators) = newer.flatten() {
            self.indicators = Arc::new(indicators);
            // However many there are, and however often they change, this takes a twentieth of the time.
            self.next_recall = began + 20 * began.elapsed().saturating_sub(QUICK_RECALL);
        }
    }

    pub(super) fn remind(&self, followed: &mut Followed) {
        let detector = &mut followed.session.detector;
        if !Arc::ptr_eq(&detector.indicators, &self.indicators) {
            (detector.indicators, detector.began) = (self.indicators.clone(), followed.began);
        }
    }

    /// A later reader has neither the labels nor the baseline, so the entry says what follows from them.
    pub(super) fn entry(&self, followed: &Followed, action: &Action) -> TrailEntry {
        let mut entry = TrailEntry::of(action, &followed.records.key);
        let live = |file| self.marks.labels.live(file, action.time, &self.config.labels);
        let labels = action.effect.file.map(live).unwrap_or_default();
        entry.details.file = action.effect.file.filter(|_| !labels.is_empty());
        entry.details.labelled = labels.iter().any(|label| label.is_strong() && !label.is_inferred);
        entry.details.made_from = labels
            .into_iter()
            .map(|label| Source {
                secret: label.secret,
                hops: label.hops,
                is_inferred: label.is_inferred,
            })
            .collect();
        entry.details.novel = followed.session.detector.is_novel(action);
        entry
    }

    pub(super) fn share_fingerprint(&self, followed: &Followed, snapshot: &Snapshot) {
        let is_due = snapshot.is_final || (snapshot.sequence + 1).is_multiple_of(SHARING_SNAPSHOTS);
        let (start, fingerprint) = (&followed.start, followed.session.detector.fingerprint());
        if is_due
            && fingerprint.mature
            && self.routes.nats
            && self.config.fleet.publish_fingerprints
        {
            let record = FingerprintRecord::of_host(
                &start.host,
                &start.agent,
                &self.key(),
                fingerprint,
                clock::now(),
            );
            self.store_writer.post(&[OutboxItem::of_fingerprint(&record)], &self.config.retention);
        }
    }
}
