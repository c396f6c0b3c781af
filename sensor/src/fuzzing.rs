//! The ways in for bytes from outside, each followed to its end. `cargo xtask fuzz` and the seeded
//! tests below share these. Each returns whether the bytes were taken for what they should be.

#![expect(clippy::expect_used, reason = "a fuzzer hears of a fault by a panic")]

use std::{
    io::{Read, Write},
    os::fd::AsRawFd,
    sync::{Arc, LazyLock},
};

use sensor_capture::{
    fuzzing::sample as sample_records,
    guard::fuzzing::{held_call, held_command, sample_calls},
};
use sensor_core::session::{Output, Session};
use sensor_export::{ocsf, story};
use sensor_fleet::{findings::Identity, ingest, messages};
use sensor_host::paint::Paint;
use sensor_model::{
    baseline::Baseline,
    checkout::{Checkout, Push},
    command_rules::{CommandContext, CommandMatcher},
    commands::{Arguments, Command},
    config::{Config, Sources},
    event::{Event, Start, What},
    graph::Step,
    json,
    marks::Marks,
    memory::Entry,
    text::is_unprintable,
    time::Time,
    trace::Trace,
    trail::TrailEntry,
};
use sensor_store::{PendingAlert, Store, packing};

use crate::{
    cli::run::channel::{FromLauncher, RunRequest},
    control,
    engine::{Records, seeds::Exported},
};

static CONFIG: LazyLock<Arc<Config>> =
    LazyLock::new(|| Sources::default().config().expect("the shipped rules").into());

const SAMPLE_SETTINGS: &str = "
modes.codex = 'guard'
capture.turn_pause = '2s'
nats.url = 'nats://a:b@one.test,two.test:4222'
[[paths]]
class = 'secret'
match = '~/{a,b}/**'
[[deny]]
capability = 'send'
host_name = '*.example.test:443'
[[deny]]
resource = ['10.0.0.0/8', './a/**']
[[commands]]
id = 'no-deploys'
severity = 'high'
reason = 'None'
command = 'deploy ... --stage=prod|-s=prod'
examples = ['sudo deploy -v --stage prod']
[[allow]]
resource = 'rule:package-published'
";

/// Judges the events, and writes each alert in every form.
fn judge(start: Start, baseline: Baseline, events: impl Iterator<Item = Event>) {
    let (start, mut marks) = (Arc::new(start), Marks::default());
    let records = Records::new(start.clone(), &CONFIG, [0; 32]);
    let mut session = Session::new(start, Time(0), CONFIG.clone(), baseline, false);
    for event in events.chain([Event { time: Time(0), what: What::End }]) {
        for output in session.handle(&event, &mut marks) {
            let Output::Alert(alert) = output else { continue };
            let record = records.alert(&alert, &session, None);
            let forms = [
                story::tell(&record, Paint(false), &Default::default()).into_bytes(),
                json::to_bytes(&ocsf::finding(&record, ocsf::Status::New)),
            ];
            let is_safe = |character: char| character == '\n' || !is_unprintable(character);
            assert!(forms.iter().all(|form| String::from_utf8_lossy(form).chars().all(is_safe)));
        }
    }
}

fn start() -> Start {
    Start {
        homes: vec!["/home/tester".into()],
        cwd: "/home/tester/project".into(),
        ..Start::default()
    }
}

pub fn records(bytes: &[u8]) -> bool {
    let events = sensor_capture::fuzzing::events(bytes);
    let is_taken = !events.is_empty();
    judge(start(), Baseline::default(), events.into_iter());
    is_taken
}

pub fn trace(bytes: &[u8]) -> bool {
    let mut file = std::fs::File::from(
        nix::sys::memfd::memfd_create("trace", nix::sys::memfd::MFdFlags::MFD_CLOEXEC)
            .expect("a file in memory"),
    );
    file.write_all(bytes).expect("room in memory");
    let trace = Trace::check(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), |_| {});
    let Ok((start, _, mut events)) = trace.and_then(|trace| trace.open()) else { return false };
    judge(start, Baseline::default(), std::iter::from_fn(|| events.next_event().ok().flatten()));
    true
}

/// Each line is a subject, a space and a payload.
pub fn messages(bytes: &[u8]) -> bool {
    let lines = bytes
        .split(|byte| *byte == b'\n')
        .filter_map(|line| line.split_at_checked(line.iter().position(|byte| *byte == b' ')?));
    let read = |(subject, payload): (&[u8], &[u8])| {
        messages::read(str::from_utf8(subject).ok()?, payload, Time(i64::MAX)).ok()
    };
    let heard: Vec<_> = lines
        .filter_map(read)
        .filter(|heard| !matches!(heard, messages::ParsedMessage::Other))
        .collect();
    if !heard.is_empty() {
        let (mut store, own) = (
            Store::in_memory("none".as_ref()).expect("a store"),
            Identity { name: "own".into(), key: [0; 32] },
        );
        // Any failure but a faulty row's would stop the collector.
        let take = |message| {
            store.change_graph(|graph| {
                graph.attempt(|| ingest::take(graph, message, &CONFIG, &own)).map(drop)
            })
        };
        heard.iter().try_for_each(take).expect("a collector that goes on");
    }
    !heard.is_empty()
}

/// A baseline, or else entries of memory.
pub fn imports(bytes: &[u8]) -> bool {
    if let Ok(exported) = Exported::parse(bytes, "a file") {
        judge(
            start(),
            exported.baseline(),
            sensor_capture::fuzzing::events(&sample_records()).into_iter(),
        );
        return true;
    }
    let read = |line| serde_json::from_slice::<Entry>(line).ok();
    let entries: Vec<Entry> = bytes.split(|byte| *byte == b'\n').filter_map(read).collect();
    if entries.is_empty() {
        return false;
    }
    let mut memory = sensor_memory::Memory::on(Store::in_memory("none".as_ref()).expect("a store"));
    let sound: Vec<Entry> =
        entries.into_iter().filter_map(|entry| memory.prepare(entry).ok()).collect();
    memory.store.import_memories(&sound).expect("entries that were checked") > 0
}

/// No argument comes or goes, and a password stays hidden whatever stands before it.
pub fn redaction(bytes: &[u8]) -> bool {
    let joined = [bytes, b"\0--password=0pen-sesame-5\0"].concat();
    let arguments = sensor_capture::fuzzing::redact(&joined).expect("the shipped patterns");
    assert_eq!(arguments.len(), joined.iter().filter(|byte| **byte == 0).count());
    assert!(
        arguments.last().is_some_and(|argument| !argument.contains("0pen-sesame-5")),
        "{arguments:?}"
    );
    arguments.iter().rev().skip(1).any(|argument| argument.contains(sensor_model::text::REDACTED))
}

/// Each line is a tool call, for the rules on commands and for what a server is asked to start.
pub fn commands(bytes: &[u8]) -> bool {
    let mut matcher = CommandMatcher::new();
    let mut breaks_rule = |script: &str| {
        let context = CommandContext { input: Some(script), ..CommandContext::default() };
        let commands = Command::of_example(script, &CONFIG).into_iter();
        let check = |command: &Command| {
            sensor_capture::fuzzing::hand_over(command, &CONFIG);
            matcher.check(&CONFIG.commands, command.clone(), context, &CONFIG).is_some()
        };
        commands.filter(check).count() > 0
    };
    String::from_utf8_lossy(bytes).lines().filter(|line| breaks_rule(line)).count() > 0
}

/// An operator's file.
pub fn settings(bytes: &[u8]) -> bool {
    let files = vec![("a file".into(), String::from_utf8_lossy(bytes).into_owned())];
    Sources { files, ..Sources::default() }.without_shipped_rules().is_ok()
}

pub fn permissions(bytes: &[u8]) -> bool {
    sensor_capture::fuzzing::widens_permissions(&String::from_utf8_lossy(bytes), &CONFIG)
}

/// The first line is a repository's `HEAD`, the second a push, and the rest its `config`.
pub fn checkout(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let [head, push, config] = [0, 1, 2].map(|index| text.splitn(3, '\n').nth(index).unwrap_or(""));
    let words: Vec<String> = push.split(' ').map(String::from).collect();
    let checkout = Checkout::parse(head, config);
    Push::of(Arguments(&words)).is_some_and(|push| !push.remotes(Some(&checkout)).is_empty())
}

/// A row of the trail or of the graph, once it is inflated.
pub fn stored_actions(bytes: &[u8]) -> bool {
    packing::parse::<TrailEntry>(bytes, Some([0; 32])).is_ok()
        | packing::parse::<Step>(bytes, Some([0; 32])).is_ok()
}

/// An alert that a killed sensor has left in the spool.
pub fn spool(bytes: &[u8]) -> bool {
    let Ok(alert) = serde_json::from_slice::<PendingAlert>(bytes) else { return false };
    story::tell(&alert.record, Paint(false), &Default::default());
    let mut store = Store::in_memory("none".as_ref()).expect("a store");
    store.add_alert(&alert, &[], 0).is_ok()
}

/// A request on the control socket, or a message from the launcher of a `run`.
pub fn requests(bytes: &[u8]) -> bool {
    serde_json::from_slice::<control::Request>(bytes).is_ok()
        | serde_json::from_slice::<RunRequest>(bytes).is_ok()
        | serde_json::from_slice::<FromLauncher>(bytes).is_ok()
}

/// The first line is a webhook receiver's `Retry-After`, and the second its `Date`.
pub fn retry_after(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.lines();
    lines
        .next()
        .and_then(|wait| sensor_export::webhook::parse_retry_after(wait, lines.next()))
        .is_some()
}

fn sample_run_request() -> RunRequest {
    RunRequest { agent: "codex".into(), homes: start().homes, ..RunRequest::default() }
}

/// Three reads, of which two are copies.
fn sample_actions(is_for_graph: bool) -> Vec<u8> {
    let read = |name: &str| {
        let text = format!(
            r#"[1, [1, 7, 1, 1, 0, "/bin/cat"], ["read", "open", "ok", 1], "temp", "{name}", "", {{}}]"#
        );
        serde_json::from_str::<TrailEntry>(&text).expect("an entry")
    };
    let entries = ["/tmp/a", "/tmp/ab", "/tmp/c"].map(read);
    let grouped = packing::Grouped::new(&entries);
    let (mut packer, columns) = (packing::Packer::default(), grouped.columns(1, None));
    let packed = match is_for_graph {
        true => packer.pack(&[Step::from(&entries[0])], columns),
        false => packer.pack(&grouped.templates, columns),
    };
    let (packed, mut bytes) = (packed.expect("a list"), Vec::new());
    flate2::read::DeflateDecoder::new(&packed[..]).read_to_end(&mut bytes).expect("a list");
    bytes
}

/// Valid input for each of those, from which changes start.
pub fn seeds() -> Vec<(&'static str, Vec<u8>)> {
    let stored = |name: &str| {
        let bytes =
            std::fs::read(format!("{}/../tests/released/{name}", env!("CARGO_MANIFEST_DIR")))
                .expect("a fixture");
        std::io::read_to_string(flate2::read::GzDecoder::new(&bytes[..]))
            .map_or(bytes.clone(), String::into_bytes)
    };
    let sample = |name: &str| {
        std::fs::read(format!("{}/../fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR")))
            .expect("a seed")
    };
    let message = |kind: &str, record: serde_json::Value| {
        let token =
            |field: &str| sensor_model::outbox::token(record[field].as_str().unwrap_or_default());
        format!("agent-sensor.v1.{kind}.{}.{} {record}\n", token("host"), token("agent"))
            .into_bytes()
    };
    let lines = |name| {
        serde_json::Deserializer::from_slice(&stored(name))
            .into_iter()
            .flatten()
            .collect::<Vec<serde_json::Value>>()
    };
    let mut snapshot = lines("v1/actions.jsonl").swap_remove(0);
    (snapshot["sequence"], snapshot["key_id"], snapshot["baseline"]) =
        (0.into(), "key".into(), "mature".into());
    snapshot["actions"] = lines("v1/actions.jsonl").into_iter().rev().take(8).collect();
    let alert = lines("v2/alerts.jsonl").swap_remove(0);
    let spooled =
        serde_json::json!({"record": alert, "time": Time(1), "facts": [], "is_posted": false});
    let stash = format!("{0} {0} Tester <a@b.test> 1700000000 +0000\tWIP on main", "a".repeat(40));
    let [exec, send] = sample_calls();
    let [request, report] = sensor_capture::fuzzing::sample_internal_messages();
    vec![
        ("internal_messages", request),
        ("internal_messages", report),
        ("system_files", b"a:x:1000:1::/home/a/:/bin/sh\nnameserver fe80::1%eth0\nsearch a.test. # b\n203.0.113.9 A.test".to_vec()),
        ("system_files", b"HOME=/home/a\0API_KEY=b=c\0cut".to_vec()),
        ("system_files", b"0 1000 1\n1 100000 65536".to_vec()),
        ("requests", br#"{"detail": "e240ee88"}"#.to_vec()),
        ("requests", json::to_bytes(&FromLauncher::Exited)),
        ("requests", json::to_bytes(&sample_run_request())),
        ("system_files", b"42 0x3 0x7ffc10 0x10 0x0 0x0 0x0 0x7ffc00 0x401000".to_vec()),
        ("system_files", b"Name:\tsh\nTgid:\t7".to_vec()),
        ("system_files", b"gitdir: ../main/.git/worktrees/a\n".to_vec()),
        ("checkpoint", b"A=1\nexport B = 'two words'\r\n".to_vec()),
        ("retry_after", b"120".to_vec()),
        ("retry_after", b"Sun, 06 Nov 1994 08:49:37 GMT\nSun, 06 Nov 1994 08:48:00 GMT".to_vec()),
        ("held_calls", exec),
        ("held_calls", send),
        ("held_commands", b"pkill -u tester --signal INT -fi (node|deno)".to_vec()),
        ("held_commands", b"killall -q -TERM a b".to_vec()),
        ("held_commands", b"#! /usr/bin/env -S python3 -u\npass".to_vec()),
        ("spool", spooled.to_string().into_bytes()),
        ("checkpoint", stash.into_bytes()),
        ("records", sample_records()),
        ("trace", stored("v1/session.trace")),
        ("trace", stored("v2/session.trace")),
        ("messages", message("alert", alert)),
        ("messages", message("snapshot", snapshot)),
        ("imports", stored("v1/baseline.json")),
        ("imports", stored("v3/memory.jsonl")),
        ("commands", b"git -C a push -uf git@a:b.git +x:main\nssh a 'sudo docker volume rm b'\ntmux -S a send-keys -t 0 'ls $(id)' Enter; psql -c 'drop table a'".to_vec()),
        ("settings", SAMPLE_SETTINGS.into()),
        ("permissions", br#"{"permissions": {"allow": ["Bash(*)"], /* all */ "deny": []}}"#.to_vec()),
        ("permissions", b"approval_policy = 'never'\nsandbox_mode = 'danger-full-access'".to_vec()),
        ("checkout", b"ref: refs/heads/main\npush -f origin +a:b\n[remote \"origin\"]\nurl = git@forge.test:a/b.git".to_vec()),
        ("checkpoint", sample("journal")),
        ("checkpoint", sample("manifest")),
        ("checkpoint", sample("index")),
        ("stored_actions", sample_actions(false)),
        ("stored_actions", sample_actions(true)),
        ("redaction", b"curl\0-H\0Authorization: Bearer abc\0https://u:p@host/?token=x\0sh\0-c\0API_KEY='a b' run \\\n --secret y".to_vec()),
    ]
}

pub type Target = fn(&[u8]) -> bool;

pub const TARGETS: [(&str, Target); 18] = [
    ("records", records),
    ("trace", trace),
    ("messages", messages),
    ("imports", imports),
    ("redaction", redaction),
    ("commands", commands),
    ("settings", settings),
    ("permissions", permissions),
    ("checkout", checkout),
    ("checkpoint", sensor_workspace::fuzzing::read),
    ("stored_actions", stored_actions),
    ("held_calls", held_call),
    ("held_commands", held_command),
    ("spool", spool),
    ("system_files", sensor_capture::fuzzing::system_files),
    ("internal_messages", sensor_capture::fuzzing::internal_message),
    ("requests", requests),
    ("retry_after", retry_after),
];

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        sample::Index,
        test_runner::{Config, RngSeed, TestRunner},
    };

    use super::*;

    /// What parsers and arithmetic stumble over.
    const AWKWARD: [&[u8]; 10] = [
        b"",
        b"0",
        b"-1",
        b"4294967295",
        b"9223372036854775807",
        b"1e308",
        b"\\u001b",
        b"\xff\xff",
        b"/../",
        b"\0",
    ];

    #[test]
    fn seeds_are_taken_and_no_change_to_them_panics() {
        for (name, seed) in seeds() {
            let target = TARGETS.iter().find(|target| target.0 == name).expect("a target").1;
            assert!(target(&seed), "{name}");
            let settings = Config {
                cases: 100,
                rng_seed: RngSeed::Fixed(7),
                failure_persistence: None,
                ..Config::default()
            };
            let changes =
                prop::collection::vec((any::<Index>(), prop::sample::select(&AWKWARD[..])), 1..4);
            let tried = TestRunner::new(settings).run(&changes, |changes| {
                let mut bytes = seed.clone();
                for (place, piece) in changes {
                    // A whole number or word makes way, so that most results still parse.
                    let is_word = |byte: &&u8| byte.is_ascii_alphanumeric();
                    let middle = place.index(bytes.len() + 1);
                    let (before, after) = (
                        bytes[..middle].iter().rev().take_while(is_word).count(),
                        bytes[middle..].iter().take_while(is_word).count(),
                    );
                    bytes.splice(middle - before..middle + after, piece.iter().copied());
                }
                target(&bytes);
                Ok(())
            });
            assert!(tried.is_ok(), "{name}: {tried:?}");
        }
    }
}
