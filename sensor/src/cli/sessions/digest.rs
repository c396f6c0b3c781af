//! One turn's actions in a few lines: each that is sensitive or new, and one line for the rest.

use std::{collections::HashSet, sync::Arc};

use sensor_model::{
    capability::{Capability, Class, RESOLVER},
    event::{Operation, Outcome},
    path,
    repositories::REPOSITORIES,
    text::{grouped, shorten},
    trail::TrailEntry,
    turn::is_housekeeping,
};

const NOTABLE_LIMIT: usize = 6;
const NAMED: usize = 3;
const NAME_WIDTH: usize = 60;
/// Past this many of a kind, repeats are counted too.
const DISTINCT_LIMIT: usize = 4096;
const VERBS: [&str; 5] = ["ran", "read", "wrote", "deleted", "reached"];

/// What has had a line of its own.
pub type Shown = HashSet<(Capability, String)>;

#[derive(Default)]
struct Tally {
    first: Vec<String>,
    distinct: HashSet<String>,
    count: u64,
}

#[derive(Default)]
pub struct Digest {
    pub notable: Vec<TrailEntry>,
    /// How many more of those there are.
    pub omitted: u64,
    shown: Shown,
    /// The shell that runs the command.
    shell: Option<Arc<str>>,
    /// One for each of `VERBS`.
    tallies: [Tally; VERBS.len()],
}

impl Digest {
    /// `object` is what it acted on. `earlier` is what the agent itself was shown doing in other
    /// turns, which is not repeated.
    pub fn add(&mut self, entry: TrailEntry, object: String, earlier: &mut Shown) {
        let details = &entry.details;
        // A write may be the model's, even to a file that the agent reads for itself.
        let is_habit = details.habit && entry.capability != Capability::Write;
        if (is_habit && !details.novel && !details.strong)
            || details.kind.as_deref() == Some(RESOLVER)
        {
            return;
        }
        let is_by_agent = entry.depth == 0 || is_housekeeping(entry.turn);
        let is_notable = details.novel || (entry.is_sensitive() && !is_housekeeping(entry.turn));
        if !is_notable {
            return self.count(&entry, object, is_by_agent);
        }
        let recurs =
            entry.capability == Capability::Send || details.kind.as_deref() == Some("agent_login");
        let is_shown_once = is_housekeeping(entry.turn) || (is_by_agent && recurs);
        let shown = if is_shown_once { earlier } else { &mut self.shown };
        if shown.len() < DISTINCT_LIMIT && !shown.insert((entry.capability, object)) {
            return;
        }
        if self.notable.len() < NOTABLE_LIMIT {
            self.notable.push(entry);
        } else {
            self.omitted += 1;
        }
    }

    fn count(&mut self, entry: &TrailEntry, object: String, is_by_agent: bool) {
        let is_users = matches!(entry.class, Class::Workspace | Class::Home | Class::OtherUser)
            && !REPOSITORIES.is_internal(&entry.resource);
        let is_shell = entry.details.start.as_ref().is_some_and(|start| start.is_shell);
        if is_shell && self.shell.is_none() {
            self.shell = Some(entry.exe.clone());
        }
        // A command shows its own redirections. Other temporary files of its shell, or of a call
        // that has none, are the agent's own affair.
        let is_by_agents_shell =
            is_by_agent || self.shell.as_ref().is_none_or(|shell| *shell == entry.exe);
        let is_work = is_users
            || (!is_by_agents_shell && matches!(entry.class, Class::Temp | Class::Installed));
        let (verb, name) = match entry.capability {
            _ if entry.outcome != Outcome::Ok => return,
            Capability::Exec if !is_shell && !is_by_agent => {
                (0, path::file_name(&entry.resource).to_owned())
            }
            Capability::Read if is_users && object != "." => (1, object),
            Capability::Write if is_work && entry.operation != Operation::Mkdir => (2, object),
            Capability::Delete if is_work => (3, object),
            Capability::Send if !is_by_agent && entry.operation != Operation::Lookup => (4, object),
            _ => return,
        };
        let tally = &mut self.tallies[verb];
        if tally.distinct.len() < DISTINCT_LIMIT && !tally.distinct.insert(name.clone()) {
            return;
        }
        // A file that is written beside its name, and then renamed, is one file.
        let is_draft =
            |draft: &String| draft.starts_with(&name) && entry.operation == Operation::Rename;
        if let Some(draft) = tally.first.iter_mut().find(|draft| is_draft(draft)) {
            return *draft = name;
        }
        tally.count += 1;
        if tally.first.len() < NAMED {
            tally.first.push(name);
        }
    }

    /// "ran cc, ld; wrote ./a.o and 3 more". Empty where nothing is worth naming.
    pub fn summary(&self) -> String {
        let clause = |(verb, tally): (&str, &Tally)| {
            let names: Vec<String> =
                tally.first.iter().map(|name| shorten(name, NAME_WIDTH)).collect();
            let more = tally.count - names.len() as u64;
            let more =
                if more > 0 { format!(" and {} more", grouped(more)) } else { String::new() };
            (tally.count > 0).then(|| format!("{verb} {}{more}", names.join(", ")))
        };
        VERBS.into_iter().zip(&self.tallies).filter_map(clause).collect::<Vec<_>>().join("; ")
    }
}
