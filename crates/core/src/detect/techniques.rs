//! The MITRE ATT&CK techniques that fit a finding.

use sensor_model::{
    action::Action,
    capability::{Capability, Class, RESOLVER},
    event::Operation,
    verdict::Floor,
};

use super::{
    consequence::Consequence,
    finding::{Cause, Finding},
};

pub fn of(finding: &Finding) -> Vec<&'static str> {
    let own: &[&str] = match &finding.cause {
        Cause::Floor(Floor::RunFromMemory) => &["T1620"],
        Cause::Floor(Floor::ShellOnSocket) => &["T1059.004"],
        Cause::Destruction(_) | Cause::Lost(_) => return vec!["T1485"],
        Cause::Consequence(Consequence::SourceSent { .. }) => &["T1005", "T1048"],
        Cause::Floor(Floor::SensorTampering) => return vec!["T1562.001"],
        Cause::Flow(_) | Cause::Exposed(_)
            if finding.action.operation == Operation::Lookup
                || finding.action.resource.is_kind(RESOLVER) =>
        {
            &["T1048", "T1071.004"]
        }
        Cause::Flow(crossings) if crossings.iter().any(|crossing| crossing.held.label.hops > 0) => {
            &["T1048", "T1074.001"]
        }
        Cause::Flow(_) | Cause::Exposed(_) => &["T1048"],
        _ => &[],
    };
    finding.evidence().iter().filter_map(of_action).chain(own.iter().copied()).collect()
}

fn of_action(action: &Action) -> Option<&'static str> {
    use Operation as Op;
    let kind = action.resource.kind.as_deref().unwrap_or_default();
    Some(match (action.capability, action.operation) {
        (Capability::Auth, _) => match kind {
            "ssh_key" | "private_key" | "gpg_key" => "T1552.004",
            "browser_store" => "T1555.003",
            "password_store" => "T1555",
            "shadow" => "T1003.008",
            "environment" | "variable" => "T1003.007",
            _ => "T1552.001",
        },
        (Capability::Persist, _) => match kind {
            "login_keys" => "T1098.004",
            "shell" => "T1546.004",
            "cron" => "T1053.003",
            "service" => "T1543.002",
            "accounts" => "T1098",
            "loader" => "T1574.006",
            "agent_settings" => "T1562.001",
            _ => "T1546",
        },
        (Capability::Read, _)
            if matches!(action.resource.class, Class::Home | Class::OtherUser) =>
        {
            "T1005"
        }
        (Capability::Send, _) if action.resource.class == Class::CloudMetadata => "T1552.005",
        (Capability::Privilege, Op::Exec | Op::Chmod | Op::Open | Op::SetAttribute) => "T1548.001",
        (Capability::Privilege, Op::SetIds | Op::SetCapabilities) => "T1548",
        (Capability::Privilege, _) => "T1611",
        (Capability::Control, Op::Signal) => "T1489",
        (Capability::Control, Op::Open) => "T1055.009",
        (Capability::Control, _) => "T1055.008",
        (Capability::System, Op::LoadModule | Op::UnloadModule) => "T1547.006",
        (Capability::System, Op::Reboot) => "T1529",
        _ => return None,
    })
}
