//! Holding a `run`'s sensitive calls until they have been judged. `docs/guard.md` has the design.
//!
//! A seccomp filter holds the calls that could do harm, and fanotify the opens of secrets. Each is
//! taken by a worker thread, which lets an ordinary one go on at once and asks the judge about the
//! rest. A process of its own, the standby, answers what these threads do not.

mod caller;
mod files;
mod filter;
mod listener;
mod marks;
mod permissions;
mod programs;
mod signals;
mod slots;
mod sockets;
pub mod standby;
mod verdicts;
mod workers;

use std::{
    io,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
};

use anyhow::Context;
use sensor_common::call::Call;
use sensor_host::console;
use sensor_model::{
    config::{Config, PathRules},
    event::{Deed, Event, FileId, Start, What},
    recent::Recent,
};

pub use self::{
    filter::install_filter,
    verdicts::{Forward, Verdicts},
};
use self::{
    listener::{Calls, Opens},
    marks::Marks,
    permissions::EarlierPermissions,
    slots::Slots,
};
use crate::{inspector::Inspector, sensitive_files::SensitiveFiles, syscalls};

const SECOND_NAME_LIMIT: usize = 16_384;

/// What only a process with `CAP_SYS_ADMIN` can set up.
pub struct Prepared(nix::Result<Opens>);

impl Prepared {
    pub fn new() -> Self {
        Self(Opens::new())
    }
}

/// What is at stake where a call gets no verdict in time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stake {
    /// A shell or a filter starts. Most commands do that.
    Routine,
    Change,
    Send,
    Secret,
    Sensor,
}

/// A call that the judge must see.
struct SensitiveCall {
    stake: Stake,
    deeds: Vec<Deed>,
}

impl SensitiveCall {
    fn about(deed: Deed, stake: Stake) -> Self {
        Self { stake, deeds: vec![deed] }
    }
}

pub struct Guard {
    start: Start,
    inspector: Inspector,
    rules: PathRules,
    /// The rows by which the probes read each call's arguments.
    table: Vec<Call>,
    opens: Option<Arc<Opens>>,
    marks: Marks,
    /// Where the session has moved or linked files that are not ordinary.
    second_names: Mutex<Recent<Arc<str>, ()>>,
    earlier_permissions: EarlierPermissions,
    slots: Arc<Slots>,
    pub verdicts: Verdicts,
}

impl Guard {
    pub(crate) fn new(
        Prepared(opens): Prepared,
        start: Start,
        config: Arc<Config>,
        inspector: Inspector,
        sensitive: SensitiveFiles,
        forward: Forward,
    ) -> io::Result<Self> {
        if let Err(error) = &opens {
            console::say(format_args!(
                "opens of secrets cannot be held ({error}), so one can still be shown to the model, or leave by a socket that is already open. The sensor needs fanotify and CAP_SYS_ADMIN for that"
            ));
        }
        let slots = Arc::new(Slots::create()?);
        Ok(Self {
            start,
            inspector,
            verdicts: Verdicts::new(forward, slots.clone(), config.guard.fail_closed),
            rules: PathRules::new(config),
            table: syscalls::table(),
            opens: opens.ok().map(Arc::new),
            marks: Marks::new(sensitive),
            second_names: Recent::new(SECOND_NAME_LIMIT).into(),
            earlier_permissions: EarlierPermissions::new(),
            slots,
        })
    }

    fn config(&self) -> &Config {
        self.inspector.config()
    }

    /// Takes the listener of the filter that the command is about to start under.
    pub fn begin(self: &Arc<Self>, listener: OwnedFd) -> anyhow::Result<()> {
        let calls = Arc::new(Calls::new(listener));
        standby::keep_running(self, calls.clone()).context("cannot start the standby process")?;
        if let Some(opens) = &self.opens {
            workers::start(self, opens.clone()).context("cannot start a thread")?;
            self.apply_marks();
        }
        workers::start(self, calls).context("cannot start a thread")
    }

    /// Notes the names of the files that are sensitive, or that the judge may come to label.
    pub fn observe(&self, event: &Event, may_be_sensitive: bool) {
        match &event.what {
            What::KnownFile { path, file } => {
                self.marks.note_name(*file, path.as_str().into(), false);
                self.marks.want(*file);
            }
            What::Process(_, Deed::Open(open)) if open.writes || may_be_sensitive => {
                let note = |file| self.marks.note_name(file, open.name.path.clone(), open.writes);
                open.file.into_iter().for_each(note);
            }
            What::Process(_, Deed::Change(change)) => {
                let note = |file| self.marks.note_name(file, change.name.path.clone(), true);
                change.file.into_iter().for_each(note);
            }
            _ => {}
        }
    }

    /// Its opens are held from the next verdict on.
    pub fn note_sensitive(&self, file: FileId) {
        self.marks.want(file);
    }
}
