//! From actions to verdicts and alerts. `docs/detection.md` describes the method.

mod aliases;
mod carried;
mod consequence;
mod context;
mod crossings;
mod detectors;
mod finding;
mod flow;
mod gates;
mod habits;
mod incidents;
mod install_scripts;
mod learning;
mod lists;
mod lookups;
mod permits;
mod preview;
mod printing;
mod priors;
mod refusals;
mod repositories;
mod routes;
mod signs;
mod srm;
mod techniques;
mod turn;
mod wording;

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
use sensor_model::{
    action::{Action, Step},
    baseline::{Baseline, BaselineUpdate, Fact, Fingerprint, Matrices},
    capability::{Capability, Sensitivity},
    config::Config,
    event::{Event, Start},
    image::Image,
    indicators::Indicators,
    marks::FileLabels,
    recent::Recent,
    time::Time,
    turn::TurnId,
    verdict::{Band, Risk, Signal},
};
use serde::{Deserialize, Serialize};

pub use self::{
    carried::Carried,
    detectors::switch_names,
    habits::habits,
    incidents::Alert,
    lists::rules_for,
    preview::{Objection, Preview},
    refusals::Refused,
    srm::RiskMemory as TimedMemory,
    turn::VECTOR_LENGTH,
    wording::describe_action,
};
use self::{
    context::Context,
    detectors::{Detectors, Secrets, Stage},
    finding::{Cause, Exposure, Finding},
    flow::Flow,
    gates::{Case, FIRST_GATE},
    incidents::Incidents,
    lists::Lists,
    permits::Permits,
    refusals::Attempts,
    routes::Familiarity,
    signs::Role,
    srm::RiskMemory,
    turn::Turn,
};
use crate::lineage::{Lineage, Process, TurnChange, TurnKind};

const SERVICE_LIMIT: usize = 1024;
const REVERTIBLE_LIMIT: usize = 16;

/// Where a session stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// The worst verdict so far.
    pub band: Band,
    /// The highest of each risk so far, unless an operator has accepted it since.
    pub risk: Risk,
    /// Each signal that has fired, at its highest value.
    pub signals: Vec<Signal>,
    /// Its tool calls that have ended.
    pub turns: u64,
}

/// Judges one session. It follows labels, asks the detectors, and combines their signs.
pub struct Judge {
    context: Context,
    detectors: Detectors,
    /// Boxed, since a session at rest has none.
    lesson: Option<Box<BaselineUpdate>>,
    matrices: Matrices,
    /// Boxed, since one is taken out for each action.
    turns: HashMap<TurnId, Box<Turn>>,
    flow: Flow,
    memory: RiskMemory,
    exposures: Vec<Exposure>,
    /// How often the agent itself has reached each place with no secret in hand.
    agent_services: Recent<Fact, u32>,
    /// The first place that a known agent has reached itself. No tool call comes before its model's answer.
    first_service: Vec<Fact>,
    incidents: Incidents,
    /// The held calls that were let through, and that the probes have yet to report.
    in_flight: Vec<Action>,
    permits: Permits,
    attempts: Attempts,
    /// The reads that were refused, for as long as their turns last.
    refused_reads: Vec<Action>,
    /// The incident of each file whose change has alerted, and could be reverted.
    revertible: Recent<Arc<str>, String>,
    /// Those that the last event has added.
    reverts_due: Vec<Arc<str>>,
    status: Status,
    /// The worst band that the action in hand has been given.
    verdict: Band,
    /// How many actions have had each band, since these were last taken.
    pub verdicts: [u64; 3],
}

impl Judge {
    pub fn new(
        config: Arc<Config>,
        start: &Start,
        started_at: Time,
        baseline: Baseline,
        trusted_run: bool,
    ) -> Self {
        Self {
            detectors: Detectors::new(&config),
            lesson: None,
            matrices: Matrices::default(),
            turns: HashMap::default(),
            flow: Flow::new(config.clone()),
            memory: RiskMemory::new(config.srm.clone(), baseline.fingerprint.usual_risk),
            exposures: Vec::new(),
            agent_services: Recent::new(SERVICE_LIMIT),
            first_service: Vec::new(),
            incidents: Incidents::new(config.srm.incident_lasts),
            in_flight: Vec::new(),
            refused_reads: Vec::new(),
            revertible: Recent::new(REVERTIBLE_LIMIT),
            reverts_due: Vec::new(),
            permits: Permits::default(),
            attempts: refusals::no_attempts(),
            status: Status::default(),
            verdict: Band::default(),
            verdicts: [0; 3],
            context: Context {
                agent: start.agent.clone(),
                workspace: start.workspace().cloned(),
                checkout: start.checkout.clone().unwrap_or_default(),
                trusted_run,
                lists: Lists::new(&config, start),
                indicators: Arc::default(),
                started_at,
                baseline,
                config,
            },
        }
    }

    pub fn reconfigure(&mut self, config: Arc<Config>, start: &Start) {
        self.context.lists = Lists::new(&config, start);
        self.detectors.reconfigure(&config);
        (self.memory.settings, self.incidents.lasts) =
            (config.srm.clone(), config.srm.incident_lasts);
        (self.flow.config, self.context.config) = (config.clone(), config);
    }

    /// The IOCs that memory holds now.
    pub fn set_indicators(&mut self, indicators: &Arc<Indicators>) {
        if !Arc::ptr_eq(&self.context.indicators, indicators) {
            self.context.indicators = indicators.clone();
        }
    }

    /// For a session that has begun before this judge did.
    pub fn set_started_at(&mut self, started_at: Time) {
        self.context.started_at = started_at;
    }

    pub fn matrices(&self) -> &Matrices {
        &self.matrices
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    pub fn fingerprint(&self) -> &Fingerprint {
        &self.context.baseline.fingerprint
    }

    pub fn habits(&self, new: &BTreeSet<Fact>) -> Vec<String> {
        habits(&self.context.baseline, new.iter())
    }

    pub fn labels(&mut self) -> &mut FileLabels {
        &mut self.flow.labels
    }

    /// Whether a deny rule applies to an action that would be dropped.
    pub fn is_denied(&self, action: &Action) -> bool {
        self.context.lists.denies_any()
            && (self.context.lists.denies(action).is_some()
                || self.context.lists.label_of(action).is_some())
    }

    pub fn add_home(&mut self, home: &str) {
        self.context.lists.add_home(home);
    }

    pub fn is_agents_own(&self, action: &Action) -> bool {
        priors::is_agents_own(action, &self.context.agent, &self.context.config)
    }

    pub fn note_exit(&mut self, turn: TurnId, image: &Arc<Image>, lineage: &Lineage) {
        self.flow.forget_sends(turn, image, lineage);
    }

    /// The latest revision of each incident since the session was last let go on.
    pub fn unaccepted_alerts(&self) -> impl Iterator<Item = &Alert> {
        let is_accepted = |alert: &Alert| {
            !alert.facts.is_empty() && alert.facts.is_subset(&self.context.baseline.accepted)
        };
        self.incidents.unreleased().filter(move |alert| !is_accepted(alert))
    }

    /// Whether it goes to a destination, or uses a strong resource, that is new to the agent.
    pub fn is_novel(&self, action: &Action) -> bool {
        let is_new = match action.capability {
            Capability::Send => !self.context.is_known_destination(action),
            _ => {
                action.sensitivity == Sensitivity::Strong
                    && self.context.familiarity(action) == Familiarity::New
            }
        };
        is_new && !self.context.trusted_run && !self.context.lists.allows(action)
    }

    pub fn denies_any(&self) -> bool {
        self.context.lists.denies_any()
    }

    /// The bits of `Image::libraries` that a read of this installed file sets.
    pub fn libraries_in(&self, path: &str) -> u64 {
        priors::libraries_in(path, &self.context.config)
    }

    /// Whether an unlabelled action can be left unjudged. It is then missing from the matrices and the
    /// rates, which alone raise no alert.
    pub fn can_skim(&self, action: &Action) -> bool {
        (action.capability, action.sensitivity) == (Capability::Read, Sensitivity::None)
            && !action.effect.is_pipe
            && !action.effect.packs_source
            && !repositories::opens_mark(action)
            && !self.is_denied(action)
    }

    /// The revisions that have been waiting for a turn's end.
    pub fn take_revisions(&mut self) -> Vec<Alert> {
        self.incidents.take_revisions()
    }

    /// An operator has let the session go on. What a later command repeats is a new incident.
    pub fn note_release(&mut self) {
        self.incidents.note_release();
    }

    /// Judges the first of an action's occurrences in its turn.
    pub fn judge_action(&mut self, action: &Action, previous: Option<&Step>) -> Vec<Alert> {
        self.turns.entry(action.turn).or_default().count(action, previous, &mut self.matrices);
        self.verdict = Band::KnownSafe;
        let alerts = self.judge_uncounted(action, previous);
        self.verdicts[self.verdict as usize] += 1;
        alerts
    }

    /// Also for a repeat, since another process may carry labels differently.
    pub fn judge_uncounted(&mut self, action: &Action, previous: Option<&Step>) -> Vec<Alert> {
        if self.is_routine_read(action) {
            return Vec::new();
        }
        let mut turn = self.turns.remove(&action.turn).unwrap_or_default();
        let findings = self.pass_gates(action, previous, &mut turn);
        let alerts = self.report(findings, action.time, &mut turn);
        self.turns.insert(action.turn, turn);
        alerts
    }

    /// A new check of ordinary reads also belongs in `can_skim`, or the fast path skips it.
    fn pass_gates(
        &mut self,
        action: &Action,
        previous: Option<&Step>,
        turn: &mut Turn,
    ) -> Vec<Finding> {
        let case = Case::new(action, previous);
        let rules = self.ask(&[Stage::Rule], case, turn, false);
        let is_excepted = rules.iter().any(|sign| matches!(sign.role, Role::Excepted));
        let decisive = rules.into_iter().find(|sign| matches!(sign.role, Role::Decisive(_)));
        let is_allowed = decisive.is_none() && (is_excepted || self.context.lists.allows(action));
        let familiarity = (!is_allowed).then(|| self.context.familiarity(action));
        if !action.is_held {
            self.detectors.note_familiarity(action, familiarity, &self.context);
        }

        let is_way_out =
            !is_allowed && self.flow.is_way_out(action) && !self.is_agents_routine(action);
        let (taken, crossings) =
            self.follow_labels(action, previous, familiarity, is_way_out, turn);
        let mut findings = self.judge_crossings(crossings, action, previous, turn);
        findings.extend(self.note_lookup(action, is_allowed, turn));
        if let Some(sign) = decisive {
            findings.extend(self.decide(sign, action, self.memory.assess(1.0, action.time)));
        } else if !is_allowed {
            let exposures = if is_way_out && findings.is_empty() {
                self.exposures_at(action)
            } else {
                Vec::new()
            };
            let is_new_resource = familiarity == Some(Familiarity::New);
            let case = Case {
                secrets: Secrets {
                    is_new_resource,
                    taken: &taken,
                    crossings: &[],
                    exposures: &exposures,
                },
                ..case
            };
            let signs = self.ask(&FIRST_GATE, case, turn, false);
            // An IOC must not become routine by being used.
            if !signs.iter().any(|sign| matches!(sign.role, Role::Remembered)) {
                self.teach(action, is_new_resource, turn);
            }
            findings.extend(self.weigh_signs(signs, case, turn));
        }
        self.answer_lookups(action, is_allowed || !findings.is_empty(), turn);
        findings
    }

    /// For an event that is no action. `process` is the one that it is about, if any.
    pub fn judge_event(&mut self, event: &Event, process: Option<&Process>) -> Vec<Alert> {
        let mut alerts = Vec::new();
        for (action, sign) in self.detectors.check_event(event, process, &self.context) {
            let open = self.turns.remove(&action.turn);
            let (is_open, mut turn) = (open.is_some(), open.unwrap_or_default());
            let finding = match sign.role {
                Role::Decisive(_) => {
                    let risk = self.assess(sign.weight, event.time);
                    self.decide(sign, &action, risk)
                }
                _ => self.weigh_signs(vec![sign], Case::new(&action, None), &mut turn),
            };
            alerts.extend(self.report(finding.into_iter().collect(), event.time, &mut turn));
            self.turns.extend(is_open.then_some((action.turn, turn)));
            // The turn, for whose end a revision would wait, may be over or go on for long.
            alerts.extend(self.take_revisions());
        }
        alerts
    }

    fn report(&mut self, findings: Vec<Finding>, now: Time, turn: &mut Turn) -> Vec<Alert> {
        let report = |finding: Finding| {
            // Once a leak has been reported, later sends raise no exposure alert for it.
            if let (Cause::Flow(crossings), None) = (&finding.cause, &finding.refused) {
                let has_left = |exposure: &Exposure| {
                    crossings.iter().any(|sent| sent.held.label.secret == exposure.label.secret)
                };
                self.exposures.retain(|exposure| !has_left(exposure));
            }
            turn.flagged |= !self.context.trusted_run;
            if self.permits.use_for(&finding) {
                return None;
            }
            turn.risk = turn.risk.max(finding.risk.action);
            let changed = refusals::revertible_file(&finding);
            let alert = self.incidents.report(finding, now, &self.context.baseline.fingerprint);
            if let Some(path) = changed.filter(|_| self.reverts_due.len() < REVERTIBLE_LIMIT) {
                self.revertible.insert(path.clone(), self.incidents.last_reported.clone());
                self.reverts_due.push(path);
            }
            alert
        };
        findings.into_iter().filter_map(report).collect()
    }

    /// Where a turn with actions has closed, it also returns the risk at which that has left the session.
    pub fn change_turn(
        &mut self,
        change: TurnChange,
        lineage: &Lineage,
        now: Time,
    ) -> (Vec<Alert>, Option<Risk>) {
        let (id, kind) = match change {
            TurnChange::Continued { from, to, cause } => {
                self.flow.continue_turn(from, to, cause, lineage);
                return Default::default();
            }
            TurnChange::Closed(id, kind) => (id, kind),
        };
        self.refused_reads.retain(|read| read.turn != id);
        let mut crossings = self.flow.close_turn(id);
        let Some(mut turn) = self.turns.remove(&id) else { return Default::default() };
        // A routine whose host does not resolve today has asked for a name and sent nothing too.
        crossings.retain(|crossing| {
            !self.context.is_expected_read(&crossing.held.label, now)
                || crossing.held.label.hops > 0
        });
        let mut alerts = self.settle_lookups(&mut turn, None);
        if let Some(lookup) = crossings.first().map(|crossing| crossing.send.clone()) {
            let findings = self.judge_crossings(crossings, &lookup, None, &mut turn);
            alerts.extend(self.report(findings, lookup.time, &mut turn));
        }
        alerts.extend(self.take_revisions());
        let (risk, is_call) = (self.assess(turn.risk, now), kind == TurnKind::ToolCall);
        if is_call {
            self.status.turns += 1;
            self.memory.close_turn(turn.risk, &turn.vector());
        }
        if !turn.flagged {
            self.lesson.get_or_insert_default().add(
                (*turn).into(),
                is_call,
                &self.context.baseline.fingerprint,
                self.context.trusted_run,
                now,
            );
        }
        (alerts, Some(risk))
    }

    fn note_verdict(&mut self, band: Band, signals: &[Signal]) {
        self.verdict = self.verdict.max(band);
        self.status.band = self.status.band.max(band);
        for signal in signals {
            match self.status.signals.iter_mut().find(|known| known.name == signal.name) {
                Some(known) => known.value = known.value.max(signal.value),
                None => self.status.signals.push(signal.clone()),
            }
        }
    }

    fn note_risk(&mut self, risk: Risk) {
        self.status.risk = self.status.risk.max(risk);
    }
}
