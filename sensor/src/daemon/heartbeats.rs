//! Making heartbeats, and recording starts, stops and the gaps between them.

use std::io;

use sensor_host::{clock, host};
use sensor_model::{
    heartbeat::{Coverage, Gap, Heartbeat, HeartbeatEvent, SCHEMA},
    time::Time,
};

use super::sessions::Sessions;

pub struct Heartbeats {
    instance: String,
    sequence: u64,
    pub started: Time,
    pub last_beat: Time,
    pub coverage: Coverage,
    gap: Option<Gap>,
    /// Why the last reload changed nothing.
    pub refused_reload: Option<String>,
}

impl Heartbeats {
    pub fn new(coverage: Coverage, sessions: &Sessions) -> io::Result<Self> {
        let started = clock::now();
        let gap = sessions.engine.store_writer.attempt(|store| store.gap_until(started)).flatten();
        Ok(Self {
            instance: host::random_id()?,
            sequence: 0,
            started,
            last_beat: started,
            coverage,
            gap,
            refused_reload: None,
        })
    }

    pub fn beat(&mut self, event: HeartbeatEvent, sessions: &mut Sessions) {
        sessions
            .engine
            .store_writer
            .attempt(|store| store.note_heartbeat(event, self.gap.as_ref(), clock::now()));
        let heartbeat = self.read(event, sessions);
        sessions.engine.heartbeat(&heartbeat);
        (self.sequence, self.last_beat) = (self.sequence + 1, clock::now());
    }

    /// The heartbeat that would go out now.
    pub fn read(&self, event: HeartbeatEvent, sessions: &mut Sessions) -> Heartbeat {
        let silent = self
            .coverage
            .silent
            .iter()
            .map(|probe| format!("the {probe} probe does not fire. Run `agent-sensor doctor`"));
        let problems = silent
            .chain(self.refused_reload.clone())
            .chain(sessions.crowding.current())
            .chain(sessions.full_table.current());
        let problems = problems.chain(sessions.engine.problems()).collect();
        let (config, store_writer) = (&sessions.engine.config, &sessions.engine.store_writer);
        Heartbeat {
            schema: SCHEMA.into(),
            time: clock::now().to_string(),
            host: host::name(config),
            tags: config.tags.clone(),
            event,
            instance: self.instance.clone(),
            sequence: self.sequence,
            interval_seconds: config.daemon.heartbeat_interval.as_seconds(),
            started: self.started.to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            mode: config.mode,
            scope: sessions
                .describer
                .scope
                .as_ref()
                .map(|scope| sensor_model::text::from_path(&scope.folder)),
            probes: self.coverage.clone(),
            sessions: sessions.live.len(),
            events: sessions.engine.tally.events,
            lost_events: sessions.lost_events,
            refused_sessions: sessions.refused,
            outbox: store_writer.backlog(),
            chain: store_writer.attempt(|store| store.chain_head()).flatten(),
            gap: self.gap.clone(),
            problems,
        }
    }
}
