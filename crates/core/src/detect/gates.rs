//! From the detectors' signs to a verdict.

use std::sync::Arc;

use sensor_model::{
    action::{Action, Step},
    baseline::statistics::any_of,
    capability::{Capability, Sensitivity, VARIABLE_KIND},
    event::Operation,
    time::Time,
    verdict::{Band, Risk, Signal},
};

use super::{
    Judge,
    detectors::{DetectorInput, SRM, Secrets, Stage},
    finding::{Cause, Finding},
    signs::{Role, WeightedSignal},
    srm::StrongNovelty,
    turn::Turn,
};

/// An action, with the one before it on its process's own line.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub action: &'a Action,
    pub previous: Option<&'a Step>,
    pub secrets: Secrets<'a>,
}

impl<'a> Case<'a> {
    pub fn new(action: &'a Action, previous: Option<&'a Step>) -> Self {
        Self { action, previous, secrets: Secrets::default() }
    }
}

pub const FIRST_GATE: [Stage; 2] = [Stage::Action, Stage::EveryAction];

/// In a turn with more actions than this, only one ordinary read in so many passes the gates. One
/// more read then hardly moves a rate or a mix, and those raise no alert by themselves.
const SAMPLED_FROM: u64 = 16_384;
const SAMPLE_INTERVAL: u64 = 64;

fn is_between_samples(turn: &Turn) -> bool {
    let count = turn.actions();
    count > SAMPLED_FROM && !count.is_multiple_of(SAMPLE_INTERVAL)
}

fn weights(signs: &[WeightedSignal]) -> impl Iterator<Item = f64> {
    signs.iter().map(|sign| sign.weight)
}

impl Judge {
    pub(super) fn ask(
        &mut self,
        stages: &[Stage],
        case: Case,
        turn: &Turn,
        is_sensitive: bool,
    ) -> Vec<WeightedSignal> {
        let (context, matrices, memory) = (&self.context, &self.matrices, &self.memory);
        let Case { action, previous, secrets } = case;
        let seen = DetectorInput {
            context,
            action,
            previous,
            turn,
            matrices,
            memory,
            secrets,
            is_sensitive,
        };
        self.detectors.check(stages, &seen)
    }

    /// All the gates in short, for the commonest action: an unlabelled, ordinary read by a program
    /// that has just passed them.
    pub(super) fn is_routine_read(&mut self, action: &Action) -> bool {
        let Some(turn) = self.turns.get(&action.turn) else { return false };
        let (context, matrices, memory, secrets) =
            (&self.context, &self.matrices, &self.memory, Secrets::default());
        let seen = DetectorInput {
            context,
            action,
            previous: None,
            turn,
            matrices,
            memory,
            secrets,
            is_sensitive: false,
        };
        turn.known_program.as_ref() == Some(action.program())
            && self.can_skim(action)
            && action.effect.file.is_none_or(|file| self.flow.labels.get(file).is_none())
            && (is_between_samples(turn)
                || self.detectors.check(&[Stage::EveryAction], &seen).is_empty())
    }

    /// Gate 0's verdict, where the sign is decisive.
    pub(super) fn decide(
        &mut self,
        sign: WeightedSignal,
        action: &Action,
        risk: Risk,
    ) -> Option<Finding> {
        let signals = vec![sign.signal()];
        let Role::Decisive(cause) = sign.role else { return None };
        self.note_verdict(Band::Anomalous, &signals);
        self.note_risk(risk);
        Some(Finding { cause, action: action.clone(), signals, risk, refused: None })
    }

    /// Gates 1 to 3 and the risk memory. Returns a finding where the action deserves an alert.
    pub(super) fn weigh(&mut self, case: Case, turn: &mut Turn) -> Option<Finding> {
        let signs = self.ask(&FIRST_GATE, case, turn, false);
        self.weigh_signs(signs, case, turn)
    }

    pub(super) fn weigh_signs(
        &mut self,
        mut unusual: Vec<WeightedSignal>,
        case: Case,
        turn: &mut Turn,
    ) -> Option<Finding> {
        let action = case.action;
        if unusual.is_empty() || turn.actions() > SAMPLED_FROM {
            // The program's next reads can take the short way.
            turn.known_program = Some(action.program().clone());
        }
        if unusual.is_empty() {
            return None;
        }
        let config = self.context.config.clone();
        let (subject, is_strong) = (subject_of(action), action.sensitivity == Sensitivity::Strong);
        let is_taken = self.memory.novelties(action.time).any(|novelty| novelty.subject == subject);
        let is_step = |sign: &WeightedSignal| is_strong && matches!(sign.role, Role::NewResource);
        // A repeated access counts once, unless it alerts by itself.
        unusual.retain(|sign| {
            !(is_step(sign) && is_taken) || sign.weight >= *config.thresholds.corroboration
        });
        if unusual.is_empty() {
            return None;
        }
        let sensitive: Vec<WeightedSignal> = unusual
            .extract_if(.., |sign| {
                matches!(sign.role, Role::NewResource | Role::Leak { .. } | Role::Consequence(_))
            })
            .collect();
        let remembered: Vec<WeightedSignal> =
            unusual.extract_if(.., |sign| matches!(sign.role, Role::Remembered)).collect();
        unusual.extend(self.ask(&[Stage::Turn], case, turn, false));

        let step_risk = sensitive.iter().find(|sign| is_step(sign)).map(|sign| sign.weight);
        let leak = sensitive.iter().find_map(|sign| match &sign.role {
            Role::Leak { cause, send, needs_baseline } => Some((cause, send, *needs_baseline)),
            _ => None,
        });
        let consequence = sensitive.iter().find_map(|sign| match &sign.role {
            Role::Consequence(consequence) => Some(consequence),
            _ => None,
        });
        let is_serious = step_risk.is_some() || leak.is_some() || consequence.is_some();
        // A new program, host, rate or depth is never an alert by itself, however long it goes on.
        let limit = if is_serious { 1.0 } else { *config.weights.ordinary_limit };
        let unaided = any_of(weights(&sensitive).chain([any_of(weights(&unusual)).min(limit)]));
        let memory_risk = weights(&remembered).reduce(f64::max);
        let deviation = memory_risk.map_or(unaided, |weight| any_of([unaided, weight].into_iter()));

        let is_high = deviation >= *config.thresholds.corroboration;
        let stages: &[Stage] = if is_high { &[Stage::Structure] } else { &[] };
        let corroborating = self.ask(stages, case, turn, !sensitive.is_empty());
        let structure = weights(&corroborating)
            .filter(|weight| *weight >= *config.thresholds.structural_weight)
            .reduce(f64::max);
        let all = sensitive.iter().chain(&remembered).chain(&unusual).chain(&corroborating);
        let mut signals: Vec<Signal> = all.map(WeightedSignal::signal).collect();

        // Before maturity everything is new, so only what cannot be taken back is judged.
        let is_judged = self.context.baseline.fingerprint.mature
            || consequence.is_some()
            || leak.is_some_and(|(.., needs_baseline)| !needs_baseline);
        if self.context.trusted_run || !is_judged {
            let routine = consequence.into_iter().flat_map(|consequence| consequence.facts(action));
            routine.for_each(|fact| turn.teach(fact));
            self.note_verdict(Band::Uncertain, &signals);
            // IOC matches count before the baseline is mature.
            if let Some(weight) = memory_risk {
                self.note_risk(self.memory.assess(weight, action.time));
            }
            return None;
        }
        let action_risk = deviation.max(structure.unwrap_or(0.0));
        // A turn's risk is learned as usual, which an IOC's must never be. That is one step instead.
        turn.risk = turn.risk.max(if memory_risk.is_some() { unaided } else { action_risk });
        let ioc_step_risk = memory_risk
            .filter(|_| !is_serious && action.operation != Operation::Lookup && !is_taken);
        if let Some(risk) = step_risk.or(ioc_step_risk).filter(|_| self.uses_srm()) {
            self.memory.note_novelty(StrongNovelty { subject, action: action.clone(), risk });
        }
        let risk = self.assess(action_risk, action.time);
        let (blend_limit, trajectory_limit) =
            (*config.srm.authorization_limit, *config.srm.trajectory_limit);
        let unauthorized = risk.combined >= blend_limit;
        let flagged = self.uses_srm() && step_risk.is_some() && risk.trajectory >= trajectory_limit;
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

        // An irreversible action needs no corroboration.
        let is_final = leak.is_some() || consequence.is_some();
        let stands_alone = unauthorized || structure.is_some() || (is_final && is_high);
        let alerts = is_serious && (stands_alone || flagged);
        self.note_verdict(if alerts { Band::Anomalous } else { Band::Uncertain }, &signals);
        self.note_risk(risk);
        let steps = || self.memory.novelties(action.time).map(|novelty| novelty.action.clone());
        let (cause, action) = match (leak, consequence) {
            _ if !alerts => return None,
            (Some((cause, send, _)), _) => (cause.clone(), Action::clone(send)),
            (_, Some(consequence)) => (Cause::Consequence(consequence.clone()), action.clone()),
            _ if stands_alone || steps().count() == 1 => (Cause::NewResource, action.clone()),
            _ => (Cause::Trajectory(steps().collect()), action.clone()),
        };
        Some(Finding { cause, action, signals, risk, refused: None })
    }

    fn uses_srm(&self) -> bool {
        let layers = &self.context.config.layers;
        layers.srm && !layers.is_off(SRM)
    }

    pub(super) fn assess(&self, risk: f64, now: Time) -> Risk {
        match self.uses_srm() {
            true => self.memory.assess(risk, now),
            false => Risk { action: risk, combined: risk, trajectory: 0.0 },
        }
    }
}

/// What makes two novelties the same. One program's many mounts, signals or variables are one step.
fn subject_of(action: &Action) -> Arc<str> {
    match action.capability {
        Capability::Privilege | Capability::Control | Capability::System => {
            action.program().clone()
        }
        _ if action.resource.is_kind(VARIABLE_KIND) => action.program().clone(),
        _ => action.resource.portable.shared(),
    }
}
