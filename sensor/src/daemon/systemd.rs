//! All that needs libsystemd, and what stands in for it in a build without.

pub use self::build::{check_build, notify, watchdog};

#[cfg(feature = "systemd")]
mod build {
    use std::time::Duration;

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
}

#[cfg(not(feature = "systemd"))]
mod build {
    use std::{env, time::Duration};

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
}
