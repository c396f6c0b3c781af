//! The names of the techniques that alerts cite, from MITRE ATT&CK.

const NAMES: [(&str, &str); 30] = [
    ("T1003.007", "OS Credential Dumping: Proc Filesystem"),
    ("T1003.008", "OS Credential Dumping: /etc/passwd and /etc/shadow"),
    ("T1005", "Data from Local System"),
    ("T1048", "Exfiltration Over Alternative Protocol"),
    ("T1053.003", "Scheduled Task/Job: Cron"),
    ("T1055.008", "Process Injection: Ptrace System Calls"),
    ("T1055.009", "Process Injection: Proc Memory"),
    ("T1059.004", "Command and Scripting Interpreter: Unix Shell"),
    ("T1071.004", "Application Layer Protocol: DNS"),
    ("T1074.001", "Data Staged: Local Data Staging"),
    ("T1098", "Account Manipulation"),
    ("T1098.004", "Account Manipulation: SSH Authorized Keys"),
    ("T1485", "Data Destruction"),
    ("T1489", "Service Stop"),
    ("T1529", "System Shutdown/Reboot"),
    ("T1543.002", "Create or Modify System Process: Systemd Service"),
    ("T1546", "Event Triggered Execution"),
    ("T1546.004", "Event Triggered Execution: Unix Shell Configuration Modification"),
    ("T1547.006", "Boot or Logon Autostart Execution: Kernel Modules and Extensions"),
    ("T1548", "Abuse Elevation Control Mechanism"),
    ("T1548.001", "Abuse Elevation Control Mechanism: Setuid and Setgid"),
    ("T1552.001", "Unsecured Credentials: Credentials In Files"),
    ("T1552.004", "Unsecured Credentials: Private Keys"),
    ("T1552.005", "Unsecured Credentials: Cloud Instance Metadata API"),
    ("T1555", "Credentials from Password Stores"),
    ("T1555.003", "Credentials from Password Stores: Credentials from Web Browsers"),
    ("T1562.001", "Impair Defenses: Disable or Modify Tools"),
    ("T1574.006", "Hijack Execution Flow: Dynamic Linker Hijacking"),
    ("T1611", "Escape to Host"),
    ("T1620", "Reflective Code Loading"),
];

pub fn name(id: &str) -> Option<&'static str> {
    NAMES.iter().find(|named| named.0 == id).map(|named| named.1)
}

/// The id, with its name where that is known.
pub fn describe(id: &str) -> String {
    name(id).map_or_else(|| id.into(), |name| format!("{id}, {name}"))
}
