//! Which reads and sends of one turn belong together.
//!
//! A strong secret pairs with every way out. A weak one is read by ordinary work all day, so it
//! pairs only where data could plausibly have passed.

use super::{
    labels::{Label, Strength},
    priors::{is_developer_tool, is_named, is_one_of, is_project_work},
};
use crate::{
    action::{Action, Capability, Class, PROXY},
    config::Config,
    path,
};

/// How far from the process that read it a label reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// A prior covers the read, or a tool opened the file among many. Only its output carries it.
    Incidental,
    /// The turn's sends, and the files written by the reader and by what it starts.
    Reader,
    /// The turn's sends, and all the files that it writes.
    Turn,
}

/// A label that a turn holds.
#[derive(Clone, Debug)]
pub struct Held {
    pub label: Label,
    pub read: Action,
    pub reach: Reach,
}

/// How the read of a sensitive file is explained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    New,
    Learned,
    Prior,
}

impl Held {
    pub fn new(label: Label, read: &Action, standing: Standing, config: &Config) -> Self {
        let image = &read.image;
        let reach = if standing == Standing::Prior || is_swept_up(&label, read, config) {
            Reach::Incidental
        } else if image.pipes_out
            || image.program.is_shell()
            || (label.is_strong() && label.hops == 0 && standing == Standing::New)
        {
            Reach::Turn
        } else {
            Reach::Reader
        };
        Self { label, read: read.clone(), reach }
    }

    /// Whether holding the other as well would add nothing.
    pub fn covers(&self, other: &Self) -> bool {
        self.label.secret == other.label.secret
            && std::sync::Arc::ptr_eq(&self.read.image, &other.read.image)
            && self.reach >= other.reach
    }

    /// Whether a file that this process writes gets the label.
    pub fn marks_files_of(&self, writer: &crate::lineage::Image) -> bool {
        // An agent loads the project's `.env` and reads its commands' output, then edits anything.
        let is_agents_routine = self.read.by_agent
            && !self.read.image.program.is_shell()
            && !self.label.is_strong()
            && (self.label.hops > 0 || self.label.strength == Strength::WorkspaceSecret);
        match self.reach {
            _ if is_agents_routine => false,
            Reach::Incidental => false,
            Reach::Reader => writer.ancestry().any(|image| std::ptr::eq(image, &*self.read.image)),
            Reach::Turn => true,
        }
    }

    /// Whether the label can leave by this action.
    pub fn leaves_by(&self, send: &Action, config: &Config) -> bool {
        let (reader, sender) = (&self.read.image, &send.image);
        let by_reader = std::sync::Arc::ptr_eq(reader, sender);
        let is_tool = is_developer_tool(sender, config);
        if self.reach == Reach::Incidental {
            return reader.pipes_out
                && sender.is_fed
                && !by_reader
                && !is_tool
                && send.capability == Capability::Send;
        }
        if self.label.is_strong() {
            return true;
        }
        let reader_sends = config.programs.transfer.matches(&reader.program.name);
        let is_handed_over =
            sender.is_fed || reader_sends || (by_reader && is_named(&self.read, config));
        // An agent's model, a project's own database and a tool's registry need no handing over.
        let has_own_reason = send.by_agent && !sender.program.is_shell()
            || send.resource.class == Class::Loopback && !send.resource.is_kind(PROXY)
            || is_tool;
        send.capability == Capability::Send && (is_handed_over || !has_own_reason)
    }
}

fn is_swept_up(label: &Label, read: &Action, config: &Config) -> bool {
    let lists = &config.programs;
    if label.is_strong() || lists.transfer.matches(&read.image.program.name) {
        return false;
    }
    if label.strength == Strength::Personal && label.hops == 0 {
        let is_git = &*read.image.program.name == "git";
        return is_project_work(read, config) && (is_git || !is_named(read, config));
    }
    (is_one_of(&read.image, &lists.searchers) || is_developer_tool(&read.image, config))
        && !is_named(read, config)
}

/// Whether a program is using a cache of its own, which it rewrites whatever else it has read.
/// Were labels to pass through these, every later run of it would hold them.
pub fn is_byproduct(action: &Action) -> bool {
    let name = &*action.resource.name;
    let in_git = name.rsplit_once("/.git/").is_some_and(|(_, rest)| !rest.starts_with("objects/"));
    let is_bytecode =
        path::ancestors(name).nth(1).is_some_and(|folder| folder.ends_with("/__pycache__"));
    let binary = crate::lineage::plain_name(&action.image.program.exe);
    (in_git && binary.starts_with("git")) || (is_bytecode && binary == "python")
}
