//! The daemon's figures in Prometheus's text format. Every label's values are fixed at build time.

mod server;

use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use sensor_host::{clock, losses::LossSite};
use sensor_model::{capability::Capability, heartbeat::HeartbeatEvent, time::Time, verdict::Halt};

pub use self::server::{Page, Server};
use super::{heartbeats::Heartbeats, log};
use crate::event_loop::EventLoop;

#[derive(Default)]
struct Metrics(Registry);

impl Metrics {
    /// A counter is told from a gauge by its name. With no label, there is one sample.
    fn family<'a>(
        &self,
        (name, label): (&str, &str),
        help: &str,
        samples: impl IntoIterator<Item = (&'a str, f64)>,
    ) -> prometheus::Result<()> {
        let (options, count) =
            (Opts::new(name, help).namespace("agent_sensor"), usize::from(!label.is_empty()));
        if name.ends_with("_total") {
            let counters = CounterVec::new(options, &[label][..count])?;
            samples.into_iter().for_each(|(value, sample)| {
                counters.with_label_values(&[value][..count]).inc_by(sample);
            });
            self.0.register(Box::new(counters))
        } else {
            let gauges = GaugeVec::new(options, &[label][..count])?;
            samples.into_iter().for_each(|(value, sample)| {
                gauges.with_label_values(&[value][..count]).set(sample);
            });
            self.0.register(Box::new(gauges))
        }
    }

    fn single(&self, name: &str, help: &str, sample: f64) -> prometheus::Result<()> {
        self.family((name, ""), help, [("", sample)])
    }
}

fn numbers<const N: usize>(counts: [u64; N]) -> [f64; N] {
    counts.map(|count| count as f64)
}

fn seconds(time: Time) -> f64 {
    time.since(Time(0)).as_seconds()
}

pub fn render(heartbeats: &Heartbeats, event_loop: &mut EventLoop) -> prometheus::Result<String> {
    let (beat, metrics) = (heartbeats.read(HeartbeatEvent::Beat, event_loop), Metrics::default());
    let EventLoop { engine, sessions, status, .. } = event_loop;
    metrics.family(("build_info", "version"), "The release that runs.", [(&*beat.version, 1.0)])?;
    metrics.family(
        ("probes_info", "set"),
        "The set of probes in use.",
        [(&*beat.probes.set, 1.0)],
    )?;
    metrics.single(
        "start_time_seconds",
        "When the daemon started.",
        seconds(heartbeats.started),
    )?;
    metrics.single(
        "last_heartbeat_timestamp_seconds",
        "When the last heartbeat went out.",
        seconds(heartbeats.last_beat),
    )?;
    metrics.single(
        "heartbeat_interval_seconds",
        "How often a heartbeat is due.",
        beat.interval_seconds,
    )?;
    metrics.single(
        "problems",
        "How many things are wrong now. The status command names them.",
        beat.problems.len() as f64,
    )?;
    metrics.single(
        "silent_probes",
        "Probes that did not fire at the start.",
        beat.probes.silent.len() as f64,
    )?;
    let frozen = sessions.values().filter(|watched| watched.halt == Some(Halt::Frozen)).count();
    metrics.family(
        ("sessions", "state"),
        "Sessions that are being watched.",
        [("running", (beat.sessions - frozen) as f64), ("frozen", frozen as f64)],
    )?;
    metrics.single(
        "refused_sessions_total",
        "Agents that went unwatched for lack of room.",
        beat.refused_sessions as f64,
    )?;

    let tally = &engine.tally;
    metrics.single("events_total", "Events that have reached a session.", tally.events as f64)?;
    metrics.family(
        ("actions_total", "capability"),
        "Actions of turns that have ended.",
        Capability::NAMES.into_iter().zip(numbers(tally.actions)),
    )?;
    metrics.family(
        ("verdicts_total", "band"),
        "Actions by their verdict.",
        ["known_safe", "uncertain", "anomalous"].into_iter().zip(numbers(tally.verdicts)),
    )?;
    metrics.family(
        ("alerts_total", "severity"),
        "Alerts and their revisions, but for shadow alerts.",
        ["low", "medium", "high", "critical"].into_iter().zip(numbers(tally.alerts)),
    )?;
    metrics.single(
        "shadow_alerts_total",
        "Shadow alerts and their revisions.",
        tally.shadow_alerts as f64,
    )?;
    metrics.family(
        ("lost_total", "stage"),
        "Events or records that a stage had no room for.",
        LossSite::ALL.map(|(stage, name)| (name, stage.lost() as f64)),
    )?;

    let snapshots = sessions.values().map(|watched| watched.session.waiting_bytes).sum();
    let queues = [
        ("capture", status.queued_bytes),
        ("snapshots", snapshots),
        ("store", engine.store_queue_bytes()),
        ("files", engine.outputs.files.waiting_bytes()),
        ("log", log::waiting_bytes()),
    ];
    metrics.family(
        ("queue_bytes", "queue"),
        "What waits in each queue.",
        queues.map(|(name, bytes)| (name, bytes as f64)),
    )?;
    let lag = clock::now().since(status.reached).as_seconds();
    metrics.single("lag_seconds", "How far judging is behind the kernel.", lag)?;

    let outbox = beat.outbox;
    metrics.single(
        "outbox_records",
        "Records that wait for NATS or the webhook.",
        outbox.waiting as f64,
    )?;
    metrics.single("outbox_bytes", "The size of those records.", outbox.bytes as f64)?;
    metrics.single(
        "outbox_limit_bytes",
        "The size at which the outbox sheds.",
        engine.config.retention.outbox_mib.in_bytes() as f64,
    )?;
    metrics.family(
        ("outbox_shed_total", "kind"),
        "Records that were shed undelivered.",
        [("alert", outbox.shed_alerts as f64), ("other", outbox.shed_others as f64)],
    )?;

    let maps = &status.tables;
    metrics.family(
        ("map_entries", "map"),
        "Entries in the kernel's tables.",
        maps.iter().map(|map| (&*map.name, map.used as f64)),
    )?;
    metrics.family(
        ("map_capacity", "map"),
        "How many entries those tables can hold.",
        maps.iter().map(|map| (&*map.name, map.capacity.into())),
    )?;
    TextEncoder::new().encode_to_string(&metrics.0.gather())
}
