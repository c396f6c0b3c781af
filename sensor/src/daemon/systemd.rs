//! All that needs libsystemd, and what stands in for it in a build without.

pub use self::build::{check_build, notify, send_to_journal, watchdog};

#[cfg(feature = "systemd")]
mod build {
    use std::time::Duration;

    use sensor_host::console::LogEntry;

    pub fn check_build() -> anyhow::Result<()> {
        Ok(())
    }

    /// Outside a unit this does nothing. Within one, systemd's own timeouts report a failure.
    pub fn notify(state: &str) {
        let _ = systemd::daemon::notify(false, [(state, "1")].iter());
    }

    pub fn watchdog() -> Option<Duration> {
        systemd::daemon::watchdog_enabled(false)
            .ok()
            .filter(|limit| *limit >= 4)
            .map(Duration::from_micros)
    }

    /// Returns whether the journal has taken it.
    pub fn send_to_journal(entry: &LogEntry) -> bool {
        let own = entry.fields.iter().map(|(name, value)| format!("AGENT_SENSOR_{name}={value}"));
        let common = [
            format!("MESSAGE={}", entry.text.trim_start_matches("agent-sensor: ")),
            format!("PRIORITY={}", entry.level as u8),
            "SYSLOG_IDENTIFIER=agent-sensor".into(),
        ];
        let fields: Vec<String> = common.into_iter().chain(own).collect();
        systemd::journal::send(&fields.iter().map(String::as_str).collect::<Vec<_>>()) >= 0
    }
}

#[cfg(not(feature = "systemd"))]
mod build {
    use std::{env, time::Duration};

    use sensor_host::console::LogEntry;

    /// systemd would wait for a readiness that never comes, and then blame a timeout.
    pub fn check_build() -> anyhow::Result<()> {
        anyhow::ensure!(
            env::var_os("NOTIFY_SOCKET").is_none(),
            "this build lacks the `systemd` feature, and cannot run as a notify unit. Install the package, build with `--features systemd`, or set Type=exec and no WatchdogSec"
        );
        Ok(())
    }

    pub fn notify(_state: &str) {}

    pub fn watchdog() -> Option<Duration> {
        None
    }

    pub fn send_to_journal(_entry: &LogEntry) -> bool {
        false
    }
}
