//! The daemon's figures in Prometheus's text format. Every label's values are fixed at build time.

mod server;

use std::fmt::{Display, Write};

use sensor_host::{clock, losses::Stage};
use sensor_model::{capability::Capability, heartbeat::HeartbeatEvent, time::Time, verdict::Halt};

pub use self::server::{Page, Server};
use super::{heartbeats::Heartbeats, log, sessions::Sessions};

#[derive(Default)]
struct Text(String);

impl Text {
    /// A counter is told from a gauge by its name. With no label, there is one sample.
    fn family<'a>(
        &mut self,
        (name, label): (&str, &str),
        help: &str,
        samples: impl IntoIterator<Item = (&'a str, impl Display)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        // A string takes every write.
        let _ = writeln!(
            self.0,
            "# HELP agent_sensor_{name} {help}\n# TYPE agent_sensor_{name} {kind}"
        );
        for (value, sample) in samples {
            let labels =
                if label.is_empty() { String::new() } else { format!("{{{label}=\"{value}\"}}") };
            let _ = writeln!(self.0, "agent_sensor_{name}{labels} {sample}");
        }
    }

    fn single(&mut self, name: &str, help: &str, sample: impl Display) {
        self.family((name, ""), help, [("", sample)]);
    }
}

fn seconds(time: Time) -> f64 {
    time.since(Time(0)).as_seconds()
}

pub fn render(heartbeats: &Heartbeats, sessions: &mut Sessions) -> String {
    let (beat, mut text) = (heartbeats.read(HeartbeatEvent::Beat, sessions), Text::default());
    text.family(("build_info", "version"), "The release that runs.", [(&*beat.version, 1)]);
    text.family(("probes_info", "set"), "The set of probes in use.", [(&*beat.probes.set, 1)]);
    text.single("start_time_seconds", "When the daemon started.", seconds(heartbeats.started));
    text.single(
        "last_heartbeat_timestamp_seconds",
        "When the last heartbeat went out.",
        seconds(heartbeats.last_beat),
    );
    text.single(
        "heartbeat_interval_seconds",
        "How often a heartbeat is due.",
        beat.interval_seconds,
    );
    text.single(
        "problems",
        "How many things are wrong now. The status command names them.",
        beat.problems.len(),
    );
    text.single(
        "silent_probes",
        "Probes that did not fire at the start.",
        beat.probes.silent.len(),
    );
    let frozen =
        sessions.live.values().filter(|live| live.followed.halt == Some(Halt::Frozen)).count();
    text.family(
        ("sessions", "state"),
        "Sessions that are being watched.",
        [("running", beat.sessions - frozen), ("frozen", frozen)],
    );
    text.single(
        "refused_sessions_total",
        "Agents that went unwatched for lack of room.",
        beat.refused_sessions,
    );

    let tally = &sessions.engine.tally;
    text.single("events_total", "Events that have reached a session.", tally.events);
    text.family(
        ("actions_total", "capability"),
        "Actions of turns that have ended.",
        Capability::NAMES.into_iter().zip(tally.actions),
    );
    text.family(
        ("verdicts_total", "band"),
        "Actions by their verdict.",
        ["known_safe", "uncertain", "anomalous"].into_iter().zip(tally.verdicts),
    );
    text.family(
        ("alerts_total", "severity"),
        "Alerts and their revisions, but for shadow alerts.",
        ["low", "medium", "high", "critical"].into_iter().zip(tally.alerts),
    );
    text.single("shadow_alerts_total", "Shadow alerts and their revisions.", tally.shadow_alerts);
    text.family(
        ("lost_total", "stage"),
        "Events or records that a stage had no room for.",
        Stage::ALL.map(|(stage, name)| (name, stage.lost())),
    );

    let snapshots = sessions.live.values().map(|live| live.followed.session.waiting_bytes).sum();
    let queues = [
        ("capture", sessions.capture.queued_bytes()),
        ("snapshots", snapshots),
        ("files", sessions.engine.outputs.files.waiting_bytes()),
        ("log", log::waiting_bytes()),
    ];
    text.family(("queue_bytes", "queue"), "What waits in each queue.", queues);
    let lag = clock::now().since(sessions.capture.reached()).as_seconds();
    text.single("lag_seconds", "How far judging is behind the kernel.", lag);

    let outbox = beat.outbox;
    text.single("outbox_records", "Records that wait for NATS or the webhook.", outbox.waiting);
    text.single("outbox_bytes", "The size of those records.", outbox.bytes);
    text.single(
        "outbox_limit_bytes",
        "The size at which the outbox sheds.",
        sessions.engine.config.retention.outbox_mib.in_bytes(),
    );
    text.family(
        ("outbox_shed_total", "kind"),
        "Records that were shed undelivered.",
        [("alert", outbox.shed_alerts), ("other", outbox.shed_others)],
    );

    let maps = sessions.capture.probes.fill(sessions.counted);
    text.family(
        ("map_entries", "map"),
        "Entries in the kernel's tables.",
        maps.iter().map(|map| (map.name, map.used)),
    );
    text.family(
        ("map_capacity", "map"),
        "How many entries those tables can hold.",
        maps.iter().map(|map| (map.name, map.capacity)),
    );
    text.0
}
