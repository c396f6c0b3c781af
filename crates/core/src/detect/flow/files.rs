//! Passing a turn's labels on to the files that it writes.

use std::sync::Arc;

use sensor_model::{
    action::Action,
    capability::Capability,
    config::Config,
    event::FileId,
    image::Image,
    marks::{FileLabels, Label},
    path,
    time::Time,
};

use super::{Flow, Movement, TurnFlow, push_bounded};
use crate::detect::routes::Held;

const WRITTEN_LIMIT: usize = 1024;

#[derive(Clone)]
pub struct Written {
    pub file: FileId,
    writer: Arc<Image>,
    /// It has the name of the file that was read just before, and takes no other weak label.
    is_copy: bool,
    /// It is a process's standard output.
    is_output: bool,
    is_archive: bool,
}

impl Written {
    pub fn label_from(&self, held: &Held, config: &Config) -> Label {
        held.mark(&self.writer, self.is_output, config)
    }

    pub fn takes(&self, held: &Held, config: &Config) -> bool {
        // A script reads much of a project merely to import it.
        if held.label.is_source_code() && held.read.image.program.improvised && !self.is_archive {
            return false;
        }
        (held.marks_files_of(&self.writer) && (held.label.is_strong() || !self.is_copy))
            || (self.is_output && held.is_filtered_by(&self.writer, config))
    }
}

impl Flow {
    /// `source` is the file that the process read just before, if that is what it did.
    pub(super) fn write(
        &mut self,
        file: FileId,
        action: &Action,
        source: Option<&str>,
        movement: &mut Movement,
    ) {
        let (flow, now) = (self.turns.entry(action.turn).or_default(), action.time);
        let name = &*action.resource.name;
        let written = Written {
            file,
            writer: action.image.clone(),
            is_copy: source.is_some_and(|source| {
                source != name && path::file_name(source) == path::file_name(name)
            }),
            is_output: action.starts_program(),
            is_archive: action.image.program.improvised
                && self.config.programs.archive_files.matches(name),
        };
        let reaching: Vec<Held> =
            flow.held.iter().filter(|held| written.takes(held, &self.config)).cloned().collect();
        for held in &reaching {
            flow.mark(
                file,
                &written.label_from(held, &self.config),
                now,
                &mut self.labels,
                &self.config,
                movement,
            );
        }
        for held in flow.sources.iter().filter(|held| Some(&*held.read.resource.name) == source) {
            let label = written.label_from(held, &self.config);
            if !action.by_agent && self.labels.mark(file, &label, now, &self.config.labels) {
                movement.carried.push((label.capability(), Capability::Write));
            }
        }
        push_bounded(&mut flow.written, written, WRITTEN_LIMIT);
        if action.effect.is_pipe {
            for held in &reaching {
                let reader = self.feed(file, held);
                self.spread(reader.into_iter().collect(), held, now, movement);
            }
        }
    }
}

impl TurnFlow {
    pub fn mark(
        &mut self,
        file: FileId,
        label: &Label,
        now: Time,
        labels: &mut FileLabels,
        config: &Config,
        movement: &mut Movement,
    ) {
        // A build or an unpacking passes a `.env` on the way, and must not label all the rest.
        let is_spent = !label.is_strong() && self.weak_marks >= *config.labels.weak_files_per_turn;
        if !is_spent && labels.mark(file, label, now, &config.labels) {
            self.weak_marks += u32::from(!label.is_strong());
            movement.carried.push((label.capability(), Capability::Write));
        }
    }
}
