//! Following labels through turns, pipes and files to where they leave.

mod between_turns;
mod commits;
mod files;
mod sends;

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use sensor_model::{
    action::{Action, Step},
    capability::{Capability, Class, HOST_NAME, RESOLVER},
    config::Config,
    event::{FileId, FileKind, Operation, Outcome},
    image::Image,
    marks::{FileLabels, Label, Strength},
    recent::Recent,
    time::Time,
    turn::{TurnId, is_housekeeping},
};

use self::{
    between_turns::{Pipe, meeting_point},
    files::Written,
    sends::Sends,
};
use super::routes::{Familiarity, Held, Reach, Route, is_byproduct};
use crate::lineage::{Cause, Lineage};

const HELD_LIMIT: usize = 32;
const LISTENING_LIMIT: usize = 64;
const RELAYS_LIMIT: usize = 8;
const PIPES_LIMIT: usize = 256;
const REPOSITORY_LIMIT: usize = 16;
const SOURCES_LIMIT: usize = 16;

/// A label and a way out, in the same turn.
#[derive(Clone, Debug)]
pub struct Crossing {
    pub held: Held,
    pub send: Action,
    pub route: Route,
}

impl Crossing {
    fn of(held: &Held, send: &Action, config: &Config) -> Option<Self> {
        held.route(send, config).map(|route| Self { held: held.clone(), send: send.clone(), route })
    }
}

/// How an action reads, if it does.
pub struct Reading {
    /// That of the sensitive thing itself.
    pub label: Option<Label>,
    /// None where the operator allows the action, which then starts no label.
    pub familiarity: Option<Familiarity>,
    pub reaches_model: bool,
}

/// What an action did to labels.
#[derive(Default)]
pub struct Movement {
    /// The labels that it took from a file that was written earlier.
    pub inherited: Vec<Label>,
    /// For each label that reached a file or a program, the matrix cell.
    pub carried: Vec<(Capability, Capability)>,
    pub crossings: Vec<Crossing>,
}

/// The two ends of a pipeline race, so a turn keeps both its reads and its ways out.
#[derive(Clone, Default)]
struct TurnFlow {
    held: Vec<Held>,
    sends: Sends,
    written: VecDeque<Written>,
    /// The last weak labels that it took from files.
    sources: VecDeque<Held>,
    weak_marks: u32,
    /// The ports and Unix sockets on which its processes listen.
    listening: VecDeque<Arc<str>>,
    /// Its connections to the servers of other turns, any of which may be a relay.
    relays: VecDeque<(TurnId, Action)>,
    /// The file that stands for the repository in which git last ran.
    repository: Option<FileId>,
    /// A secret that `git add` has read among all other files, and may be about to store.
    swept_up: Option<Held>,
    /// Its last traffic to the resolver.
    lookup: Option<Action>,
    /// A question in that traffic has been read, and is judged in its place.
    has_asked: bool,
    has_crossed: bool,
}

pub struct Flow {
    pub config: Arc<Config>,
    pub labels: FileLabels,
    turns: HashMap<TurnId, TurnFlow>,
    pipes: Recent<FileId, Pipe>,
    staged: Recent<FileId, commits::Index>,
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, limit: usize) {
    if queue.len() == limit {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl Flow {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            labels: FileLabels::default(),
            turns: HashMap::default(),
            pipes: Recent::new(PIPES_LIMIT),
            staged: Recent::new(REPOSITORY_LIMIT),
        }
    }

    /// A copy on which these actions can be tried. Of the files' labels it has only theirs.
    pub fn copy_for<'a>(&self, actions: impl Iterator<Item = &'a Action>) -> Self {
        let mut labels = FileLabels::default();
        let files = actions.flat_map(|action| {
            [action.effect.file, action.image.streams[0].map(|input| input.file)]
        });
        for file in files.flatten() {
            self.labels.get(file).into_iter().for_each(|found| labels.insert(file, found.clone()));
        }
        let (turns, pipes, staged) = (self.turns.clone(), self.pipes.clone(), self.staged.clone());
        Self { config: self.config.clone(), labels, turns, pipes, staged }
    }

    /// Whether any tool call has a label in hand.
    pub fn holds_any(&self) -> bool {
        let calls = self.turns.iter().filter(|(turn, _)| !is_housekeeping(**turn));
        calls.flat_map(|(_, flow)| &flow.held).any(|held| held.reach != Reach::Incidental)
    }

    /// Its traffic to the resolver is explained by the send that was refused.
    pub fn note_refusal(&mut self, turn: TurnId) {
        self.turns.entry(turn).and_modify(|flow| flow.has_crossed = true);
    }

    pub fn holds_secret(&self, turn: TurnId) -> bool {
        let mut held = self.turns.get(&turn).into_iter().flat_map(|flow| &flow.held);
        held.any(|held| held.label.is_strong() && held.reach != Reach::Incidental)
    }

    /// The labels that the turn holds now, and that could leave by this action.
    pub fn crossings_at(&self, send: &Action) -> Vec<Crossing> {
        let held = self.turns.get(&send.turn).into_iter().flat_map(|flow| &flow.held);
        held.filter_map(|held| Crossing::of(held, send, &self.config)).collect()
    }

    pub fn send_to_resolver(&self, turn: TurnId) -> Option<&Action> {
        self.turns.get(&turn)?.lookup.as_ref()
    }

    /// The turn's last connect to the resolver, if no question has followed it yet.
    pub fn unused_resolver_socket(&self, turn: TurnId) -> Option<&Action> {
        self.turns.get(&turn).filter(|flow| !flow.has_asked)?.lookup.as_ref()
    }

    /// Whether data can leave the session by this action.
    pub fn is_way_out(&self, action: &Action) -> bool {
        let resource = &action.resource;
        match action.capability {
            Capability::Send
                if resource.is_kind(RESOLVER)
                    || resource.is_kind(HOST_NAME)
                    || resource.class == Class::CloudMetadata =>
            {
                false
            }
            Capability::Ipc
                if resource.is_kind("local_service") || resource.is_kind("key_agent") =>
            {
                false
            }
            Capability::Send | Capability::Ipc => self.listener(action).is_none(),
            Capability::Listen => {
                action.operation == Operation::Listen
                    && matches!(resource.class, Class::Private | Class::Public)
            }
            _ => false,
        }
    }

    pub fn observe(
        &mut self,
        action: &Action,
        previous: Option<&Step>,
        Reading { label, familiarity, reaches_model }: Reading,
        is_way_out: bool,
    ) -> Movement {
        let mut movement = Movement::default();
        let own = label.zip(familiarity);
        let mut taken: Vec<Held> = own
            .map(|(label, familiarity)| Held::new(label, action, familiarity, &self.config))
            .into_iter()
            .collect();
        self.follow_repository(action, previous);
        if let Some(file) = action.effect.file {
            if action.effect.starts_afresh {
                self.labels.remove(file);
            }
            // An agent reads its own transcripts back, which hold whatever its model has seen.
            let is_own_record = action.is_habit && action.resource.class != Class::Workspace;
            if action.effect.reads
                && familiarity.is_some()
                && !is_own_record
                && !is_byproduct(action)
            {
                taken.extend(self.inherit(file, action));
            }
        }
        let streams = if action.starts_program() { action.image.streams } else { [None; 3] };
        if let Some(input) = streams[0] {
            taken.extend(self.inherit(input.file, action));
        }
        let piped =
            streams[0].filter(|stream| stream.kind == FileKind::Pipe).map(|stream| stream.file);
        let named = action.effect.file.filter(|_| action.effect.is_pipe && action.effect.reads);
        if let Some(file) = piped.or(named) {
            let pipe = self.pipes.remove(&file).unwrap_or_default();
            taken.extend(pipe.carried.iter().cloned());
            self.pipes.insert(file, Pipe { reader: Some(action.turn), ..pipe });
        }
        movement.inherited =
            taken.iter().map(|held| held.label.clone()).filter(|label| label.hops > 0).collect();
        for held in taken.into_iter().map(|held| Held { reaches_model, ..held }) {
            self.note_added(&held);
            if !held.label.is_strong()
                && held.reach != Reach::Incidental
                && !action.effect.packs_source
            {
                let sources = &mut self.turns.entry(action.turn).or_default().sources;
                push_bounded(sources, held.clone(), SOURCES_LIMIT);
            }
            self.spread(vec![action.turn], &held, action.time, &mut movement);
        }

        let outputs = streams[1..]
            .iter()
            .flatten()
            .filter(|stream| stream.kind == FileKind::Regular)
            .map(|stream| stream.file);
        let opened = action.effect.file.filter(|_| action.effect.writes && !is_byproduct(action));
        outputs.for_each(|file| self.write(file, action, None, &mut movement));
        if let Some(file) = opened {
            let read = previous
                .filter(|step| matches!(step.capability, Capability::Read | Capability::Auth));
            self.write(file, action, read.map(|step| &*step.resource), &mut movement);
        }
        self.connect(action, is_way_out, &mut movement);
        movement
    }

    fn inherit(&self, file: FileId, read: &Action) -> Vec<Held> {
        let labels = self.labels.live(file, read.time, &self.config.labels);
        labels
            .into_iter()
            .map(|label| Held::new(label, read, Familiarity::Learned, &self.config))
            .collect()
    }

    /// Gives a label to these turns, and to all that it reaches from them. A session can chain any
    /// number of turns, so this must not recurse.
    fn spread(&mut self, turns: Vec<TurnId>, held: &Held, now: Time, movement: &mut Movement) {
        let mut waiting = VecDeque::from(turns);
        while let Some(turn) = waiting.pop_front() {
            waiting.extend(self.hold(turn, held, now, movement));
        }
    }

    /// Returns the turns that the label goes on to.
    fn hold(
        &mut self,
        turn: TurnId,
        held: &Held,
        now: Time,
        movement: &mut Movement,
    ) -> Vec<TurnId> {
        let flow = self.turns.entry(turn).or_default();
        if flow.held.iter().any(|known| known.covers(held)) {
            return Vec::new();
        }
        let sends = flow.sends.open_to(held);
        for crossing in sends.filter_map(|send| Crossing::of(held, send, &self.config)) {
            flow.has_crossed = true;
            movement.crossings.push(crossing);
        }
        // A shell opens the file for `>` before the reader starts.
        let earlier = flow
            .written
            .iter()
            .rev()
            .filter(|written| !held.reaches_model && written.takes(held, &self.config));
        let earlier = earlier.map(|written| (written.file, written.label_from(held, &self.config)));
        let share = if held.label.is_strong() {
            usize::MAX
        } else {
            (*self.config.labels.weak_files_per_turn as usize).div_ceil(2)
        };
        // A loop that makes one file from each of many spends no more than it reads.
        if held.label.strength == Strength::Personal && held.label.hops == 0 {
            flow.weak_marks = flow.weak_marks.saturating_sub(1);
        }
        let reached: Vec<(FileId, Label)> = earlier.take(share).collect();
        for (file, label) in &reached {
            flow.mark(*file, label, now, &mut self.labels, &self.config, movement);
        }
        let is_kept = keep_strongest(&mut flow.held, held.clone());
        let mut next = if is_kept { self.relays(turn, held) } else { Vec::new() };
        let named =
            reached.into_iter().map(|(file, _)| file).filter(|file| self.pipes.contains(file));
        let piped = held.read.image.streams[1]
            .filter(|stream| stream.kind == FileKind::Pipe)
            .map(|stream| stream.file);
        for pipe in named.chain(piped).collect::<Vec<_>>() {
            next.extend(self.feed(pipe, held));
        }
        next
    }

    fn connect(&mut self, action: &Action, is_way_out: bool, movement: &mut Movement) {
        let listener = self.listener(action).filter(|listener| *listener != action.turn);
        let flow = self.turns.entry(action.turn).or_default();
        if action.starts_program() {
            movement.carried.extend(
                flow.held
                    .iter()
                    .filter(|held| held.reach == Reach::Turn)
                    .map(|held| (held.label.capability(), Capability::Exec)),
            );
        } else if action.operation == Operation::Listen && action.outcome == Outcome::Ok {
            push_bounded(&mut flow.listening, meeting_point(action), LISTENING_LIMIT);
        } else if action.resource.is_kind(RESOLVER) && !action.by_agent {
            (flow.lookup, flow.has_asked) = (Some(action.clone()), false);
        } else if action.operation == Operation::Lookup {
            flow.has_asked = true;
        }
        if is_way_out {
            for crossing in
                flow.held.iter().filter_map(|held| Crossing::of(held, action, &self.config))
            {
                flow.has_crossed = true;
                movement.crossings.push(crossing);
            }
            flow.sends.add(action);
        } else if let Some(listener) = listener {
            push_bounded(&mut flow.relays, (listener, action.clone()), RELAYS_LIMIT);
            for held in flow.held.clone() {
                self.spread(self.relays(action.turn, &held), &held, action.time, movement);
            }
        }
    }

    /// Processes that go on in a new turn keep their connections. After a pause they also keep the
    /// strong secrets that they may have read. At the same work they keep all that they hold, and
    /// the file that they are writing.
    pub fn continue_turn(&mut self, from: TurnId, to: TurnId, cause: Cause, lineage: &Lineage) {
        let Some(flow) = self.turns.get(&from) else { return };
        let next = match cause {
            Cause::NextCommand => {
                TurnFlow { sends: flow.sends.still_open_in(to, lineage), ..TurnFlow::default() }
            }
            Cause::Pause => TurnFlow {
                held: flow.held.iter().filter(|held| held.label.is_strong()).cloned().collect(),
                sends: flow.sends.still_open_in(to, lineage),
                listening: flow.listening.clone(),
                written: flow.written.clone(),
                has_crossed: flow.has_crossed,
                ..TurnFlow::default()
            },
            Cause::SameWork => TurnFlow {
                held: flow.held.clone(),
                sends: flow.sends.clone(),
                listening: flow.listening.clone(),
                written: flow.written.back().cloned().into_iter().collect(),
                has_crossed: flow.has_crossed,
                ..TurnFlow::default()
            },
        };
        self.turns.insert(to, next);
    }

    /// A program that has ended cannot send what its turn reads later.
    pub fn forget_sends(&mut self, turn: TurnId, image: &Arc<Image>, lineage: &Lineage) {
        if let Some(flow) = self.turns.get_mut(&turn) {
            flow.sends.forget_closed(image, turn, lineage);
        }
    }

    /// A turn that held a strong secret, spoke to the resolver and sent nothing may have sent a name.
    pub fn close_turn(&mut self, turn: TurnId) -> Vec<Crossing> {
        let Some(TurnFlow {
            held, lookup: Some(lookup), has_asked: false, has_crossed: false, ..
        }) = self.turns.remove(&turn)
        else {
            return Vec::new();
        };
        let strong = held.iter().filter(|held| held.label.is_strong());
        strong.filter_map(|held| Crossing::of(held, &lookup, &self.config)).collect()
    }
}

/// Reading many lesser files must not push a secret out. Returns whether the new label stayed.
fn keep_strongest(all: &mut Vec<Held>, held: Held) -> bool {
    all.push(held);
    let worth = |held: &Held| (held.reach != Reach::Incidental, held.label.strength, held.reach);
    let weakest = (0..all.len()).min_by_key(|index| worth(&all[*index]));
    let dropped = weakest.filter(|_| all.len() > HELD_LIMIT);
    dropped.inspect(|index| drop(all.remove(*index))) != Some(HELD_LIMIT)
}
