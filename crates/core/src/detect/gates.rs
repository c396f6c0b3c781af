//! From the signs in an action to its verdict.

use sensor_model::{
    action::{Action, Step},
    baseline::{Fact, statistics::any_of},
    capability::{Capability, Class, PROXY, Sensitivity},
    event::Operation,
    marks::Strength,
    verdict::{Band, Risk, Signal},
};

use super::{
    Detector,
    finding::{Cause, Exposure, Finding, flow_facts, read_fact},
    flow::Crossing,
    signals,
    srm::{RiskMemory, StrongNovelty},
    turn::Turn,
};

/// What is new about an action, besides its program and its destination.
pub struct Novelty {
    pub resource: bool,
    /// Labelled sends that are not known, all by one send.
    pub crossings: Vec<Crossing>,
    pub exposures: Vec<Exposure>,
}

impl Novelty {
    fn is_empty(&self) -> bool {
        !self.resource && self.crossings.is_empty() && self.exposures.is_empty()
    }
}

impl Detector {
    pub(super) fn is_known_destination(&self, action: &Action) -> bool {
        Fact::destinations_of(action).any(|fact| self.baseline.knows(&fact))
            || Fact::neighbourhood_of(action, &self.config.network)
                .is_some_and(|fact| self.baseline.knows(&fact))
    }

    /// Whether it is one that the agent cannot have taught the sensor on the way.
    pub(super) fn is_routine_destination(&self, send: &Action) -> bool {
        !send.resource.is_kind(PROXY)
            && Fact::destinations_of(send).any(|fact| self.baseline.trusts(&fact))
    }

    /// The new secrets that the session has read and that could leave by this way out.
    pub(super) fn exposures_at(&self, send: &Action) -> Vec<Exposure> {
        // A proxy says nothing of where data goes, and anything on loopback may be one.
        let is_routine =
            self.is_routine_destination(send) && send.resource.class != Class::Loopback;
        // Models move between addresses, so only what the agent has read itself counts at those.
        let may_be_model = self.is_agents_own_send(send) && self.is_known_destination(send);
        if send.capability != Capability::Send || is_routine {
            return Vec::new();
        }
        let is_open = |exposure: &&Exposure| {
            // A tool that may read this secret itself learns nothing from the session having read it.
            let as_reader =
                Action { image: send.image.clone(), by_agent: false, ..exposure.read.clone() };
            send.time.since(exposure.read.time) < self.config.srm.exposure_lasts
                && (exposure.read.by_agent || !may_be_model)
                && !self.is_expected_flow(&exposure.label, send)
                && !super::priors::cover(&as_reader, &self.agent, &self.config)
        };
        self.exposures.iter().filter(is_open).cloned().collect()
    }

    pub(super) fn is_expected_flow(&self, label: &super::Label, send: &Action) -> bool {
        flow_facts(label, send).any(|fact| self.baseline.knows(&fact))
            || self.lists.allows_flow(&label.secret, send)
    }

    pub(super) fn is_expected_read(
        &self,
        label: &super::Label,
        now: sensor_model::time::Time,
    ) -> bool {
        self.baseline.knows(&read_fact(label))
            || self.lists.expects_read(&label.reader, None, &label.secret, now)
    }

    /// All the gates in short, for the commonest action: an unlabelled, ordinary read by a program
    /// that has just passed them can fail on its rate alone.
    pub(super) fn is_routine_read(&self, action: &Action) -> bool {
        let Some(turn) = self.turns.get(&action.turn) else { return false };
        let usual = &self.baseline.fingerprint.shape;
        turn.known_program.as_ref() == Some(action.program())
            && self.can_skim(action)
            && action.effect.file.is_none_or(|file| self.flow.labels.get(file).is_none())
            && signals::rate_spike(action.capability, turn, usual, &self.config).is_none()
    }

    /// Gates 1 to 3 and the risk memory. Returns a finding where the action deserves an alert.
    pub(super) fn weigh(
        &mut self,
        action: &Action,
        previous: Option<&Step>,
        turn: &mut Turn,
        novelty: Novelty,
    ) -> Option<Finding> {
        let mut ordinary = self.ordinary_signals(action, turn);
        let is_indicated = self.meets_indicator(action);
        if ordinary.is_empty() && novelty.is_empty() && !is_indicated {
            // The program's next reads can take the short way.
            turn.known_program = Some(action.program().clone());
            return None;
        }

        let config = self.config.clone();
        let weights = &config.weights;
        let mut sensitive = Vec::new();
        let is_strong = novelty.resource && action.sensitivity == Sensitivity::Strong;
        let subject = subject_of(action);
        let has_taken = |memory: &RiskMemory| {
            memory.novelties(action.time).any(|novelty| novelty.subject == subject)
        };
        let is_counted = is_strong && has_taken(&self.memory);
        let resource = novelty.resource.then(|| signals::new_resource(action, &config));
        // A step that the session has taken already is no further step, but one that is enough for
        // an alert by itself stays so.
        let resource = resource
            .filter(|signal| !is_counted || signal.weight >= *config.thresholds.corroboration);
        let step_risk = resource.as_ref().filter(|_| is_strong).map(|signal| signal.weight);
        sensitive.extend(resource);
        if let Some(strength) =
            novelty.crossings.iter().map(|crossing| crossing.held.label.strength).max()
        {
            let weight = if strength == Strength::Strong {
                weights.new_strong_flow
            } else {
                weights.new_weak_flow
            };
            sensitive.push(Signal::present("novel:flow", *weight));
        } else if !novelty.exposures.is_empty() {
            sensitive.push(Signal::present("srm:exposure", *weights.exposure));
        }
        let indicator = is_indicated.then(|| Signal::present("memory:ioc", *weights.indicator));
        if ordinary.is_empty() && sensitive.is_empty() && indicator.is_none() {
            return None;
        }

        let usual = &self.baseline.fingerprint.shape;
        ordinary.extend(signals::of_turn(action, previous, turn, usual, &self.memory, &config));
        let is_serious =
            step_risk.is_some() || !novelty.crossings.is_empty() || !novelty.exposures.is_empty();
        // A new program, host, rate or depth is never an alert by itself, however long it goes on.
        let limit = if is_serious { 1.0 } else { *weights.ordinary_limit };
        let context = any_of(ordinary.iter().map(|signal| signal.weight)).min(limit);
        let remembered = indicator.as_ref().map(|signal| signal.weight);
        let unaided = any_of(sensitive.iter().map(|signal| signal.weight).chain([context]));
        let deviation = remembered.map_or(unaided, |weight| any_of([unaided, weight].into_iter()));

        let is_corroborated = config.layers.flow && deviation >= *config.thresholds.corroboration;
        // Any short turn diverges from the average, so it is judged only with something sensitive in it.
        let judged_turn = (!sensitive.is_empty()).then_some(&*turn);
        let structural = if is_corroborated {
            signals::of_structure(judged_turn, &self.matrices, usual, &config)
        } else {
            Vec::new()
        };
        let structure = structural
            .iter()
            .map(|signal| signal.weight)
            .filter(|weight| *weight >= *config.thresholds.structural_weight)
            .reduce(f64::max);
        let mut signals =
            [sensitive, indicator.into_iter().collect(), ordinary, structural].concat();

        // Before maturity everything is new, so only a secret that leaves is judged.
        let secret_leaves = novelty
            .crossings
            .iter()
            .any(|crossing| crossing.held.label.strength != Strength::Personal);
        if self.trusted_run || !(self.baseline.fingerprint.mature || secret_leaves) {
            self.note_verdict(Band::Uncertain, &signals);
            // That is no novelty, and so counts from the first day.
            if let Some(weight) = remembered {
                self.note_risk(self.memory.assess(weight, action.time));
            }
            return None;
        }
        let action_risk = deviation.max(structure.unwrap_or(0.0));
        // A turn's risk is learned as usual, which an IOC's must never be. That is one step instead.
        turn.risk = turn.risk.max(if remembered.is_some() { unaided } else { action_risk });
        let meeting = remembered.filter(|_| {
            !is_serious && action.operation != Operation::Lookup && !has_taken(&self.memory)
        });
        if let Some(risk) = step_risk.or(meeting).filter(|_| config.layers.srm) {
            self.memory.note_novelty(StrongNovelty { subject, action: action.clone(), risk });
        }
        let risk = self.assess(action_risk, action.time);
        let (blend_limit, trajectory_limit) =
            (*config.srm.authorization_limit, *config.srm.trajectory_limit);
        let unauthorized = risk.combined >= blend_limit;
        let flagged =
            config.layers.srm && step_risk.is_some() && risk.trajectory >= trajectory_limit;
        let reached = |name: &str, value, threshold| Signal {
            name: name.into(),
            value,
            threshold,
            weight: 1.0,
        };
        signals
            .extend(unauthorized.then(|| reached("srm:authorization", risk.combined, blend_limit)));
        signals
            .extend(flagged.then(|| reached("srm:trajectory", risk.trajectory, trajectory_limit)));

        let stands_alone = unauthorized || structure.is_some();
        let alerts = is_serious && (stands_alone || flagged);
        self.note_verdict(if alerts { Band::Anomalous } else { Band::Uncertain }, &signals);
        self.note_risk(risk);
        let (cause, action) = match novelty.crossings.first().map(|crossing| crossing.send.clone())
        {
            _ if !alerts => return None,
            Some(send) => (Cause::Flow(novelty.crossings), send),
            None if !novelty.exposures.is_empty() => {
                (Cause::Exposed(novelty.exposures), action.clone())
            }
            None if stands_alone || self.memory.novelties(action.time).count() == 1 => {
                (Cause::NewResource, action.clone())
            }
            None => (
                Cause::Trajectory(
                    self.memory
                        .novelties(action.time)
                        .map(|novelty| novelty.action.clone())
                        .collect(),
                ),
                action.clone(),
            ),
        };
        Some(Finding { cause, action, signals, risk })
    }

    pub(super) fn assess(&self, risk: f64, now: sensor_model::time::Time) -> Risk {
        match self.config.layers.srm {
            true => self.memory.assess(risk, now),
            false => Risk { action: risk, combined: risk, trajectory: 0.0 },
        }
    }

    /// What gate 1 asks of every action: is its program known, its destination, and its rate?
    fn ordinary_signals(&self, action: &Action, turn: &Turn) -> Vec<Signal> {
        let weights = &self.config.weights;
        let is_new_program = !self.baseline.knows(&Fact::program_of(action));
        let is_new_destination = matches!(action.capability, Capability::Send | Capability::Ipc)
            && !self.is_known_destination(action);
        [
            is_new_program.then(|| Signal::present("novel:program", *weights.new_program)),
            is_new_destination
                .then(|| Signal::present("novel:destination", *weights.new_destination)),
            signals::rate_spike(
                action.capability,
                turn,
                &self.baseline.fingerprint.shape,
                &self.config,
            ),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

/// What makes two novelties the same. One program's many mounts or signals are one step.
fn subject_of(action: &Action) -> std::sync::Arc<str> {
    match action.capability {
        Capability::Privilege | Capability::Control | Capability::System => {
            action.program().clone()
        }
        _ => action.resource.portable.shared(),
    }
}
