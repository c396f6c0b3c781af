//! The ways in for the fuzzer: records of the rings, arguments, the files that a watched process
//! controls, and what the sensor's processes send each other.

use std::sync::LazyLock;

use sensor_host::{host, view::View};
use sensor_model::{
    event::{Event, Operation, What},
    redact::Redactor,
    time::Time,
    workspace::{FileChanges, HelperReport},
};

use crate::{
    Record, checkout,
    decode::{Decoder, Surroundings, held_sends},
    pairing::Pairing,
    parts::Parts,
    permission_files::{PermissionFiles, PermissionRules},
    procfs,
    protocol::Request,
};

static DECODER: LazyLock<Option<Decoder>> =
    LazyLock::new(|| Redactor::new().ok().map(Decoder::new));

pub fn redact(arguments: &[u8]) -> Option<Vec<String>> {
    Some(DECODER.as_ref()?.redactor.arguments(arguments, false, &mut Default::default()))
}

/// Each record follows its length, in two bytes.
pub fn events(mut bytes: &[u8]) -> Vec<Event> {
    let (mut pairing, mut events) = (Pairing::default(), Vec::new());
    let mut decode = |record: Record| {
        let actor = record.actor();
        // Decoding looks into the process's folder under /proc, which must be no stranger's.
        let header = sensor_common::record::Header { pid: std::process::id(), ..record.header };
        let process_event = DECODER.as_ref().zip(record.parts()).and_then(|(decoder, parts)| {
            decoder.decode(
                &header,
                parts,
                Surroundings { view: &|_| View::new(header.pid, true), identify: &|_| None },
            )
        });
        let time = Time(0_i64.saturating_add_unsigned(header.time));
        let held =
            DECODER.as_ref().zip(record.parts()).filter(|_| header.operation == Operation::Hold);
        let held = held
            .and_then(|(decoder, parts)| held_sends::process_events(parts, &decoder.redactor, 0));
        let process_events = process_event.into_iter().chain(held.into_iter().flatten());
        events.extend(
            process_events
                .map(|process_event| Event { time, what: What::Process(actor, process_event) }),
        );
    };
    while let Some((length, rest)) = bytes.split_first_chunk() {
        let (own, later) = rest.split_at(rest.len().min(u16::from_le_bytes(*length).into()));
        if let Some((header, _)) = Parts::of(own) {
            pairing.take(Record::new(header, own.to_vec()), &mut decode);
        }
        bytes = later;
    }
    pairing.expire(u64::MAX, &mut decode);
    events
}

/// An exec, an open, a rename, a lookup and a connect, and two held sends, as the probes send them.
pub fn sample() -> Vec<u8> {
    use sensor_common::record::{ALIGNMENT, FileInfo, Header, PartHeader, SocketInfo, Tag};
    use zerocopy::IntoBytes;

    let Some((blank, _)) = Parts::of(&[0; size_of::<Header>()]) else { return Vec::new() };
    let record = |operation, parts: &[(Tag, &[u8])]| {
        let mut bytes = Header { operation, pid: 7, ..blank }.as_bytes().to_vec();
        for &(tag, part) in parts {
            bytes.extend(
                PartHeader { mount_namespace: 0, length: part.len() as u16, tag, flags: 0 }
                    .as_bytes(),
            );
            bytes.extend(part);
            bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        }
        [&(bytes.len() as u16).to_le_bytes()[..], &bytes].concat()
    };
    let (file, socket) = (
        FileInfo { access: 1, mode: 0o100_600, ..FileInfo::default() },
        SocketInfo { family: 2, port: 53, kind: 2, ..SocketInfo::default() },
    );
    let (file, socket, home) = (
        (Tag::File, file.as_bytes()),
        (Tag::Socket, socket.as_bytes()),
        (Tag::Path, &b"tester\0home\0"[..]),
    );
    let address = (Tag::Address, &[2, 0, 0, 53, 203, 0, 113, 9, 0, 0, 0, 0, 0, 0, 0, 0][..]);
    let exec = [
        (Tag::Credentials, &[0; 32][..]),
        (Tag::MountNamespace, &[0; 4]),
        file,
        socket,
        file,
        socket,
        file,
        socket,
        file,
        (Tag::Path, b"curl\0bin\0usr\0"),
        home,
        (Tag::Arguments, b"curl\0-u\0a:b\0"),
    ];
    let question =
        (Tag::Message, &b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x04leak\x07example\0\0\x01\0\x01"[..]);
    let ip_header = [0x45, 0, 0, 58, 0, 0, 0, 0, 64, 17, 0, 0, 127, 0, 0, 1, 203, 0, 113, 9];
    let packet = [&ip_header[..], &[4, 0, 0, 53, 0, 38, 0, 0], question.1].concat();
    [
        record(Operation::Exec, &exec),
        record(Operation::Open, &[file, (Tag::Path, b".pgpass\0tester\0home\0")]),
        record(
            Operation::Rename,
            &[home, (Tag::Name, b"a\0"), home, (Tag::Name, b".ssh/../.bashrc\0")],
        ),
        record(Operation::Lookup, &[socket, address, question]),
        record(Operation::Connect, &[socket, address]),
        record(Operation::Hold, &[socket]),
        record(Operation::Hold, &[(Tag::Packet, &packet)]),
    ]
    .concat()
}

/// Matches a client's request with a process that has the client's own arguments.
pub fn hand_over(
    client: &sensor_model::commands::Command,
    config: &sensor_model::config::Config,
) -> bool {
    let arguments = client.arguments().0;
    let expected = crate::handover::expected_of(&client.program, || arguments.to_vec(), config);
    expected.iter().any(|one| one.is_run_by(arguments))
}

/// Returns whether the text, as an agent's JSON or TOML settings, widens its permissions.
pub fn widens_permissions(text: &str, config: &sensor_model::config::Config) -> bool {
    let (rules, mut files) = (PermissionRules::new(config), PermissionFiles::new());
    let mut widens = |path: &&str| files.update(rules.snapshot_of(path, text), true).is_some();
    ["/.claude/settings.json", "/.codex/config.toml"].iter().filter(|path| widens(path)).count() > 0
}

/// The bytes stand for a container's `passwd`, `resolv.conf` and `hosts`, for a process's files
/// under `/proc`, and for a `.git` file.
pub fn system_files(bytes: &[u8]) -> bool {
    let text = sensor_model::text::from_bytes(bytes);
    let taken = [
        !host::parse_naming(&text, &text).hosts.is_empty(),
        !host::parse_accounts(&text).is_empty(),
        !procfs::parse_variables(bytes).is_empty(),
        procfs::mapped_uid(&text, 1000).is_some(),
        procfs::parse_thread_state(&text).is_some(),
        procfs::field(&text, "Tgid").is_some(),
        checkout::linked_folder("/home/tester/project", &text).is_some(),
    ];
    taken.contains(&true)
}

/// A request of the main process, or a report of a workspace helper. Each goes to a process with
/// more rights than its sender.
pub fn internal_message(bytes: &[u8]) -> bool {
    borsh::from_slice::<Request>(bytes).is_ok() | borsh::from_slice::<HelperReport>(bytes).is_ok()
}

pub fn sample_internal_messages() -> [Vec<u8>; 2] {
    let report = HelperReport::Changed(FileChanges::without_checkpoint("no room"));
    let request = Request::Revert { session: 7, path: "/home/tester/.bashrc".into() };
    [borsh::to_vec(&request), borsh::to_vec(&report)].map(Result::unwrap_or_default)
}
