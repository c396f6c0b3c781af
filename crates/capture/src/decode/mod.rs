//! From a record's bytes to an event.

pub mod dns;
pub mod held_sends;
pub mod sockets;

use std::{
    borrow::Cow,
    cell::RefCell,
    os::fd::{AsFd, BorrowedFd},
    sync::{Mutex, PoisonError},
};

use nix::libc;
use sensor_common::{
    SessionNumber,
    record::{
        self, ACCESS_CREATED, ACCESS_READ, ACCESS_WRITE, FileInfo, Header, SocketInfo, Source, Tag,
        Target,
    },
};
use sensor_host::view::View;
use sensor_model::{
    config::resource_names::NAMESPACES,
    event::{
        Change, Control, Credentials, Exec, FileId, FileKind, Handed, Open, Operation, Outcome,
        PathName, ProcessEvent, Stream,
    },
    json::name_of,
    recent::Recent,
    redact::{RecentSecrets, Redactor},
    text,
};

use self::sockets::socket_address;
use crate::{
    parts::{Part, Parts},
    procfs,
    syscalls::NAMESPACE_FLAGS,
};

/// For so many sessions, the last secrets in arguments are remembered.
const SESSIONS_WITH_SECRETS: usize = 256;
/// Stands for the missing part of a path.
const ELLIPSIS: &str = "…";
const SET_ID_BITS: u32 = libc::S_ISUID | libc::S_ISGID;
/// Namespaces, pidfds and anonymous inodes: these pass for regular files, and hold nothing.
const PSEUDO_FILESYSTEMS: [u32; 3] = [0x6e73_6673, 0x5049_4446, 0x0904_1934];

/// How decoding looks beyond the record.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// The filesystem as the record's process saw it, in that mount namespace.
    pub view: &'a dyn Fn(u32) -> View,
    /// Tells which file one of the sensor's descriptors is, as the probes would.
    pub identify: &'a dyn Fn(BorrowedFd) -> Option<FileInfo>,
}

pub struct Decoder {
    pub redactor: Redactor,
    secrets: Mutex<Recent<SessionNumber, RecentSecrets>>,
}

/// One record that is being decoded.
struct Reading<'a> {
    decoder: &'a Decoder,
    surroundings: Surroundings<'a>,
    header: &'a Header,
    parts: Parts<'a>,
}

/// A name as the process passed it, and the folder it starts from.
struct Named<'a> {
    start: Part<'a>,
    name: Part<'a>,
}

impl Decoder {
    pub fn new(redactor: Redactor) -> Self {
        let secrets = Recent::new(SESSIONS_WITH_SECRETS).into();
        Self { redactor, secrets }
    }

    /// A shell expands a variable into a command's arguments, where only its value tells that it is
    /// a secret. `values` is asked once for each session.
    pub fn inherit_secrets(&self, session: SessionNumber, values: impl FnOnce() -> Vec<String>) {
        let secrets = || self.secrets.lock().unwrap_or_else(PoisonError::into_inner);
        if !secrets().contains(&session) {
            // Reading them may hang, so the lock is not held.
            let inherited = RecentSecrets::inheriting(values().iter().map(String::as_str));
            secrets().insert(session, inherited);
        }
    }

    /// Each of `raw` is followed by a NUL.
    pub fn arguments(&self, session: SessionNumber, raw: &[u8], is_cut: bool) -> Vec<String> {
        let mut secrets = self.secrets.lock().unwrap_or_else(PoisonError::into_inner);
        let known = secrets.remove(&session);
        let (is_known, mut recent) = (known.is_some(), known.unwrap_or_default());
        let redacted = self.redactor.arguments(raw, is_cut, &mut recent);
        if is_known || !recent.is_empty() {
            secrets.insert(session, recent);
        }
        redacted
    }

    /// None where the record reports nothing that counts as an action.
    pub fn decode(
        &self,
        header: &Header,
        parts: Parts,
        surroundings: Surroundings,
    ) -> Option<ProcessEvent> {
        use Operation as Op;
        let mut reading = Reading { decoder: self, surroundings, header, parts };
        match header.operation {
            Op::Candidate | Op::Receive | Op::HandOver | Op::Hold => None,
            Op::Lookup | Op::Answer => reading.conversation(),
            Op::Fork => Some(ProcessEvent::Fork),
            Op::Exit => Some(ProcessEvent::Exit),
            Op::Exec => reading.exec(),
            Op::Output => Some(ProcessEvent::Output(stream(&reading.parts.take_value(Tag::File)?))),
            Op::Open | Op::Create => reading.open(),
            Op::Connect | Op::Datagram | Op::Bind | Op::Listen => reading.socket(),
            Op::Signal | Op::Ptrace | Op::ReadMemory | Op::WriteMemory | Op::TakeDescriptor => {
                reading.control()
            }
            Op::SetIds | Op::SetCapabilities => Some(ProcessEvent::Credentials {
                operation: header.operation,
                now: reading.credentials()?,
                outcome: reading.outcome(),
            }),
            _ => match reading.named() {
                Some(named) => reading.change(named),
                None => reading.kernel(),
            },
        }
    }
}

impl<'a> Reading<'a> {
    fn outcome(&self) -> Outcome {
        let has_begun_connecting =
            self.header.operation == Operation::Connect && self.header.source == Source::Kernel;
        match i32::from(self.header.error) {
            0 | libc::EINPROGRESS => Outcome::Ok,
            // A signal ends the wait, and not the handshake.
            libc::EINTR if has_begun_connecting => Outcome::Ok,
            libc::EACCES | libc::EPERM => Outcome::Denied,
            _ => Outcome::Failed,
        }
    }

    fn handed(&self) -> Option<Handed> {
        match self.header.source {
            Source::Inherited => Some(Handed::Inherited),
            Source::Received => Some(Handed::Received),
            Source::Call | Source::Kernel => None,
        }
    }

    fn has_flag(&self, flag: i32) -> bool {
        self.header.detail as i32 & flag != 0
    }

    fn named(&mut self) -> Option<Named<'a>> {
        Some(Named { start: self.parts.take(Tag::Path)?, name: self.parts.take(Tag::Name)? })
    }

    fn view(&self, named: &Named) -> View {
        (self.surroundings.view)(named.name.mount_namespace())
    }

    /// The path that a name led to, as bytes and as it is reported.
    fn resolve(&self, named: &Named, name: &[u8], follow_last: bool) -> (Vec<u8>, PathName) {
        let is_unreadable = name.is_empty() && named.name.is_cut();
        if name.is_empty() && !is_unreadable {
            return (named.start.path(), kernel_path(&named.start));
        }
        let view = if named.start.is_cut() { View::without_files(0) } else { self.view(named) };
        // The probe cannot read a name whose page is not in memory. That name is taken for an
        // unknown file in the starting folder, and never for the folder itself.
        let name = if is_unreadable { ELLIPSIS.as_bytes() } else { name };
        let path = view.resolve(&named.start.path(), name, follow_last && !is_unreadable);
        let head = if named.start.is_cut() { ELLIPSIS } else { "" };
        let (text, cut) =
            ([head, &path_text(&path)].concat(), named.start.is_cut() || is_unreadable);
        (path, PathName { path: text.into(), resolved: false, cut })
    }

    /// The file that has a resolved path by now.
    fn identify(&self, named: &Named, path: &[u8]) -> Option<FileInfo> {
        if named.name.is_cut() {
            return None;
        }
        (self.surroundings.identify)(self.view(named).reach(path)?.as_fd())
    }

    fn credentials(&mut self) -> Option<Credentials> {
        let record::Credentials { capabilities, uids, gids } =
            self.parts.take_value(Tag::Credentials)?;
        Some(Credentials { uids, gids, capabilities })
    }

    fn stream(&mut self) -> Option<Option<Stream>> {
        let info: FileInfo = self.parts.take_value(Tag::File)?;
        let socket: SocketInfo = self.parts.take_value(Tag::Socket)?;
        Some(
            (info.inode.number != 0)
                .then(|| Stream { peer: socket_address(&socket), ..stream(&info) }),
        )
    }

    fn exec(&mut self) -> Option<ProcessEvent> {
        let credentials = self.credentials()?;
        self.parts.take(Tag::MountNamespace)?;
        let streams = [self.stream()?, self.stream()?, self.stream()?];
        let info: FileInfo = self.parts.take_value(Tag::File)?;
        let program = self.parts.take(Tag::Path)?;
        let cwd = self.parts.take(Tag::Path)?;
        let mut file = Some(file_id(&info));
        let script = self.named().map(|named| {
            let name = named.name.string();
            // The descriptor may be gone by now. The interpreter's own open will say what it was.
            let by_descriptor = name.starts_with(b"/dev/fd/") || name.starts_with(b"/proc/");
            let (path, script) = self.resolve(&named, name, !by_descriptor);
            file = self.identify(&named, &path).as_ref().map(file_id);
            script
        });
        let arguments = self.parts.take(Tag::Arguments)?;
        Some(ProcessEvent::Exec(Box::new(Exec {
            kind: if is_in_memory(&info, &program) { FileKind::Memory } else { FileKind::Regular },
            program: kernel_path(&program),
            elevates: info.mode & SET_ID_BITS != 0,
            script,
            file,
            args: self.decoder.arguments(self.header.session, arguments.bytes, arguments.is_cut()),
            args_cut: arguments.is_cut(),
            cwd: kernel_path(&cwd).path.to_string(),
            credentials,
            streams,
            ..Exec::default()
        })))
    }

    fn open(&mut self) -> Option<ProcessEvent> {
        let by_creat = self.header.operation == Operation::Create;
        let truncates = by_creat || self.has_flag(libc::O_TRUNC);
        let (appends, outcome) = (self.has_flag(libc::O_APPEND), self.outcome());
        let Some(info) = self.parts.take_value::<FileInfo>(Tag::File) else {
            let named = self.named().filter(|_| !self.has_flag(libc::O_PATH))?;
            let (path, name) =
                self.resolve(&named, named.name.string(), !self.has_flag(libc::O_NOFOLLOW));
            // It worked and left no descriptor to look at. Labels need to know the file.
            let found = (outcome == Outcome::Ok).then(|| self.identify(&named, &path)).flatten();
            let flagged =
                if self.has_flag(libc::O_DIRECTORY) { FileKind::Folder } else { FileKind::Unknown };
            return Some(ProcessEvent::Open(Open {
                name,
                file: found.as_ref().map(file_id),
                kind: found.map_or(flagged, |info| file_kind(info.mode)),
                reads: !by_creat && !self.has_flag(libc::O_WRONLY),
                writes: truncates || self.has_flag(libc::O_WRONLY | libc::O_RDWR),
                creates: false,
                truncates,
                appends,
                elevates: false,
                owner: None,
                handed: None,
                is_hurried: false,
                may_repeat: false,
                outcome,
            }));
        };
        let path = self.parts.take(Tag::Path)?;
        let mut name = kernel_path(&path);
        let is_nameless = path.is_detached() && path.path().is_empty();
        let kind = match file_kind(info.mode) {
            FileKind::Regular if path.is_detached() && is_in_memory(&info, &path) => {
                FileKind::Memory
            }
            // Opened by handle, a file need not have met any of its names.
            FileKind::Regular
                if is_nameless && !PSEUDO_FILESYSTEMS.contains(&info.filesystem_magic) =>
            {
                name.path = format!("inode:{}:{}", info.inode.device, info.inode.number).into();
                name.resolved = false;
                FileKind::Regular
            }
            // A pipe or a namespace, reached through /proc.
            _ if is_nameless => return None,
            kind => kind,
        };
        let unnamed = self.header.detail as i32 & libc::O_TMPFILE == libc::O_TMPFILE;
        let handed = self.handed();
        let creates = handed.is_none() && (info.access & ACCESS_CREATED != 0 || unnamed);
        Some(ProcessEvent::Open(Open {
            name,
            handed,
            file: Some(file_id(&info)),
            kind,
            reads: info.access & ACCESS_READ != 0,
            writes: info.access & ACCESS_WRITE != 0 || creates || truncates,
            creates,
            truncates,
            appends,
            elevates: creates && info.mode & SET_ID_BITS != 0,
            owner: self
                .parts
                .take_value::<Target>(Tag::Target)
                .map(|target| target.pid)
                .filter(|pid| *pid != 0),
            is_hurried: false,
            may_repeat: self.header.may_repeat,
            outcome,
        }))
    }

    fn change(&mut self, first: Named) -> Option<ProcessEvent> {
        use Operation as Op;
        let (mut operation, outcome) = (self.header.operation, self.outcome());
        let mode = self.header.detail as u32;
        let follow = match operation {
            Op::Link => self.has_flag(libc::AT_SYMLINK_FOLLOW),
            Op::Chown | Op::SetAttribute if self.has_flag(libc::AT_SYMLINK_NOFOLLOW) => false,
            _ => self.header.follows_link,
        };
        // After a chroot, the folder that an absolute name starts from is the new root itself.
        let rooted = operation == Op::Chroot
            && outcome == Outcome::Ok
            && first.name.string().starts_with(b"/");
        let (mut path, mut name) =
            self.resolve(&first, if rooted { b"" } else { first.name.string() }, follow);
        let (mut from, mut elevates) = (None, false);
        match (operation, self.named()) {
            (Op::SetAttribute, attribute) => {
                let attribute = attribute?.name.string();
                elevates = attribute == b"security.capability";
                if !elevates && !attribute.starts_with(b"system.posix_acl") {
                    return None;
                }
            }
            (_, Some(second)) => {
                // Unless it binds, a mount's source is no path, and may hold a password.
                from = Some(name)
                    .filter(|_| operation != Op::Mount || self.has_flag(libc::MS_BIND as i32));
                let target;
                (target, name) =
                    self.resolve(&second, second.name.string(), self.header.follows_link);
                // A bound file is identified at its source. The mount may be gone by now, and
                // holding it open would make its unmount fail.
                if operation != Op::Mount {
                    path = target;
                }
            }
            (Op::Chmod | Op::Mknod, None) => elevates = mode & SET_ID_BITS != 0,
            (Op::Unlink, None) if self.has_flag(libc::AT_REMOVEDIR) => operation = Op::Rmdir,
            (Op::FailedExec, None) => operation = Op::Exec,
            _ => {}
        }
        let found = (elevates || from.is_some() || operation == Op::Mkdir)
            .then(|| self.identify(&first, &path))
            .flatten();
        let kind = match operation {
            Op::Mkdir | Op::Rmdir => FileKind::Folder,
            Op::Mknod => file_kind(mode),
            _ => found.map_or(FileKind::Unknown, |info| file_kind(info.mode)),
        };
        // On a folder these bits only pass its group on.
        let elevates = elevates && kind != FileKind::Folder;
        let file = found.as_ref().map(file_id);
        let exchanges = operation == Op::Rename && mode & libc::RENAME_EXCHANGE != 0;
        Some(ProcessEvent::Change(Change {
            operation,
            name,
            from,
            file,
            kind,
            exchanges,
            is_taken: self.header.error == sensor_common::call::EEXIST,
            elevates,
            outcome,
        }))
    }

    fn control(&mut self) -> Option<ProcessEvent> {
        let Target { pid, broadcast } = self.parts.take_value(Tag::Target)?;
        let program = self.parts.take(Tag::Path);
        Some(ProcessEvent::Control(Control {
            operation: self.header.operation,
            target: if program.is_some() {
                pid
            } else {
                procfs::process_of_thread(pid).unwrap_or(pid)
            },
            program: program
                .filter(|part| !part.bytes.is_empty())
                .map(|part| kernel_path(&part).path.to_string()),
            signal: (self.header.operation == Operation::Signal)
                .then_some(self.header.detail as u32),
            broadcast: broadcast != 0,
            is_sensor: false,
            outcome: self.outcome(),
        }))
    }

    fn kernel(&self) -> Option<ProcessEvent> {
        let operation = self.header.operation;
        let subject = match operation {
            Operation::SetClock if self.header.detail == u64::from(libc::ADJ_OFFSET_SS_READ) => {
                return None;
            }
            Operation::Unshare | Operation::JoinNamespace => {
                let kinds = NAMESPACE_FLAGS
                    .into_iter()
                    .zip(NAMESPACES)
                    .filter(|(flag, _)| self.has_flag(*flag));
                let kinds: Vec<&str> = kinds.map(|(_, name)| name).collect();
                format!(
                    "namespace:{}",
                    if kinds.is_empty() { "other".into() } else { kinds.join(",") }
                )
            }
            _ => format!("kernel:{}", name_of(operation)),
        };
        Some(ProcessEvent::Kernel { operation, subject, outcome: self.outcome() })
    }
}

fn path_text(path: &[u8]) -> Cow<'_, str> {
    if path.is_empty() { "/".into() } else { text::borrowed(path) }
}

/// Its text is an event's one allocation, which all later stages share.
fn kernel_path(part: &Part) -> PathName {
    thread_local!(static DRAFT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    let path = DRAFT.with_borrow_mut(|draft| {
        part.write_path(draft);
        let text = path_text(draft);
        if part.is_cut() { [ELLIPSIS, &text].concat().into() } else { text.into() }
    });
    PathName { path, resolved: true, cut: part.is_cut() }
}

pub fn file_id(info: &FileInfo) -> FileId {
    FileId {
        device: info.inode.device,
        inode: info.inode.number,
        generation: info.inode.generation,
    }
}

/// With no peer.
pub fn stream(info: &FileInfo) -> Stream {
    let terminal = i64::from(info.filesystem_magic) == libc::DEVPTS_SUPER_MAGIC;
    Stream { file: file_id(info), kind: file_kind(info.mode), peer: None, terminal }
}

pub fn file_kind(mode: u32) -> FileKind {
    match mode & libc::S_IFMT {
        libc::S_IFREG => FileKind::Regular,
        libc::S_IFDIR => FileKind::Folder,
        libc::S_IFIFO => FileKind::Pipe,
        libc::S_IFSOCK => FileKind::Socket,
        libc::S_IFCHR => FileKind::CharacterDevice,
        libc::S_IFBLK => FileKind::BlockDevice,
        _ => FileKind::Unknown,
    }
}

/// A memfd, an `O_TMPFILE`, or a file deleted from a tmpfs. A program on disk that an upgrade has
/// replaced is none of these.
fn is_in_memory(info: &FileInfo, path: &Part) -> bool {
    let on_tmpfs = i64::from(info.filesystem_magic) == libc::TMPFS_MAGIC;
    info.links == 0 && (path.is_detached() || on_tmpfs || path.bytes.starts_with(b"#"))
}
