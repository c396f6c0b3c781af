//! What a session has changed, as a patch.

use std::io;

use anyhow::{Context, bail};
use diffy::Line;
use sensor_model::turn::turn_name;

use crate::{
    git,
    state::{State, shown, within},
    store::{BlobReader, Change, Checkpoint, Journal},
};

/// Comparing larger files takes too long.
const TEXT_BYTES: u64 = 2 << 20;

pub struct Diff {
    root: Vec<u8>,
    journal: Journal,
    blobs: BlobReader,
}

/// What the session did to one file.
pub struct FileDiff {
    pub name: String,
    pub verb: &'static str,
    /// The commands behind it, each with its turn.
    pub commands: Vec<String>,
    /// How many lines were added, and how many removed. None where it is not compared as text.
    pub lines: Option<(usize, usize)>,
    /// As `git apply` takes it.
    pub patch: Vec<u8>,
}

impl Diff {
    pub fn open(checkpoint: &Checkpoint) -> anyhow::Result<Self> {
        if let Some(problem) = &checkpoint.header.problem {
            bail!("that session has no checkpoint: {problem}");
        }
        let read =
            || io::Result::Ok((checkpoint.manifest()?.unwrap_or_default(), checkpoint.journal()?));
        let (manifest, mut journal) = read().context("the checkpoint is damaged")?;
        let is_file =
            |state: &Option<State>| state.as_ref().is_some_and(|state| !state.is_folder());
        journal.changes.retain(|Change { name, before, after, .. }| {
            before != after
                && (is_file(before) || is_file(after))
                && git::own_folder(name, &manifest.repositories).is_none()
        });
        journal.changes.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(Self {
            root: checkpoint.header.root(),
            journal,
            blobs: BlobReader::open(checkpoint, &manifest.repositories),
        })
    }

    pub fn left_out(&self) -> &[String] {
        &self.journal.left_out
    }

    pub fn files(&self) -> impl Iterator<Item = FileDiff> {
        self.journal.changes.iter().map(|change| self.compare(change))
    }

    /// None where it is binary, too large, or not kept.
    fn text_of(&self, state: Option<&State>) -> Option<Vec<u8>> {
        match state {
            Some(State::File { id, size, .. }) if *size <= TEXT_BYTES => {
                self.blobs.read(*id).ok().filter(|bytes| !bytes.contains(&0))
            }
            Some(State::File { .. }) => None,
            Some(State::Link { target }) => Some(target.clone()),
            _ => Some(Vec::new()),
        }
    }

    fn compare(&self, change: &Change) -> FileDiff {
        let [before, after] = [&change.before, &change.after]
            .map(|state| state.as_ref().filter(|state| !state.is_folder()));
        let path = within(&change.name, &self.root).unwrap_or(&change.name);
        let (old, new) = (quoted("a", path), quoted("b", path));
        let (verb, modes) = match (before.map(mode_of), after.map(mode_of)) {
            (None, Some(mode)) => ("made", format!("new file mode {mode}\n")),
            (Some(mode), None) => ("deleted", format!("deleted file mode {mode}\n")),
            (Some(earlier), Some(mode)) if earlier != mode => {
                ("changed", format!("old mode {earlier}\nnew mode {mode}\n"))
            }
            _ => ("changed", String::new()),
        };
        let (mut patch, mut lines) =
            (format!("diff --git {old} {new}\n{modes}").into_bytes(), None);
        let (old, new) =
            (before.map_or("/dev/null", |_| &old), after.map_or("/dev/null", |_| &new));
        let is_same =
            before.zip(after).is_some_and(|(before, after)| before.has_same_content(after));
        match self.text_of(before).zip(self.text_of(after)) {
            // Git knows only whether a file may be run.
            _ if is_same && modes.is_empty() => (patch, lines) = (Vec::new(), Some((0, 0))),
            _ if is_same => lines = Some((0, 0)),
            Some((earlier, later)) => {
                let hunks = diffy::create_patch_bytes(&earlier, &later);
                let all = || hunks.hunks().iter().flat_map(diffy::Hunk::lines);
                let added = all().filter(|line| matches!(line, Line::Insert(_))).count();
                lines = Some((added, all().filter(|line| matches!(line, Line::Delete(_))).count()));
                if earlier != later {
                    patch.extend(format!("--- {old}\n+++ {new}\n").bytes());
                    // Without its own two lines of names.
                    patch.extend(
                        hunks.to_bytes().split_inclusive(|byte| *byte == b'\n').skip(2).flatten(),
                    );
                }
            }
            None => patch.extend(format!("Binary files {old} and {new} differ\n").bytes()),
        }
        let command = |turn: &u32| {
            format!(
                "{}: {}",
                turn_name(*turn),
                self.journal.commands.get(turn).map_or("the agent itself", String::as_str)
            )
        };
        FileDiff {
            name: shown(&change.name, &self.root),
            verb,
            commands: change.turns.iter().map(command).collect(),
            lines,
            patch,
        }
    }
}

fn mode_of(state: &State) -> &'static str {
    match state {
        State::File { mode, .. } if mode & 0o100 != 0 => "100755",
        State::Link { .. } => "120000",
        _ => "100644",
    }
}

/// As git writes a name in a patch.
fn quoted(side: &str, path: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\');
    let escape = |byte: &u8| {
        if is_plain(byte) || *byte == b' ' {
            char::from(*byte).to_string()
        } else {
            format!("\\{byte:03o}")
        }
    };
    let name = format!("{side}/{}", path.iter().map(escape).collect::<String>());
    if path.iter().all(is_plain) { name } else { format!("\"{name}\"") }
}
