//! Changes of credentials, and acts on other processes.

use sensor_model::{
    action::Resource,
    capability::{Capability, Class, FATAL_SIGNAL, Sensitivity},
    event::{Control, Credentials, Operation, Outcome, Start},
    path,
    time::{Span, Time},
};

use super::Classified;
use crate::lineage::Lineage;

/// The same on every architecture.
const SIGKILL: u32 = 9;
/// Interrupt, quit, abort, kill and terminate. A hang-up is how servers are told to reload.
const FATAL_SIGNALS: [u32; 5] = [2, 3, 6, SIGKILL, 15];

/// For this long after its last thread has left, a process may still be tearing down.
const EXIT_TAKES: Span = Span::seconds(5);

/// Whether the second credentials allow something that the first did not.
pub fn is_gain(before: &Credentials, after: &Credentials) -> bool {
    let was_root = before.uids[1] == 0;
    let new_user = after.uids.iter().any(|uid| !before.uids.contains(uid));
    let new_group = after.gids.iter().any(|gid| !before.gids.contains(gid));
    // Whoever still holds id 0 can take its capabilities back at will.
    let new_capability =
        after.capabilities & !before.capabilities != 0 && !before.uids.contains(&0);
    !was_root && (new_user || new_group || new_capability)
}

/// None where the call changed nothing, as `make` and `posix_spawn` do for every child.
pub fn credentials(
    operation: Operation,
    before: &Credentials,
    after: &Credentials,
    outcome: Outcome,
) -> Option<Classified> {
    let name = match operation {
        _ if outcome == Outcome::Denied => format!(
            "{}:refused",
            if operation == Operation::SetIds { "ids" } else { "capabilities" }
        ),
        Operation::SetCapabilities if after.capabilities & !before.capabilities != 0 => {
            format!("capabilities:{:#x}", after.capabilities)
        }
        _ if after.uids != before.uids => format!("uid:{}", after.uids[2]),
        _ if after.gids != before.gids => format!("gid:{}", after.gids[2]),
        _ => return None,
    };
    let resource = Resource { kind: Some("ids".into()), ..Resource::named(Class::Kernel, name) };
    let mut found =
        Classified { outcome, ..Classified::new(Capability::Privilege, operation, resource) };
    if outcome == Outcome::Denied || is_gain(before, after) {
        found.sensitivity = Sensitivity::Strong;
    }
    Some(found)
}

/// None where the target is of the session.
pub fn control(
    control: &Control,
    start: &Start,
    lineage: &Lineage,
    now: Time,
) -> Option<Classified> {
    let target = control.target;
    // One that has ended can be signalled until its parent collects it, and has no program then.
    let has_left = lineage
        .departure(target)
        .is_some_and(|then| control.program.is_none() || now.since(then) < EXIT_TAKES);
    if lineage.contains(target) || has_left {
        return None;
    }
    let name = match &control.program {
        Some(program) => format!("pid:{target} ({program})"),
        None => format!("pid:{target}"),
    };
    let is_launcher = target != 0 && target == start.launcher_pid;
    // `kill 0` reaches the launcher too, which is in the agent's process group.
    if is_launcher && control.broadcast && control.signal != Some(SIGKILL) {
        return None;
    }
    let is_sensor = (target != 0 && [start.sensor_pid, start.capture_pid].contains(&target))
        || (is_launcher && !control.broadcast)
        || control.is_sensor;
    let resource = Resource {
        portable: format!(
            "process:{}",
            control.program.as_deref().map_or("other", path::file_name)
        )
        .as_str()
        .into(),
        resolved: control.program.is_some(),
        kind: control
            .signal
            .filter(|signal| FATAL_SIGNALS.contains(signal))
            .map(|_| FATAL_SIGNAL.into()),
        ..Resource::named(if is_sensor { Class::Sensor } else { Class::Process }, name)
    };
    let mut found = Classified {
        outcome: control.outcome,
        ..Classified::new(Capability::Control, control.operation, resource)
    };
    found.sensitivity = Sensitivity::Strong;
    Some(found)
}
