//! The options by which the audit trail is searched, and following it.

use anyhow::bail;
use clap::Args;
use sensor_host::clock;
use sensor_model::{
    capability::Capability,
    text::shorten,
    time::{Span, Time},
    trail::{Filter, ResourcePattern, SessionRecord},
};
use sensor_store::Store;

const FOLLOW_MILLISECONDS: u8 = 250;

#[derive(Args)]
pub struct AgentFilter {
    /// Only this agent's
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this user's
    #[arg(long)]
    user: Option<String>,
    /// Only this session's: its id, the first few characters of that, or `latest`
    #[arg(long, value_name = "ID")]
    session: Option<String>,
}

#[derive(Args)]
pub struct When {
    /// From this long ago (2h, 7d) or from this time (2026-01-31, "2026-01-31 14:00"); UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = moment, allow_hyphen_values = true)]
    since: Option<Time>,
    /// Up to then, or to the end of that day
    #[arg(long, value_name = "TIME", value_parser = last_moment, allow_hyphen_values = true)]
    until: Option<Time>,
}

#[derive(Args)]
pub struct What {
    /// Only actions of these capabilities; may be repeated, or a list with commas
    #[arg(long = "capability", value_name = "NAME", value_delimiter = ',', ignore_case = true)]
    capabilities: Vec<Capability>,
    /// Only actions whose path, address or host name holds this text, or matches this glob
    #[arg(long, value_name = "TEXT")]
    resource: Option<ResourcePattern>,
    /// Only programs that were started with this text in their command line, such as "reset --hard"
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    command: Option<String>,
    #[command(flatten)]
    when: When,
    /// Go on, and print what is new as it comes
    #[arg(long, short)]
    pub follow: bool,
}

fn moment(written: &str) -> Result<Time, String> {
    let text = written.trim();
    let span = text.strip_suffix("ago").unwrap_or(text).trim_start_matches('-').parse::<Span>();
    let civil = || {
        let instant = jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok()?;
        instant.to_string().parse().ok()
    };
    // `01:00` would otherwise be taken for an hour.
    let ago = span.ok().filter(|_| !text.contains(':')).map(|span| clock::now().minus(span));
    ago.or_else(|| text.parse().ok()).or_else(civil).ok_or_else(|| {
        "write how long ago, such as 2h or 7d, or a time such as 2026-01-31 or \"2026-01-31 14:00\"".into()
    })
}

fn last_moment(written: &str) -> Result<Time, String> {
    let is_day = written.trim().len() == "2026-01-31".len()
        && written.trim().parse::<jiff::civil::Date>().is_ok();
    moment(&if is_day { format!("{} 23:59:59.999999999", written.trim()) } else { written.into() })
}

impl When {
    pub fn filter(&self) -> anyhow::Result<Filter> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since > until) {
            bail!("--since is later than --until. Swap them");
        }
        Ok(Filter { since: self.since, until: self.until, ..Filter::default() })
    }
}

impl What {
    pub fn filter(&self) -> anyhow::Result<Filter> {
        let (capabilities, resource) = (self.capabilities.clone(), self.resource.clone());
        Ok(Filter { capabilities, resource, command: self.command.clone(), ..self.when.filter()? })
    }
}

impl AgentFilter {
    /// `latest` is the newest among the sessions of that agent and user.
    pub fn narrow(&self, filter: Filter, store: &Store) -> anyhow::Result<Filter> {
        let filter = Filter { agent: self.agent.clone(), user: self.user.clone(), ..filter };
        let owners =
            Filter { agent: self.agent.clone(), user: self.user.clone(), ..Filter::default() };
        let session = self.session.as_ref().map(|id| find_among(store, id, &owners)).transpose()?;
        Ok(Filter { session: session.map(|session| session.overview.session_id), ..filter })
    }
}

pub fn find_session(store: &Store, id: &str) -> anyhow::Result<SessionRecord> {
    find_among(store, id, &Filter::default())
}

fn find_among(store: &Store, id: &str, owners: &Filter) -> anyhow::Result<SessionRecord> {
    let (id, shown) = (id.trim().to_lowercase(), shorten(id, 60));
    if id == "latest" {
        let latest =
            store.sessions()?.into_iter().rfind(|session| owners.takes_session(&session.overview));
        let remedy = "no such session has been stored. Start one with `agent-sensor run`, or name another --state-dir";
        return latest.ok_or_else(|| anyhow::Error::msg(remedy));
    }
    let mut found = store.sessions_starting_with(&id)?;
    match (found.pop().filter(|_| !id.is_empty()), found.len()) {
        (Some(only), 0) => Ok(only),
        (Some(_), more) => {
            bail!("{} sessions have ids that begin with `{shown}`. Give more of it", more + 1)
        }
        (None, _) => bail!(
            "no session has an id that begins with `{shown}`. `agent-sensor sessions list` shows the ids"
        ),
    }
}

/// Waits until it is time to look again. Returns false once nobody reads standard output.
pub fn wait_for_more() -> bool {
    !super::output::has_hung_up(FOLLOW_MILLISECONDS.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        let read = |text| moment(text).unwrap().to_string();
        assert_eq!(read("2026-01-31"), "2026-01-31T00:00:00.000000Z");
        assert_eq!(read(" 2026-01-31 14:00"), "2026-01-31T14:00:00.000000Z");
        assert_eq!(read("2026-01-31T14:00:00+02:00"), "2026-01-31T12:00:00.000000Z");
        assert_eq!(last_moment("2026-01-31").unwrap().to_string(), "2026-01-31T23:59:59.999999Z");
        for text in ["2h", "2 hours ago", "-2h", "120m"] {
            let then = moment(text).unwrap();
            assert_eq!(clock::now().since(then).as_seconds().round(), 7200.0, "{text}");
        }
        for text in ["", "2", "14:00:00", "31.1.2026", "1900-01-01"] {
            assert!(moment(text).is_err(), "{text}");
        }
    }
}
