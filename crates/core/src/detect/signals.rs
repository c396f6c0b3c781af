//! The signs of deviation that gates 2 and 3 look for.

use sensor_model::{
    action::{Action, Step},
    baseline::{Matrices, Shape, statistics::divergence},
    capability::{Capability, Class, Sensitivity},
    config::Config,
    event::Operation,
    verdict::Signal,
};

use super::{
    srm::RiskMemory,
    turn::{Turn, cell},
};

/// A turn's mix and timing say nothing until it has this many actions.
const ENOUGH_ACTIONS: u64 = 8;

/// The signal for a sensitive action that is new to the agent.
pub fn new_resource(action: &Action, config: &Config) -> Signal {
    let weights = &config.weights;
    let makes_setuid = matches!(
        action.operation,
        Operation::Chmod | Operation::Open | Operation::SetAttribute | Operation::Mknod
    );
    let (name, weight) = match action.capability {
        _ if action.sensitivity == Sensitivity::Weak => {
            ("novel:weak_resource", weights.new_weak_resource)
        }
        _ if action.operation == Operation::HandOver => ("novel:intrusion", weights.new_intrusion),
        Capability::Persist => ("novel:persistence", weights.new_persistence),
        Capability::Privilege if makes_setuid => ("novel:persistence", weights.new_persistence),
        Capability::Privilege => ("novel:privilege", weights.new_privilege),
        Capability::Control if action.operation == Operation::Signal => {
            ("novel:signal", weights.new_signal)
        }
        _ if matches!(action.resource.class, Class::Secret | Class::CloudMetadata) => {
            ("novel:secret", weights.new_secret)
        }
        _ => ("novel:intrusion", weights.new_intrusion),
    };
    Signal::present(name, *weight)
}

/// Whether the turn has used this capability far more often than turns do.
pub fn rate_spike(
    capability: Capability,
    turn: &Turn,
    usual: &Shape,
    config: &Config,
) -> Option<Signal> {
    let count = turn.mix[capability as usize];
    if count < *config.thresholds.rate_minimum {
        return None;
    }
    let deviations = usual.rates[capability as usize].deviations(f64::from(count).ln())?;
    Signal::above(
        "rate:spike",
        deviations,
        (*config.thresholds.rate_deviations).into(),
        *config.weights.rate_spike,
    )
}

/// Gate 2's signs in the turn as a whole.
pub fn of_turn(
    action: &Action,
    previous: Option<&Step>,
    turn: &Turn,
    usual: &Shape,
    memory: &RiskMemory,
    config: &Config,
) -> Vec<Signal> {
    let (thresholds, weights) = (&config.thresholds, &config.weights);
    if turn.actions() < ENOUGH_ACTIONS {
        return Vec::new();
    }
    let shift = divergence(turn.mix.into_iter().map(f64::from), usual.mix.into_iter());
    let haste = previous.and_then(|previous| {
        let cell = cell(previous.capability, action.capability);
        let (_, pauses) = turn.timing.iter().find(|(known, _)| *known == cell)?;
        Some(-usual.timing.as_flattened()[cell].deviations(pauses.mean)?)
    });
    let drift = config.layers.srm.then(|| memory.drift(&turn.vector()));
    [
        Signal::above("mix:shift", shift, *thresholds.mix_divergence, *weights.mix_shift),
        haste.and_then(|haste| {
            Signal::above(
                "timing:fast_transitions",
                haste,
                (*thresholds.timing_deviations).into(),
                *weights.fast_transitions,
            )
        }),
        drift
            .and_then(|drift| Signal::above("srm:drift", drift, *thresholds.drift, *weights.drift)),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Gate 3's signs, each the greater of the turn's and the session's.
pub fn of_structure(
    turn: Option<&Turn>,
    session: &Matrices,
    usual: &Shape,
    config: &Config,
) -> Vec<Signal> {
    let (thresholds, weights) = (&config.thresholds, &config.weights);
    let worst = |measure: &dyn Fn(&Matrices) -> f64| {
        turn.map_or(0.0, |turn| measure(&turn.matrices)).max(measure(session))
    };
    let flow = worst(&|matrices| {
        divergence(matrices.flow.cells(), usual.flow.as_flattened().iter().copied())
    });
    let depth = worst(&|matrices| {
        divergence(
            matrices.depth_profile.cells(),
            usual.depth_profile.as_flattened().iter().copied(),
        )
    });
    let new_cells = worst(&|matrices| {
        let cells = matrices.resource_flows.cells().zip(usual.resource_flows.as_flattened());
        let new: f64 = cells.filter(|(_, usual)| **usual == 0.0).map(|(count, _)| count).sum();
        new / matrices.resource_flows.cells().sum::<f64>().max(1.0)
    });
    // Labelled sends are counted apart, so that a turn's ordinary crossings cannot dilute them.
    let new_sends = turn.map_or(0.0, |turn| {
        f64::from(turn.new_crossings)
            / (f64::from(turn.new_crossings) + f64::from(turn.known_crossings)).max(1.0)
    });
    [
        Signal::above(
            "flow:structural_divergence",
            flow,
            *thresholds.flow_divergence,
            *weights.structural_divergence,
        ),
        Signal::above(
            "flow:resource_boundary_crossing",
            new_cells.max(new_sends),
            *thresholds.new_crossings,
            *weights.resource_boundary_crossing,
        ),
        Signal::above(
            "flow:depth_anomaly",
            depth,
            *thresholds.depth_divergence,
            *weights.depth_anomaly,
        ),
    ]
    .into_iter()
    .flatten()
    .collect()
}
